"""A flood in the default lane on a real server, whose own dumps and metrics are the judge."""

import pytest

from tenantlane.analysis.default_lane import DEFAULT_LEVEL
from tenantlane.cluster.server_metrics import select_series
from tenantlane.sampling.debug_endpoints import parse_dump
from tenantlane.sampling.samples import REQUEST_DUMP_PATH
from tenantlane.sandbox.load_test import SMALL_LIST_PATH, TENANT_RBAC_RULES, LoadSpec, run_flood
from tenantlane.sandbox.process import wait_for
from tests.support.autopilot import list_fences, list_incidents
from tests.support.cluster import format_account_user, wait_until
from tests.support.manifests import make_policy

pytestmark = [pytest.mark.flood, pytest.mark.slow]
FLOODING_USER, POLLING_USER = format_account_user("batch"), format_account_user("shop", "web")
POLLING = LoadSpec(SMALL_LIST_PATH, 4, think_time_seconds=0.05)
SATURATED_DUMP_COUNT = 15


def apply_policy(cluster, mode):
    """The limit is fixed, so that every dump can be compared with one value."""
    cluster.apply(make_policy(defaultLane={"enabled": True}, adaptive={"enabled": False}, incidents={"mode": mode}))


def list_requests(cluster, user):
    dump = parse_dump(cluster.api.request("GET", f"{REQUEST_DUMP_PATH}?includeRequestDetails=1").body.decode())
    return [row for row in dump.rows if row.user == user]


def get_limit_seats(cluster):
    series = f'apiserver_flowcontrol_upper_limit_seats{{priority_level="{DEFAULT_LEVEL}"'
    return next(select_series(cluster.api.request("GET", "/metrics").body, [series])).value


def test_a_flood_with_no_lane_stays_within_the_limit_and_only_its_account_is_fenced(cluster, tenants):
    apply_policy(cluster, "Record")
    cluster.start_operator()
    poller = cluster.api.create_service_account("shop", "web", TENANT_RBAC_RULES)
    cluster.wait_for_default_lane()
    limit_seats, saturated_dumps = get_limit_seats(cluster), []

    def check_dump():
        rows = list_requests(cluster, FLOODING_USER)
        assert {row.level for row in rows} <= {DEFAULT_LEVEL}
        assert sum(not row.is_waiting for row in rows) <= limit_seats
        if any(row.is_waiting for row in rows):
            saturated_dumps.append(rows)
        return len(saturated_dumps) >= SATURATED_DUMP_COUNT

    with run_flood(cluster.plane, poller, POLLING), run_flood(cluster.plane, tenants.noisy, LoadSpec()):
        wait_for(check_dump, "dumps in which the flood queues", interval=0.1)
        apply_policy(cluster, "Contain")
        [fence] = wait_for(lambda: list_fences(cluster.api), "a fence", 60, 0.2)
        wait_until(
            lambda: f"lane-{fence['name']}" in {row.level for row in list_requests(cluster, FLOODING_USER)}, True
        )
    wait_until(lambda: [s["subject"] for s in list_incidents(cluster.api) if s.get("fence")], ["batch/runner"])
    assert [entry["name"] for entry in list_fences(cluster.api)] == [fence["name"]]
    assert cluster.get_route(POLLING_USER, "GET", SMALL_LIST_PATH)[1] == DEFAULT_LEVEL
