"""The operator's flood detection and containment, under the chart's ServiceAccount."""

import time
import urllib.parse
from collections import Counter

import pytest

from tenantlane.cluster.resources import POLICIES
from tenantlane.containment.containment_lanes import FenceSettings
from tenantlane.containment.plan import plan_containment
from tenantlane.containment.remediation import MIN_DURATION_SECONDS
from tenantlane.sampling.samples import REQUEST_DUMP_PATH
from tenantlane.sandbox import load_test
from tenantlane.sandbox.process import LOOPBACK, find_free_port, wait_for
from tests.support.autopilot import list_fences, list_incident_timelines, list_incidents, run_second_server
from tests.support.cluster import OPERATOR_USER, format_account_user, wait_until
from tests.support.manifests import ROOT, RUNNER, load_yaml_documents, make_lane, make_policy, make_snapshot

pytestmark = pytest.mark.flood

LOOP = load_test.LoadSpec(connections=24)
FENCED = [("Contained", "loop", "batch/runner", ["Opened", "Fenced"])]


def start_in_contain_mode(cluster, *flags, **settings):
    cluster.apply(make_policy(incidents={"mode": "Contain", **settings}))
    return cluster.start_operator(*flags)


def get_timelines(cluster):
    """Without the HeldBack entries, which a loop gets until it affects another client."""
    return [(*head, [a for a in actions if a != "HeldBack"]) for *head, actions in list_incident_timelines(cluster.api)]


def get_tenant_events(cluster):
    events = cluster.api.get("/api/v1/namespaces/batch/events")["items"]
    return {event["reason"]: (event["involvedObject"]["name"], event["message"]) for event in events}


def test_a_loop_that_slows_its_lane_is_fenced_recorded_and_reported_to_its_tenant(cluster, tenants):
    operator = start_in_contain_mode(cluster)
    cluster.apply(make_lane("batch"))
    cluster.wait_for_reason("batch")
    peer_load = load_test.LoadSpec(load_test.OBJECT_PATH, 2, think_time_seconds=0.1)
    with (
        load_test.run_flood(
            cluster.plane, cluster.api.create_service_account("batch", "web", load_test.TENANT_RBAC_RULES), peer_load
        ),
        load_test.run_flood(cluster.plane, tenants.noisy, LOOP),
    ):
        wait_until(lambda: get_timelines(cluster), FENCED, 60)
    [fence], [incident] = list_fences(cluster.api), list_incidents(cluster.api)
    cluster.wait_for_reason(fence["name"])
    assert (cluster.get_level_name("batch"), incident["fence"]) == (f"lane-{fence['name']}", fence["name"])
    assert cluster.get_route(format_account_user("batch", "web"))[1] == "lane-batch"
    assert (fence["labels"], fence.get("ownerReferences")) == ({"tenantlane.io/incident": "true"}, None)
    assert incident["evidence"]["requests"] == ["LIST /api/v1/configmaps"]
    assert [labels[0::2] for labels in operator.get_series("tenantlane_incident")] == [
        ("loop", "Contained", "batch/runner")
    ]
    assert [labels[-1] for labels in operator.get_series("tenantlane_fence_age_seconds")] == ["batch/runner"]
    wait_until(lambda: set(get_tenant_events(cluster)), {"RequestLoop", "Fenced"})
    name, message = get_tenant_events(cluster)["RequestLoop"]
    assert (name, "batch/runner repeats LIST /api/v1/configmaps" in message) == ("runner", True)

    assert cluster.run_cli("contain", "batch/runner", "--for=1s", "--yes").status == 0
    wait_until(
        lambda: get_timelines(cluster),
        [("Resolved", "loop", "batch/runner", ["Opened", "Fenced", "Fenced", "Expired"])],
    )
    assert (list_fences(cluster.api), cluster.get_children(fence["name"])) == ([], {})


@pytest.mark.slow
def test_a_new_leader_records_a_fence_extends_it_without_a_gap_and_expires_it_when_the_client_is_idle(cluster, tenants):
    """The fence is unrecorded, as after a leader crash. The client's requests occupy seats, and use no CPU."""
    settings = FenceSettings(OPERATOR_USER, "", time.time() + 5, automatic=True)
    cluster.apply(plan_containment(RUNNER, make_snapshot(), Counter(), settings).manifest)
    [original] = list_fences(cluster.api)
    with load_test.run_flood(
        cluster.plane, tenants.noisy, load_test.LoadSpec(f"{load_test.LIST_PATH}?resourceVersion=999999999", 4)
    ):
        start_in_contain_mode(cluster, fenceSeconds=10)
        wait_until(lambda: get_timelines(cluster), [("Contained", "loop", "batch/runner", ["Fenced", "Extended"])])
        [extended] = list_fences(cluster.api)
        assert (extended["uid"], FenceSettings.from_annotations(extended["annotations"]).until > settings.until) == (
            original["uid"],
            True,
        )
    wait_until(
        lambda: [(phase, actions[-1]) for phase, *_, actions in get_timelines(cluster)], [("Resolved", "Expired")], 60
    )
    assert list_fences(cluster.api) == []


