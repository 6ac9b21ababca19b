"""The read-only commands against a cluster where nothing of ours is installed."""

import json
from functools import partial

import pytest
import yaml

from tenantlane.cluster.resources import SCHEMAS
from tenantlane.sandbox.process import find_free_port, wait_for
from tests.support.cli import run_cli
from tests.support.cluster import WRITE_VERBS, format_account_user, start_cluster, wait_until
from tests.support.manifests import load_case, make_lane, make_level, make_namespace, make_policy

RUNNER = format_account_user("batch")
READ_APF = {"apiGroups": ["flowcontrol.apiserver.k8s.io"], "resources": ["*"], "verbs": ["list"]}


@pytest.fixture(scope="module")
def module_cluster():
    with start_cluster(install=False, audit=[{"level": "Metadata"}]) as cluster:
        yield cluster
        events = [json.loads(line) for line in cluster.audit_log.read_text().split("\n")[:-1]]
        cli_events = [event for event in events if event.get("userAgent", "").startswith("tenantlane/")]
        assert cli_events
        assert {event["objectRef"]["resource"] for event in cli_events if event["verb"] in WRITE_VERBS} <= {
            "selfsubjectreviews"
        }


def write_kubeconfig_with_rules(cluster, name, *rules):
    return cluster.plane.write_kubeconfig(name, cluster.api.create_service_account("people", name, rules).token)


def test_lint_reads_the_cluster_and_overlays_files(cluster):
    cluster.apply(*load_case("renamed-level"))
    alone = cluster.run_cli("lint", "-o", "json")
    assert (alone.status, alone.findings()) == (1, [("dangling", "reports"), ("unused-level", "prod-reports")])
    assert alone.json()["findings"][0]["file"] is None
    assert '"uri": "cluster/FlowSchema/reports"' in cluster.run_cli("lint", "-o", "sarif").out
    assert cluster.run_cli("lint", "-", "--live", "-o", "json", stdin=[make_level("reports")]).findings() == [
        ("unused-level", "prod-reports")
    ]


def test_a_dump_of_the_cluster_lints_as_the_cluster_does(cluster):
    cluster.apply(*load_case("blog-recipe"))
    dump = cluster.run_kubectl(
        "get", "flowschemas,prioritylevelconfigurations,namespaces", "-o", "yaml", "--show-managed-fields"
    )
    offline = run_cli("lint", "-", "-o", "json", "--kubernetes-version", f"1.{cluster.minor}", stdin=dump.out.encode())
    assert offline.findings() == cluster.run_cli("lint", "-o", "json").findings() != []


def test_rendered_objects_route_without_an_operator_and_get_the_planned_seats(cluster):
    cluster.apply(make_namespace("batch", team="x"))
    inputs = [make_lane("a", {"namespaceSelector": {"matchLabels": {"team": "x"}}}, shares=9)]
    plan = cluster.run_cli("plan", "-", "--live", "-o", "json", stdin=inputs).json()
    assert plan["serverSeats"] == {"total": 600, "source": "measured"}
    rendered = yaml.safe_load_all(cluster.run_cli("render", "-", "--live", stdin=inputs).out)
    assert cluster.run_kubectl("apply", "-f", "-", stdin=rendered).status == 0
    wait_until(lambda: cluster.get_level_name("batch"), "lane-a")
    metrics = cluster.api.request("GET", "/metrics").body.decode()
    for planned in plan["levels"]:
        assert f'nominal_limit_seats{{priority_level="{planned["name"]}"}} {planned["seatsAfter"]}\n' in metrics


def test_the_rendered_default_lane_routes_as_explained_and_has_no_finding(cluster):
    cluster.apply(make_namespace("openshift-dns"))
    rendered = cluster.run_cli("render", "-", "--live", stdin=[make_policy(defaultLane={"enabled": True})])
    assert (rendered.status, rendered.err) == (0, "")
    assert cluster.run_kubectl("apply", "-f", "-", stdin=yaml.safe_load_all(rendered.out)).status == 0
    for namespace, level in {"batch": "lane-tenantlane-default", "openshift-dns": "workload-low"}.items():
        explanation = cluster.run_cli(
            "explain", "--as", f"{namespace}/runner", "list", "pods", "-A", "-o", "json"
        ).json()
        assert explanation["priorityLevel"] == level
        wait_until(partial(cluster.get_route, format_account_user(namespace)), (explanation["flowSchema"], level))
    assert cluster.run_cli("lint", "-o", "json").findings() == []


