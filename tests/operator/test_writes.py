"""The number and the targets of the operator's writes, according to the server's audit log."""

import time

import pytest

from tenantlane.cluster.resources import LANES, POLICIES, SCHEMAS
from tenantlane.controllers.guardrail.finding_recorder import GRACE_PERIOD_SECONDS
from tenantlane.runtime.watch_middleware import WATCH_TIMEOUT_SECONDS
from tests.support.cluster import OPERATOR_LEASE_PATH, is_leader, terminate_operator, wait_until
from tests.support.manifests import load_case, make_lane, make_namespace, make_policy, make_schema, make_team

FOREIGN_KOPF_METADATA = {
    "finalizers": ["kopf.zalando.org/KopfFinalizerMarker"],
    "annotations": {"kopf.zalando.org/last-handled-configuration": "{not json"},
}


def test_a_new_lane_costs_seven_writes_and_one_event_and_none_to_other_lanes(cluster):
    cluster.start_operator()
    cluster.apply(*make_team("first"), *make_team("greedy", shares=400))
    wait_until(lambda: cluster.list_event_reasons("TenantLane", "first"), ["Applied"])
    wait_until(lambda: cluster.list_event_reasons("TenantLane", "greedy"), ["OverBudget", "LaneRefused"])
    write_count = len(cluster.list_operator_writes())
    cluster.apply(*make_team("ocr"))
    cluster.wait_for_reason("ocr")
    time.sleep(GRACE_PERIOD_SECONDS + 1.5)
    writes = [write for write in cluster.list_operator_writes()[write_count:] if write[1] != POLICIES.plural]
    assert sorted(writes[:6]) == [
        *(("create", "flowschemas", f"lane-ocr{suffix}") for suffix in ("", ".leases", ".reviews", ".writes")),
        *(("create", "prioritylevelconfigurations", f"lane-ocr{suffix}") for suffix in ("", ".writes")),
    ]
    assert [write[:2] for write in writes[6:]] == [("patch", "tenantlanes"), ("create", "events")]
    assert "Applied" in cluster.run_kubectl("describe", "tenantlane", "ocr").out.partition("Events:")[2]


@pytest.mark.slow
def test_foreign_objects_are_unchanged_and_a_restarted_idle_operator_writes_only_the_lease(cluster):
    cluster.apply(
        *load_case("renamed-level"),
        *load_case("exempt-in-a-hurry"),
        make_schema("theirs", "gone", meta=FOREIGN_KOPF_METADATA),
    )
    cluster.apply(*map(make_namespace, "acd"))
    foreign, namespaces = cluster.get_foreign_versions(), cluster.api.get("/api/v1/namespaces")["items"]
    operator = cluster.start_operator()
    selector = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}}}
    cluster.apply(
        make_policy(),
        make_lane("a"),
        make_lane("b", selector),
        make_lane("c", shares=400),
        make_lane("d", suspend=True),
    )
    cluster.assert_converged(operator)
    wait_until(lambda: cluster.find(POLICIES, "default")["status"].get("errors"), 4)
    time.sleep(2)
    writes = cluster.list_operator_writes()

    terminate_operator(operator)
    operator = cluster.start_operator()
    wait_until(lambda: is_leader(operator), True)
    lists = operator.get_series("tenantlane_lists_total")
    time.sleep(2 * WATCH_TIMEOUT_SECONDS + 2)
    assert cluster.list_operator_writes() == writes
    assert cluster.get_foreign_versions() == foreign
    assert cluster.api.get("/api/v1/namespaces")["items"] == namespaces
    assert max(operator.get_series("tenantlane_lists_total").values()) <= max(lists.values()) + 1
    assert operator.get("/readyz") == operator.get("/healthz") == (200, b"ok\n")
    cluster.patch(SCHEMAS, "theirs", {"metadata": {"finalizers": None}})


def test_observe_only_mode_writes_nothing(cluster):
    writes = cluster.list_operator_writes()
    cluster.apply(make_policy(), make_lane("a"), *load_case("renamed-level"))
    operator = cluster.start_operator("--observe-only")
    wait_until(lambda: "dangling:" in operator.process.log.read_text(), True)
    time.sleep(1)
    assert operator.get_series("tenantlane_flowschema_dangling") == {("reports", "reports"): 1}
    assert cluster.list_operator_writes() == writes
    assert cluster.api.request("GET", OPERATOR_LEASE_PATH).status == 404


def test_a_large_lane_adds_new_namespaces_in_batches(cluster):
    def count_selected():
        return len(cluster.find(LANES, "large")["status"].get("selectedNamespaces", ()))

    for number in range(500):
        cluster.api.create(make_namespace(f"old{number}", team="large"))
    cluster.start_operator()
    cluster.apply(make_lane("large", {"namespaceSelector": {"matchLabels": {"team": "large"}}}))
    wait_until(count_selected, 500)
    write_count, started_at = len(cluster.list_operator_writes()), time.monotonic()
    for number in range(30):
        cluster.api.create(make_namespace(f"new{number}", team="large"))
        time.sleep(0.1)
    wait_until(count_selected, 530)
    rewrites = cluster.list_operator_writes()[write_count:].count(("patch", "flowschemas", "lane-large"))
    assert 1 <= rewrites <= (time.monotonic() - started_at) / 2 + 1
    assert cluster.get_level_name("new29") == "lane-large"
