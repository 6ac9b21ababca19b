from collections import Counter

import pytest
import yaml

from tenantlane.apf.objects import Rule, make_account, make_group, make_lease_rule
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import ApiError, run_with_client
from tenantlane.cluster.containment_state import read_containment_state
from tenantlane.cluster.containment_writer import FenceWriter
from tenantlane.cluster.resources import INCIDENTS, LANES, LEVELS
from tenantlane.containment.plan import plan_containment
from tenantlane.sampling.samples import REQUEST_DUMP_PATH
from tenantlane.sandbox.load_test import LoadSpec, run_flood
from tenantlane.sandbox.process import wait_for
from tests.support.cli import run_in_terminal
from tests.support.cluster import format_account_user, start_cluster, wait_until
from tests.support.manifests import ROOT, RUNNER, load_yaml_documents, make_lane, make_level, make_schema

LEASE = "/apis/coordination.k8s.io/v1/namespaces/a/leases/a"
OLD_NAME = "contain-batch-runner-2e32a694"
OLD_LABELS = {"tenantlane.io/lane": OLD_NAME, "tenantlane.io/incident": "true"}


def list_fence_objects(cluster):
    names = (o["metadata"]["name"] for o in cluster.list_apf_objects())
    return sorted(name for name in names if "contain-" in name or name == "tenantlane-leases")


def is_contained(cluster, user, *request, **options):
    return (cluster.get_route(user, *request, **options)[1] or "").startswith("lane-contain-")


def store_old_fence(cluster):
    """The children as version 0.1 wrote them: one level, which took the Leases too."""
    name, meta = f"lane-{OLD_NAME}", {"labels": OLD_LABELS}
    leases = Rule((RUNNER,), (make_lease_rule("get", "create", "update", "patch"),), ())
    cluster.apply(make_level(name, 1, meta=meta), make_schema(name, name, 8998, meta=meta))
    cluster.apply(make_schema(f"{name}.leases", name, 8997, leases, meta=meta))


def wait_for_flood(cluster, level):
    """Wait until the server has dispatched the requests of a flood of 8 connections."""

    def count_requests():
        return sum(
            line.startswith(f"{level},")
            for line in cluster.api.request("GET", REQUEST_DUMP_PATH).body.decode().split("\n")
        )

    wait_for(lambda: count_requests() >= 6, "the flood")


def test_a_fence_overrides_any_lane_with_the_budget_full_and_can_be_repeated_and_released(cluster, name):
    operator = cluster.start_operator()
    cluster.apply(make_lane(name, shares=100, precedence=7000))
    cluster.wait_for_reason(name)
    for flags in (["--for", "1h"], ["--reason", "ticket 7"]):
        result = cluster.run_cli("contain", f"{name}/runner", "--yes", *flags)
        assert (result.status, result.out.splitlines()[-1]) == (0, f"To undo: tenantlane release {name}/runner")
        assert "Only an operator" not in result.out
        assert is_contained(cluster, format_account_user(name))
    assert cluster.get_route(format_account_user(name), "PUT", LEASE)[1] == "tenantlane-leases"
    assert cluster.get_route(format_account_user(name, "teammate"))[1] == f"lane-{name}"
    [fence] = [item["metadata"] for item in cluster.api.get(LANES.path)["items"] if item["metadata"]["name"] != name]
    assert fence["annotations"] == {"tenantlane.io/by": "admin", "tenantlane.io/reason": "ticket 7"}
    cluster.wait_for_reason(fence["name"])
    wait_until(lambda: operator.get_series("tenantlane_budget_used_shares"), {("lanes",): 100, ("incident",): 1})

    cluster.apply(make_lane(name, shares=100, precedence=802))
    cluster.wait_for_reason(name)
    assert is_contained(cluster, format_account_user(name), "POST", "/api/v1/namespaces/a/pods")

    assert "is released" in cluster.run_cli("release", fence["name"]).out
    wait_until(lambda: cluster.get_level_name(name), f"lane-{name}")
    wait_until(lambda: list_fence_objects(cluster), ["tenantlane-leases"])


