"""Objects that another release stored: a later one's CRDs, and earlier releases' lanes and fences."""

import copy
import io
import os
import subprocess
import sys
import tarfile
import time
from contextlib import closing

import pytest

from tenantlane.apf.identity import impersonate_user
from tenantlane.apf.request import Request
from tenantlane.apf.routing import Routing
from tenantlane.api.crd import build_crds
from tenantlane.cluster.resources import LANES, LEVELS, POLICIES, SCHEMAS
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.desired_state import parse_lane_name
from tenantlane.sandbox.process import LOOPBACK, find_free_port
from tests.support.cluster import DEFAULT_CHILD_COUNT, format_account_user, start_cluster, wait_until
from tests.support.history import ObjectHistory
from tests.support.manifests import ROOT, load_yaml_documents, make_lane, make_namespace, make_policy

FIRST_RELEASE_COMMIT, SECOND_RELEASE_COMMIT = "5eb481d", "44aa335"
RESET_QUEUE_LENGTH_COMMAND = """
kubectl get tenantlanes -o jsonpath='{.items[?(@.spec.queuing.queueLengthLimit==50)].metadata.name}' |
  xargs -r kubectl patch tenantlane --type=merge -p '{"spec":{"queuing":{"queueLengthLimit":null}}}'
"""
"""The upgrade step in the changelog of 0.3.0."""
REQUESTS = (
    Request("list", "", "pods"),
    Request("patch", "", "pods", "x"),
    Request("update", "coordination.k8s.io", "leases", "x"),
)


@pytest.fixture
def cluster():
    with start_cluster(install=False) as cluster:
        yield cluster