def test_explain_names_the_uids_in_the_headers_and_finds_resources_by_discovery(cluster):
    schema_uid, level_uid = cluster.get_routing_uids(RUNNER)
    assert cluster.run_cli("explain", schema_uid).out.startswith(
        "FlowSchema service-accounts, which routes to workload-low\n"
    )
    explanation = cluster.run_cli("explain", level_uid, "--context", "sandbox", "-o", "json").json()
    assert (explanation["name"], explanation["seats"]["nominal"]) == ("workload-low", 245)
    assert explanation["next"][0]["command"] == "tenantlane triage --context=sandbox"
    assert cluster.run_cli("explain", "no-such-uid").status == 2
    explanation = cluster.run_cli("explain", "--as", "alice", "list", "csr", "-o", "json").json()
    assert (explanation["request"]["apiGroup"], explanation["priorityLevel"]) == (
        "certificates.k8s.io",
        "global-default",
    )


def test_explain_answers_for_the_caller_with_the_groups_that_the_server_gives(cluster):
    explanation = cluster.run_cli("explain", "list", "pods", "-o", "json").json()
    assert (explanation["user"], explanation["priorityLevel"]) == ("admin", "exempt")


def test_a_real_audit_log_is_classified_as_the_server_did(cluster):
    cluster.apply(*load_case("blog-recipe"))
    wait_for(lambda: cluster.find(SCHEMAS, "fence").get("status"), "the schema")
    names = {obj["metadata"]["uid"]: obj["metadata"]["name"] for obj in cluster.list_apf_objects()}
    urls = [
        "/api/v1/pods",
        "/api/v1/namespaces/a/pods",
        "/api/v1/namespaces/a",
        "/apis",
        "/api/v1/namespaces/a/pods/b/log",
    ]
    requests = [
        (user, method, url) for user in (RUNNER, "alice", "admin") for method in ("GET", "POST") for url in urls
    ]
    expected = {}
    for user, method, url in [*requests, ("", "GET", "/api/v1/pods?watch=1&timeoutSeconds=1")]:
        headers = cluster.api.request(method, url, headers=[("Impersonate-User", user)] if user else []).headers
        expected[headers["Audit-Id"]] = names.get(headers["X-Kubernetes-PF-FlowSchema-UID"])
    out = cluster.run_cli(
        "explain", "--audit-log", "-", "-o", "jsonl", stdin=cluster.audit_log.read_bytes().rpartition(b"\n")[0]
    ).out
    lines = [line for line in map(json.loads, out.splitlines()) if line["auditID"] in expected]
    assert sorted((line["auditID"], line["flowSchema"]) for line in lines) == sorted(expected.items())


def test_import_reads_the_cluster(cluster):
    cluster.apply(*load_case("runbook-recipe"))
    assert yaml.safe_load(cluster.run_cli("import", "fence").out)["spec"]["shares"] == 5


def test_apf_read_permission_suffices_and_the_seat_total_is_then_assumed(cluster):
    kubeconfig = write_kubeconfig_with_rules(cluster, "reader", READ_APF)
    assert cluster.run_cli("lint", kubeconfig=kubeconfig).status == 0
    assert "is assumed" in cluster.run_cli("plan", "-", "--live", stdin=[make_lane("a")], kubeconfig=kubeconfig).out


def test_an_rbac_denial_shows_the_servers_message(cluster):
    result = cluster.run_cli("lint", kubeconfig=write_kubeconfig_with_rules(cluster, "nobody"))
    assert result.status == 2
    assert 'cannot list resource "flowschemas"' in result.err


@pytest.mark.parametrize(
    "command", [["lint"], ["triage"], ["top"], ["contain", "a/b"], ["release", "a/b"], ["import", "s"]], ids=str
)
def test_an_unreachable_cluster_is_one_clear_line(cluster, command):
    result = cluster.run_cli(*command, kubeconfig=cluster.plane.write_kubeconfig("away", "token", find_free_port()))
    assert (result.status, result.err.count("\n")) == (2, 1)
    assert "cannot reach the API server at https://127.0.0.1" in result.err


def test_the_kubeconfig_is_chosen_as_kubectl_chooses_it(cluster, tmp_path):
    other = cluster.plane.write_kubeconfig("other", "token", find_free_port())
    other.write_text(other.read_text().replace("sandbox", "other"))
    both = f"{cluster.plane.kubeconfig}:{other}"
    assert cluster.run_cli("lint", kubeconfig=both).status == 0
    assert "cannot reach" in cluster.run_cli("lint", "--context", "other", kubeconfig=both).err
    assert cluster.run_cli("lint", "--kubeconfig", cluster.plane.kubeconfig, kubeconfig=other).status == 0
    assert (
        cluster.run_cli("--kubeconfig", cluster.plane.kubeconfig, "--context=sandbox", "lint", kubeconfig=other).status
        == 0
    )
    assert "no kubeconfig at" in cluster.run_cli("lint", "--kubeconfig", tmp_path / "none").err
    assert "has no context typo" in cluster.run_cli("lint", "--context", "typo").err
    assert "credentials" in cluster.run_cli("lint", kubeconfig=cluster.plane.write_kubeconfig("stale", "wrong")).err