def test_contain_needs_no_operator_and_verifies_routing(cluster, tenants):
    with run_flood(cluster.plane, tenants.noisy, LoadSpec(connections=8)):
        wait_for_flood(cluster, "workload-low")
        out = cluster.run_cli("contain", "batch/*", "--yes", "--for", "1h30m").out
    assert "Contained: the requests of batch/* now go to lane-contain-batch-" in out
    assert "Only an operator removes an expired fence, and none is running" in out
    cluster.api.request("DELETE", LANES.path)  # the children have their owner, so this is an undo too
    wait_until(lambda: list_fence_objects(cluster), ["tenantlane-leases"])


def test_the_charts_role_is_enough_for_several_subjects_and_a_group(cluster, name):
    [role] = [
        o
        for o in load_yaml_documents(ROOT / "deploy" / "operator.yaml")
        if o["metadata"]["name"] == "tenantlane-contain"
    ]
    on_call = cluster.plane.write_kubeconfig(
        "ann", cluster.api.create_service_account("people", "ann", role["rules"]).token
    )
    user = "CN=Batch Job, O=Example/Dev"
    cluster.apply(make_level("devs"), make_schema("devs", "devs", 2000, make_group("devs")))
    result = cluster.run_cli("contain", f"{name}/*", user, "--group", "interns", "--yes", kubeconfig=on_call)
    assert (result.status, result.err) == (0, "")
    assert "hand-written FlowSchema devs" in result.out
    assert is_contained(cluster, format_account_user(name, "any"))
    assert is_contained(cluster, user, groups=["devs"])
    assert is_contained(cluster, "bob", groups=["interns"])
    assert not is_contained(cluster, "bob")

    result = cluster.run_cli("release", f"{name}/runner", kubeconfig=on_call)
    assert (result.status, f"still matches {name}/*" in result.err) == (1, True)
    assert cluster.run_cli("release", "--all", kubeconfig=on_call).status == 0
    assert (list_fence_objects(cluster), cluster.api.get(LANES.path)["items"]) == ([], [])


def test_the_client_is_fenced_even_if_the_lane_is_refused(cluster):
    rules = [
        {"apiGroups": ["flowcontrol.apiserver.k8s.io"], "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": ["tenantlane.io"], "resources": ["*"], "verbs": ["list"]},
    ]
    on_call = cluster.plane.write_kubeconfig(
        "on-call", cluster.api.create_service_account("people", "on-call", rules).token
    )
    result = cluster.run_cli("contain", "bob", "--yes", kubeconfig=on_call)
    assert result.status == 2
    assert result.out.splitlines()[-1].startswith("To undo: tenantlane release bob")
    assert 'cannot create resource "tenantlanes"' in result.err
    wait_until(lambda: is_contained(cluster, "bob"), True)


def test_with_no_crd_it_writes_plain_objects_and_can_fence_the_reads_of_a_system_account():
    agent = format_account_user("kube-system", "agent")
    with start_cluster(install=False) as cluster:
        store_old_fence(cluster)
        assert (
            cluster.run_cli("contain", "alice", "kube-system/agent", "--system-reads", "--reason=storm", "-y").status
            == 0
        )
        assert is_contained(cluster, "alice", "POST", "/api/v1/namespaces/a/pods")
        assert is_contained(cluster, agent)
        assert cluster.get_route(agent, "POST", "/api/v1/namespaces/a/pods")[1] == "workload-high"
        assert cluster.get_route(agent, "GET", LEASE)[1] == "leader-election"
        annotations = [item["metadata"].get("annotations", {}) for item in cluster.api.get(LEVELS.path)["items"]]
        assert sum(entry.get("tenantlane.io/reason") == "storm" for entry in annotations) == 2
        assert cluster.run_cli("release", "alice", "kube-system/agent", "batch/runner").status == 0
        assert list_fence_objects(cluster) == []


def test_a_fence_that_the_first_version_stored_is_released(cluster):
    subjects = {"serviceAccounts": [{"namespace": "batch", "name": "runner"}]}
    cluster.apply(
        make_lane(OLD_NAME, subjects, {"labels": {"tenantlane.io/incident": "true"}}, shares=1, precedence=8998)
    )
    store_old_fence(cluster)
    assert "batch/runner is released" in cluster.run_cli("release", format_account_user("batch")).out
    assert (list_fence_objects(cluster), cluster.find(LANES, OLD_NAME)) == ([], None)


