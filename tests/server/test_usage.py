"""Compare `usage` and the replay with a real API server."""

from collections import Counter

import pytest

from tenantlane.apf.objects import Queuing
from tests.support.cli import write_manifests
from tests.support.cluster import format_account_user, start_cluster, wait_until
from tests.support.manifests import make_level, make_schema
from tests.support.open_loop_load import run_schedule
from tests.support.traffic import (
    AUDIT_ALL_RULES,
    RBAC_RULES,
    build_slow_write,
    get_execution_seconds,
    start_slow_webhooks,
)

WEBHOOK_DELAY_SECONDS = 1.5
ONE_SHORT_QUEUE = Queuing(1, 1, 3)


def test_usage_and_the_prediction_for_fewer_shares_agree_with_the_server(tmp_path):
    with (
        start_cluster(install=False, audit=AUDIT_ALL_RULES) as cluster,
        start_slow_webhooks(cluster, WEBHOOK_DELAY_SECONDS),
    ):
        burst = [
            build_slow_write(
                0, cluster.api.create_service_account("batch", "runner", RBAC_RULES), WEBHOOK_DELAY_SECONDS
            )
        ] * 12
        cluster.apply(make_level("tight", 2, queuing=ONE_SHORT_QUEUE), make_schema("tight", "tight"))
        wait_until(lambda: cluster.get_route(format_account_user("batch"))[1], "tight")
        cluster.get_route(format_account_user("gone"))
        run_schedule(cluster.api, burst[:1], 1)  # a 429 may arrive first, and is assigned the previous duration
        assert Counter(response.status for response in run_schedule(cluster.api, burst, 12)) == {201: 5 + 3, 429: 4}

        usage = cluster.run_cli("usage", "--audit-log", cluster.audit_log, "-o", "json").json()
        client = next(row for row in usage["clients"] if row["priorityLevel"] != "exempt")  # not the server's startup
        assert (client["user"], client["priorityLevel"]) == (format_account_user("batch"), "tight")
        assert client["rejected"] == 4
        assert client["seatSeconds"] == pytest.approx(get_execution_seconds(cluster)["tight"], rel=0.15)
        assert ("gone/*", True) in [(row["subject"], row["gone"]) for row in usage["withoutLane"]]

        smaller = write_manifests(tmp_path / "level.yaml", make_level("tight", 1, queuing=ONE_SHORT_QUEUE))
        plan = cluster.run_cli("plan", smaller, "--live", "--audit-log", cluster.audit_log, "-o", "json")
        (predicted,) = (row for row in plan.json()["levels"] if row["name"] == "tight")
        assert (plan.status, predicted["rejectedBefore"], predicted["rejectedAfter"]) == (1, 4, 6)
        cluster.apply(make_level("tight", 1, queuing=ONE_SHORT_QUEUE))
        limit = b'current_limit_seats{priority_level="tight"} 3\n'
        wait_until(lambda: limit in cluster.api.request("GET", "/metrics").body, True)
        assert Counter(response.status for response in run_schedule(cluster.api, burst, 12))[429] == 6