def add_new_fields(crd):
    updated = copy.deepcopy(crd)
    fields = updated["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
    for part in ("spec", "status"):
        fields[part]["properties"]["later"] = {"type": "integer", "default": 1}
    fields["spec"]["properties"].get("rules", {}).pop("x-kubernetes-validations", None)
    return updated


def test_a_new_field_and_a_new_rule_in_the_crds_break_nothing(cluster):
    cluster.plane.install_crds()
    cluster.install_rbac()
    operator = cluster.start_operator()
    cluster.apply(make_lane("a"), make_lane("refused"))
    cluster.wait_for_reason("refused")
    cluster.apply(make_lane("refused", shares=400))
    cluster.wait_for_reason("refused", "OverBudget")
    applied = cluster.find(LANES, "refused")["status"]["applied"]

    cluster.apply(
        *(add_new_fields(crd) for crd in build_crds() if crd["spec"]["names"]["kind"] in (LANES.kind, POLICIES.kind))
    )
    for resource, name in ((LANES, "a"), (POLICIES, "default")):
        wait_until(lambda: (cluster.find(resource, name) or {}).get("spec", {}).get("later"), 1)  # noqa: B023
    cluster.apply(
        make_policy(rules={"later": "info"}, budget={"maxShares": 5}), make_lane("b"), make_lane("a", shares=1)
    )
    cluster.wait_for_reason("b")
    wait_until(lambda: "does not know spec.later" in cluster.get_message("b"), True)
    cluster.wait_for_reason("a")
    wait_until(lambda: cluster.find(POLICIES, "default")["status"].get("sharesUsed"), 5)
    cluster.delete(SCHEMAS, "lane-refused")
    wait_until(lambda: len(cluster.get_children("refused")), DEFAULT_CHILD_COUNT)
    assert cluster.find(LANES, "refused")["status"]["applied"] == applied
    assert cluster.run_cli("contain", "c/d", "--yes").status == 0
    assert operator.get("/readyz")[0] == 200

    def get_status_writes():
        return [write for write in cluster.list_operator_writes() if write == ("patch", LANES.plural, "b")]

    before = get_status_writes()
    time.sleep(1)
    assert len(get_status_writes()) <= len(before) + 1 <= 5


def install_release(cluster, commit, directory):
    """Install the CRDs of `commit`, and return the command that runs its source."""
    archive = subprocess.check_output(["git", "archive", commit, "operator", "deploy"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(directory, filter="data")
    cluster.apply(*(crd for path in (directory / "deploy" / "crds").iterdir() for crd in load_yaml_documents(path)))
    wait_until(lambda: [cluster.api.request("GET", r.path).status for r in (LANES, POLICIES)], [200, 200])
    return ["env", f"PYTHONPATH={directory / 'operator'}", sys.executable, "-m", "tenantlane"]


def test_the_second_releases_lanes_gain_the_review_schema_and_can_be_given_the_new_queue_length(cluster, tmp_path):
    def get_queue_lengths():
        levels = (cluster.find(LEVELS, f"lane-{name}")["spec"]["limited"] for name in names)
        return [level["limitResponse"]["queuing"]["queueLengthLimit"] for level in levels]

    old_command, names = install_release(cluster, SECOND_RELEASE_COMMIT, tmp_path), ("a", "b", "explicit", "refused")
    cluster.apply(*map(make_lane, names), make_lane("explicit", queuing={"queueLengthLimit": 80}))
    old_operator = cluster.plane.start_process(
        "second-release", [*old_command, "run", f"--listen={LOOPBACK}:{find_free_port()}"]
    )
    for name in names:
        cluster.wait_for_reason(name)
    cluster.apply(make_lane("refused", shares=400))
    cluster.wait_for_reason("refused", "OverBudget")
    old_operator.stop(15)

    cluster.plane.install_crds()
    cluster.install_rbac()
    wait_until(lambda: cluster.find(LANES, "a")["spec"].get("adaptive"), True)
    operator = cluster.start_operator()
    wait_until(lambda: [cluster.find(LANES, name)["status"].get("desiredStateVersion") for name in names], [1] * 4)
    assert all(cluster.find(SCHEMAS, f"lane-{name}.reviews") for name in names)
    assert get_queue_lengths() == [50, 50, 80, 50]

    search_path = f"{cluster.plane.binary_directory}{os.pathsep}{os.environ['PATH']}"
    environment = cluster.plane.environment | {"PATH": search_path, "KUBECACHEDIR": str(tmp_path / "cache")}
    for _ in range(2):  # the second run selects no lane
        subprocess.run(["sh", "-ec", RESET_QUEUE_LENGTH_COMMAND], env=environment, check=True)
    wait_until(get_queue_lengths, [500, 500, 80, 50])
    assert operator.get_series("tenantlane_drift_repairs_total")["FlowSchema",] == 0
    assert not [name for name in names if "Repaired" in cluster.list_event_reasons(LANES.kind, name)]


def test_the_first_releases_lanes_and_fences_are_migrated_on_a_full_budget(cluster, tmp_path):
    old_command = install_release(cluster, FIRST_RELEASE_COMMIT, tmp_path)
    team = {"namespaceSelector": {"matchLabels": {"team": "c"}}}
    lanes = [make_lane("a"), make_lane("b", shares=10), make_lane("c", team, shares=1), make_lane("d", precedence=802)]
    cluster.apply(make_policy(budget={"maxShares": 15, "incidentShares": 1}), make_namespace("c", team="c"), *lanes)
    old_operator = cluster.plane.start_process(
        "first-release", [*old_command, "run", f"--listen={LOOPBACK}:{find_free_port()}"]
    )
    for name in "abcd":
        cluster.wait_for_reason(name)
    subprocess.run([*old_command, "contain", "a/noisy", "--yes"], env=cluster.plane.environment, check=True)
    [fence] = {item["metadata"]["name"] for item in cluster.api.get(LANES.path)["items"]} - set("abcd")
    cluster.wait_for_reason(fence)
    cluster.apply(make_lane("d", precedence=802, shares=400))
    cluster.wait_for_reason("d", "OverBudget")
    stored = cluster.find(LANES, "d")["status"]["applied"]
    assert len(cluster.get_children("a")) == 3
    tenants = {format_account_user(name): name for name in "abcd"} | {format_account_user("a", "noisy"): fence}

    with closing(ObjectHistory(cluster)) as history:
        cluster.plane.install_crds()
        cluster.install_rbac()
        operator = cluster.start_operator()  # as in a rolling update, it starts as the standby
        old_operator.stop(15)
        wait_until(lambda: [len(cluster.get_children(name)) for name in (*"abcd", fence)], [6, 6, 4, 6, 4])
        cluster.assert_converged(operator)
        states = list(history.drain_states())
    assert [cluster.get_reason(name) for name in (*"abcd", fence)] == ["Applied"] * 3 + ["OverBudget", "Applied"]
    assert cluster.find(LANES, "d")["status"]["applied"] == stored
    assert sum(operator.get_series("tenantlane_drift_repairs_total").values()) == 0
    assert len(states) > 15
    for state in states:
        routing = Routing(state.schemas, state.levels)
        assert sum(level.spec.shares for level in state.levels.values() if get_owner_lane(level)) <= 16
        for user, name in tenants.items():
            assert {parse_lane_name(routing.classify(impersonate_user(user), r).name) for r in REQUESTS} == {name}
    assert cluster.run_cli("release", "a/noisy").status == 0
    wait_until(lambda: cluster.get_children(fence), {})