def test_contain_prompts_first_and_a_dry_run_prints_a_manifest(cluster):
    printed = cluster.run_cli("contain", "a/b", "--dry-run").out
    assert cluster.run_kubectl("apply", "--dry-run=server", "-f", "-", stdin=[yaml.safe_load(printed)]).status == 0
    result = cluster.run_cli("contain", "a/b", stdin=b"")
    assert (result.status, list_fence_objects(cluster)) == (1, [])
    assert "workload-low" in result.out


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [(["a/b", "kube-system/coredns"], 1, "--system-reads. Nothing was written"), (["a/b", "--for=2"], 2, "such as")],
)
def test_one_refusal_or_bad_argument_stops_the_whole_command(cluster, arguments, status, message):
    result = cluster.run_cli("contain", *arguments, "--yes")
    assert (result.status, list_fence_objects(cluster)) == (status, [])
    assert message in result.err


def test_a_flooding_member_of_system_masters_is_explained(cluster, tenants):
    with run_flood(cluster.plane, cluster.api, LoadSpec(connections=8)):
        wait_for_flood(cluster, "exempt")
        result = cluster.run_cli("contain", "admin")
    assert (result.status, list_fence_objects(cluster)) == (1, [])
    assert "admin is in system:masters" in result.err


def test_contain_and_release_share_one_record_whose_text_is_escaped(cluster):
    assert cluster.run_cli("contain", "a/b", "--yes", "--reason", "<b>loop</b> | \x1b[31m @all").status == 0
    listing = cluster.run_cli("incidents", "-o", "json").json()
    [fence], [record] = listing["fences"], listing["incidents"]
    assert (fence["subjects"], fence["by"], record["subject"], record["phase"]) == (
        ["a/b"],
        "admin",
        "a/b",
        "Contained",
    )
    assert cluster.run_cli("release", "a/b", "--reason", "Fixed.").status == 0
    [stored] = cluster.api.get(INCIDENTS.path)["items"]
    assert stored["status"]["phase"] == "Resolved"
    assert [(e["action"], e["by"]) for e in stored["status"]["timeline"]] == [
        ("Fenced", "admin"),
        ("Released", "admin"),
    ]
    page = cluster.run_cli("incidents", record["name"], "-o", "markdown").out
    assert "a/b is released. Fixed." in page
    assert ("`<b>loop</b>`" in page, "`@all`" in page, "\x1b" in page) == (True, True, False)


def test_many_fences_fit_an_80x24_terminal_with_whole_names(cluster):
    subjects = [f"payments-production/reconciliation-worker-{number}" for number in range(9)]
    assert cluster.run_cli("contain", *subjects, "--yes", "--for=2h", "--reason=LIST loop, ticket 4711").status == 0
    listing = cluster.run_cli("incidents", "-o", "json").json()
    names = [item["name"] for item in (*listing["fences"], *listing["incidents"])]

    lines = run_in_terminal("incidents", kubeconfig=cluster.plane.kubeconfig)
    assert max(map(len, lines)) <= 80
    assert {*names, *subjects} <= {word for line in lines for word in line.split()}
    assert len(lines) <= 4 * len(names) + 6

    lines = run_in_terminal("top", "--count=1", "--interval=1", kubeconfig=cluster.plane.kubeconfig)
    frame = "".join("\n".join(lines).rpartition("Verdict:")[1:]).splitlines()  # the last redraw
    assert (len(frame) < 24, max(map(len, frame)) <= 80) == (True, True)
    assert any(line.startswith(names[0]) for line in frame)


def test_concurrent_fence_writes_are_retried_if_a_schema_is_rejected_before_its_level_exists(cluster, name):
    async def create_fence(client):
        levels, rejected = set(), []

        async def send_write(write):
            reference = write.body["spec"].get("priorityLevelConfiguration")
            if reference and reference["name"] not in levels:
                rejected.append(write)
                raise ApiError(400, "the level does not exist")
            stored = await client.write(*write)
            levels.add(stored["metadata"]["name"])
            return stored

        snapshot = (await read_containment_state(client)).snapshot
        plan = plan_containment(make_account(name), snapshot, Counter())
        await FenceWriter(client, send_write).create_fences([plan], snapshot, single_step=True)
        return len(rejected)

    assert run_with_client(ConnectionOptions(str(cluster.plane.kubeconfig)), create_fence) == 3
    wait_until(lambda: is_contained(cluster, format_account_user(name)), True)