@pytest.mark.slow
def test_a_flood_on_one_of_two_servers_is_fenced_and_a_release_starts_a_cooldown(cluster, tenants):
    with run_second_server(cluster.plane) as second:
        operator = start_in_contain_mode(cluster)
        wait_until(lambda: len(operator.get_series("tenantlane_probe_seconds")), 2)
        with load_test.run_flood(
            cluster.plane, second.with_token(tenants.noisy.token), load_test.LoadSpec(connections=60)
        ):
            wait_until(lambda: get_timelines(cluster), FENCED, 60)
            assert list_incidents(cluster.api)[0]["evidence"]["servers"] == [f"https://{LOOPBACK}:{second.port}"]
            assert cluster.run_cli("release", "batch/runner").status == 0
            wait_for(lambda: "released manually" in str(list_incidents(cluster.api)), "a HeldBack entry", 90, 1)
            assert (list_fences(cluster.api), len(get_timelines(cluster))) == ([], 1)


@pytest.mark.slow
def test_observe_only_emits_metrics_and_logs_and_writes_nothing(cluster, tenants):
    operator = start_in_contain_mode(cluster, "--observe-only")
    with load_test.run_flood(cluster.plane, tenants.noisy, load_test.LoadSpec(connections=60)):
        operator.process.wait_until(lambda: "would have been fenced" in operator.process.log.read_text(), "the log")
        assert [labels[-1] for labels in operator.get_series("tenantlane_incident")] == ["batch/runner"]
    assert (list_fences(cluster.api), list_incidents(cluster.api)) == ([], [])


@pytest.mark.slow
def test_a_flood_with_forged_rows_is_recorded_and_no_other_client_is_fenced(cluster, tenants):
    start_in_contain_mode(cluster)
    now = time.strftime("%Y-%m-%dT%H:%M:%S.{turn}Z", time.gmtime())
    victim = format_account_user("shop", "web")
    cells = ["workload-low", "service-accounts", "1", "-1", victim, now, "9", "0", "0s", now, victim, "list"]
    row = ",\t".join([*cells, "/api/v1/secrets", "", "", "v1", "secrets", ""])
    path = urllib.parse.quote(f"/api/v1/namespaces/x\n{row}\n{row}\n{row}\n/configmaps", safe="/{}")
    loads = [load_test.LoadSpec(connections=60), load_test.LoadSpec(path, 30)]
    with load_test.run_flood(cluster.plane, tenants.noisy, loads):
        wait_for(
            lambda: victim.encode() in cluster.api.request("GET", f"{REQUEST_DUMP_PATH}?includeRequestDetails=1").body,
            "rows",
        )
        time.sleep(20)
        # Forged rows can mask the loop, and an `unknown` anomaly opens an incident only after its minimum duration.
        wait_for(lambda: list_incident_timelines(cluster.api), "an incident", MIN_DURATION_SECONDS["unknown"] + 60, 1)
    assert {subject for _, _, subject, _ in list_incident_timelines(cluster.api)} <= {"batch/runner", None}
    assert not [fence for fence in list_fences(cluster.api) if "batch-runner" not in fence["name"]]


@pytest.mark.slow
def test_the_policy_status_lists_blind_spots(cluster):
    [role] = [
        obj
        for obj in load_yaml_documents(ROOT / "deploy" / "operator.yaml")
        if (obj["kind"], obj["metadata"]["name"]) == ("ClusterRole", "tenantlane")
    ]
    rules = [rule | {"nonResourceURLs": ["/metrics"]} if "nonResourceURLs" in rule else rule for rule in role["rules"]]
    cluster.apply(role | {"rules": rules}, make_policy())
    closed = f"{LOOPBACK}:{find_free_port()}"
    try:
        cluster.start_operator(f"--server={closed}")

        def get_blind_spots():
            return " ".join(cluster.find(POLICIES, "default")["status"].get("blindSpots", ()))

        wait_for(
            lambda: f"{closed} does not answer" in get_blind_spots() and "dump_priority_levels" in get_blind_spots(),
            "both",
            90,
            1,
        )
    finally:
        cluster.apply(role)
