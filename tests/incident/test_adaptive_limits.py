"""The limiter on a real server, whose own metrics are the judge."""

import json
import signal
import time

import pytest

from tenantlane.apf.moved_limit import MOVED_LIMIT_ANNOTATION
from tenantlane.cluster.resources import LEVELS, POLICIES
from tenantlane.cluster.server_metrics import select_series
from tenantlane.sampling.debug_endpoints import parse_levels
from tenantlane.sampling.samples import LEVEL_DUMP_PATH
from tenantlane.sandbox.load_test import LIST_PATH, TENANT_RBAC_RULES, LoadSpec, run_flood
from tests.support.cluster import terminate_operator, wait_until
from tests.support.manifests import make_lane, make_namespace, make_policy

pytestmark = [pytest.mark.flood, pytest.mark.slow]
WAITER_COUNT = 20
WAITING_LISTS = LoadSpec(f"{LIST_PATH}?resourceVersion=999999999", WAITER_COUNT)
"""Each holds a seat for 3 s, and uses no CPU."""


def start_load(cluster, namespace, load=WAITING_LISTS):
    rules = [*TENANT_RBAC_RULES, {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}]
    return run_flood(cluster.plane, cluster.api.create_service_account(namespace, "runner", rules), load)


def apply_lane(cluster, name, **options):
    cluster.apply(make_namespace(name), lane := make_lane(name, **options))
    cluster.wait_for_reason(name)
    return lane


def get_executing(cluster, level):
    counts = parse_levels(cluster.api.request("GET", LEVEL_DUMP_PATH).body.decode()).get(level)
    return counts.executing if counts else 0


def get_server_limit(cluster, level):
    series = f'apiserver_flowcontrol_upper_limit_seats{{priority_level="{level}"'
    return next(select_series(cluster.api.request("GET", "/metrics").body, [series])).value


def get_borrowing(cluster, level):
    """The limit, and whether it is annotated as moved."""
    stored = cluster.find(LEVELS, level)
    is_moved = MOVED_LIMIT_ANNOTATION in stored["metadata"].get("annotations", {})
    return stored["spec"]["limited"]["borrowingLimitPercent"], is_moved


def test_a_level_whose_requests_wait_is_raised_and_that_is_not_drift(cluster, name):
    operator, level = cluster.start_operator(), f"lane-{name}"
    lane, resting = apply_lane(cluster, name), cluster.find(LEVELS, level)["spec"]["limited"]
    with start_load(cluster, name):
        wait_until(lambda: get_executing(cluster, level), WAITER_COUNT)
        wait_until(lambda: cluster.list_event_reasons("TenantLane", name)[:2], ["Applied", "LimitRaised"])
        assert operator.get_series("tenantlane_level_limit_seats")[level,] == get_server_limit(cluster, level)
        assert cluster.find(LEVELS, level)["spec"]["limited"] | {"borrowingLimitPercent": 0} == resting
        plan = cluster.run_cli("plan", "-", "--live", "-o", "json", stdin=[lane]).json()
        assert plan["settings"] == []
        assert all(row["limitsBefore"] == row["limitsAfter"] for row in plan["levels"])
        assert (cluster.run_cli("lint", "-o", "json").json()["findings"], cluster.get_reason(name)) == ([], "Applied")
        assert sum(operator.get_series("tenantlane_drift_repairs_total").values()) == 0

        cluster.patch(LEVELS, level, {"spec": {"limited": {"borrowingLimitPercent": 99_999}}})
        wait_until(lambda: "Repaired" in cluster.list_event_reasons("TenantLane", name), True)
        wait_until(lambda: get_borrowing(cluster, level)[1], True)
        cluster.apply(make_policy(adaptive={"enabled": False}))
        wait_until(lambda: get_borrowing(cluster, level), (0, False))


def test_an_automatic_fence_adapts_and_a_manual_one_and_a_fixed_lane_do_not(cluster):
    cluster.start_operator()
    fence = {"labels": {"tenantlane.io/incident": "true"}}
    apply_lane(cluster, "fixed", adaptive=False)
    apply_lane(cluster, "manual", meta=fence, shares=1)
    apply_lane(cluster, "automatic", meta=fence | {"annotations": {"tenantlane.io/automatic": "true"}}, shares=1)
    with start_load(cluster, "fixed"), start_load(cluster, "manual"), start_load(cluster, "automatic"):
        wait_until(lambda: get_executing(cluster, "lane-automatic"), WAITER_COUNT)
        assert [get_borrowing(cluster, level) for level in ("lane-fixed", "lane-manual")] == [(0, False)] * 2


def test_a_write_flood_is_cut_below_its_resting_limit_and_a_shutdown_restores_it(cluster, name):
    operator, level = cluster.start_operator(), f"lane-{name}.writes"
    cluster.apply(make_policy(adaptive={"targetLatencyMilliseconds": 10}))  # a fast machine is overloaded too
    apply_lane(cluster, name)
    body = json.dumps({"metadata": {"generateName": "x"}, "data": {str(key): "x" for key in range(2000)}})
    with start_load(cluster, name, LoadSpec(f"/api/v1/namespaces/{name}/configmaps?dryRun=All", 150, "POST", body)):
        wait_until(lambda: get_borrowing(cluster, level)[0] < 1800, True)
        terminate_operator(operator)
        assert get_borrowing(cluster, level) == (1800, False)


def test_a_new_leader_takes_over_a_raised_limit_and_returns_it_when_the_demand_ends(cluster, name):
    operator, level = cluster.start_operator(), f"lane-{name}"
    apply_lane(cluster, name)
    with start_load(cluster, name):
        wait_until(lambda: get_executing(cluster, level), WAITER_COUNT)
        operator.process.stop()
        raised = get_borrowing(cluster, level)
        cluster.release_lease()
        successor = cluster.start_operator()
        wait_until(lambda: bool(successor.get_series("tenantlane_added_latency_seconds")), True)
        assert get_borrowing(cluster, level) == raised != (0, False)
    wait_until(lambda: get_borrowing(cluster, level), (0, False), 60)


def test_a_throttled_operator_does_not_mistake_its_own_pauses_for_latency(cluster, name):
    operator, level = cluster.start_operator(), f"lane-{name}"
    apply_lane(cluster, name)

    def throttle_and_count():
        operator.process.signal(signal.SIGSTOP)
        time.sleep(0.09)
        operator.process.signal(signal.SIGCONT)
        return get_executing(cluster, level)

    with start_load(cluster, name):
        wait_until(throttle_and_count, WAITER_COUNT)


def test_without_the_dump_of_levels_limits_follow_the_metrics_and_the_gap_is_reported(cluster, name):
    role = cluster.api.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/tenantlane")
    rules = [rule for rule in role["rules"] if "nonResourceURLs" not in rule]
    role["metadata"] = {"name": "tenantlane"}
    cluster.apply(role | {"rules": [*rules, {"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]})
    try:
        cluster.start_operator()
        apply_lane(cluster, name)
        with start_load(cluster, name):
            wait_until(lambda: get_executing(cluster, f"lane-{name}"), WAITER_COUNT, 60)
        assert "limits follow /metrics" in " ".join(cluster.find(POLICIES, "default")["status"]["blindSpots"])
    finally:
        cluster.apply(role)
