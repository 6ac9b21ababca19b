import json
import re
import subprocess

import pytest
import yaml

from hack.generate import CHART, parse_yaml_objects
from hack.helm import get_helm_path
from tenantlane import __version__
from tenantlane.cluster.resources import LANES, LEVELS, POLICIES
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tests.support.cli import CommandResult, run_cli
from tests.support.cluster import (
    DEFAULT_CHILD_COUNT,
    OPERATOR_USER,
    parametrize_versions,
    start_cluster,
    terminate_operator,
    wait_until,
)
from tests.support.manifests import ROOT, load_case, load_yaml_documents, make_lane, make_team
from tests.support.webhook import start_schema_webhook

version = parametrize_versions(pytest.mark.slow)
RELEASE = ("tenantlane", CHART, "--namespace=tenantlane-system")
EXTRAS = ("serviceMonitor", "prometheusRule", "dashboard", "networkPolicy")
CRD_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/tenantlanes.tenantlane.io"


def run_helm(*arguments, cluster=None):
    env = cluster.plane.environment if cluster else None
    completed = subprocess.run([get_helm_path(), *arguments], capture_output=True, text=True, env=env, check=False)
    return CommandResult(completed.returncode, completed.stdout, completed.stderr)


def render_chart(*values):
    result = run_helm("template", *RELEASE, "--kube-version=1.34.0", *(f"--set={value}" for value in values))
    assert result.status == 0, result.err
    return parse_yaml_objects(result.out)


def index_objects(objects):
    return {(obj["kind"], obj["metadata"]["name"]): obj for obj in objects}


def require_levels_first(cluster):
    """As on GKE, a schema is refused until its level exists."""

    def validate_schema(schema):
        level = schema["spec"]["priorityLevelConfiguration"]["name"]
        return None if cluster.find(LEVELS, level) else f"there is no level {level}"

    return start_schema_webhook(cluster, validate_schema)


def test_install_upgrade_and_uninstall(version):
    with start_cluster(version, install=False) as cluster:
        cluster.apply(*load_yaml_documents(ROOT / "deploy" / "namespace.yaml"))
        with require_levels_first(cluster):
            installed = run_helm("install", *RELEASE, cluster=cluster)
        assert (installed.status, "PodSecurity" in installed.err) == (0, False), installed.err
        policies = cluster.api.request("GET", "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies")
        assert len(policies.json()["items"]) == 2 if cluster.minor >= 30 else policies.status == 404
        cluster.operator_token = cluster.api.create_token("tenantlane-system", "tenantlane")
        operator = cluster.start_operator(wait=True)
        cluster.apply(*make_team("a"))
        cluster.wait_for_reason("a")
        wait_until(lambda: (cluster.find(POLICIES, "default") or {}).get("status", {}).get("sharesUsed"), 2)
        assert cluster.run_kubectl("apply", "--server-side", "-f", ROOT / "examples" / "policy.yaml").status == 0

        cluster.api.request("PATCH", CRD_PATH, {"spec": {"names": {"shortNames": ["old"]}}}).json()
        extras = "--set=networkPolicy.enabled=true,dashboard.enabled=true"
        upgraded = run_helm("upgrade", *RELEASE, extras, cluster=cluster)
        assert upgraded.status == 0, upgraded.err
        assert "tl" in cluster.api.get(CRD_PATH)["spec"]["names"]["shortNames"]
        wait_until(lambda: cluster.get_route(OPERATOR_USER)[1], "tenantlane-operator")
        cluster.apply(*make_team("b"))
        cluster.assert_converged(operator)
        assert operator.get_series("tenantlane_finding") == {}

        terminate_operator(operator)
        assert run_helm("uninstall", "tenantlane", RELEASE[2], cluster=cluster).status == 0
        assert [cluster.get_level_name(name) for name in "ab"] == ["lane-a", "lane-b"]
        cluster.delete(LANES, "a")
        assert cluster.find(LANES, "a") is None  # nothing hangs
        assert run_helm("install", *RELEASE, cluster=cluster).status == 0
        assert cluster.get_reason("b") == "Applied"


def get_operator_flags(objects):
    """Without the subcommand and --listen."""
    return index_objects(objects)["Deployment", "tenantlane"]["spec"]["template"]["spec"]["containers"][0]["args"][2:]


@pytest.mark.slow
def test_one_value_turns_the_default_lane_on_and_an_uninstall_removes_it(version):
    with start_cluster(version, install=False) as cluster:
        cluster.apply(*load_yaml_documents(ROOT / "deploy" / "namespace.yaml"))
        installed = run_helm("install", *RELEASE, "--set=defaultLane.enabled=true", cluster=cluster)
        assert installed.status == 0, installed.err
        cluster.operator_token = cluster.api.create_token("tenantlane-system", "tenantlane")
        with require_levels_first(cluster):
            operator = cluster.start_operator(*get_operator_flags(render_chart("defaultLane.enabled=true")))
            cluster.plane.start_garbage_collector()
            cluster.wait_for_default_lane()
        cluster.apply(*make_team("a"))
        cluster.wait_for_reason("a")
        assert [cluster.get_level_name(name) for name in "ab"] == ["lane-a", f"lane-{DEFAULT_LANE}"]

        assert run_helm("uninstall", "tenantlane", RELEASE[2], cluster=cluster).status == 0
        wait_until(lambda: cluster.get_children(DEFAULT_LANE), {})
        operator.process.stop()  # only now, as a pod may outlive the uninstall by its grace period
        assert cluster.find(LANES, DEFAULT_LANE) is None
        wait_until(lambda: [cluster.get_level_name(name) for name in "ab"], ["lane-a", "workload-low"])


def test_the_default_lane_flag_is_set_only_by_its_value_and_not_when_observing():
    cases = [(), ("defaultLane.enabled=true",), ("defaultLane.enabled=true", "observeOnly=true")]
    assert ["--default-lane" in get_operator_flags(render_chart(*values)) for values in cases] == [False, True, False]


def test_observe_only_works_with_read_only_permissions_and_no_crds():
    objects = render_chart("observeOnly=true", "crds.install=false", "ownLane.enabled=true")
    assert {verb for obj in objects for rule in obj.get("rules", ()) for verb in rule["verbs"]} == {
        "get",
        "list",
        "watch",
    }
    assert not {"FlowSchema", "ValidatingAdmissionPolicy"} & {obj["kind"] for obj in objects}
    with start_cluster(install=False) as cluster:
        cluster.apply(*load_yaml_documents(ROOT / "deploy" / "namespace.yaml"), *objects, *load_case("renamed-level"))
        cluster.operator_token = cluster.api.create_token("tenantlane-system", "tenantlane")
        flags = get_operator_flags(objects)
        assert cluster.start_operator(*flags).get_series("tenantlane_flowschema_dangling") == {
            ("reports", "reports"): 1
        }
        assert cluster.list_operator_writes() == []


def test_kustomize_installs_the_same_objects_and_the_user_roles_are_sufficient():
    with start_cluster("1.34", install=False) as cluster:
        built = index_objects(yaml.safe_load_all(cluster.run_kubectl("kustomize", ROOT / "deploy").out))
        assert built.pop(("Namespace", "tenantlane-system"))
        assert built == index_objects(render_chart())
        with require_levels_first(cluster):
            applied = cluster.run_kubectl("apply", "-k", ROOT / "deploy")
        assert (applied.status, [line for line in applied.err.splitlines() if "sortOptions" not in line]) == (0, [])
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "namespace": "tenantlane-system"}}
        cluster.api.create(pod | {"spec": built["Deployment", "tenantlane"]["spec"]["template"]["spec"]})  # restricted
        for role, command in (("view", ["lint"]), ("triage", ["triage", "--for=0.5"])):
            token = cluster.api.create_service_account(
                "users", role, built["ClusterRole", f"tenantlane-{role}"]["rules"]
            ).token
            result = cluster.run_cli(*command, kubeconfig=cluster.plane.write_kubeconfig(role, token))
            assert (result.status, re.findall("forbidden|cannot read|missing rbac", result.out.lower())) == (0, [])


@pytest.mark.slow
def test_the_documented_uninstall_keeps_the_children_after_the_crds_are_deleted():
    with start_cluster("1.34") as cluster:
        deploy = ROOT / "deploy"
        assert cluster.run_kubectl("apply", "-k", deploy).status == 0
        cluster.start_operator()
        cluster.apply(make_lane("a"))
        cluster.wait_for_reason("a")
        assert (
            cluster.run_kubectl("delete", "-f", deploy / "admission.yaml", "-f", deploy / "operator.yaml").status == 0
        )
        assert cluster.run_kubectl("delete", "tenantlanes", "--all", "--cascade=orphan").status == 0
        assert cluster.run_kubectl("delete", "-f", deploy / "crds").status == 0
        assert [o["metadata"].get("ownerReferences") for o in cluster.get_children("a").values()] == [
            None
        ] * DEFAULT_CHILD_COUNT
        assert cluster.get_level_name("a") == "lane-a"


def test_no_role_has_a_wildcard_secrets_or_impersonation():
    rules = json.dumps([obj["rules"] for obj in render_chart() if obj["kind"] in ("Role", "ClusterRole")])
    assert "flowschemas" in rules
    assert not [term for term in ("*", "secrets", "impersonate", "escalate", '"bind"') if term in rules]


def test_the_extras_embed_the_charts_files_and_the_operators_lane_has_no_findings():
    objects = render_chart(*(f"{extra}.enabled=true" for extra in EXTRAS), "prometheusRule.labels.release=mine")
    by_key = index_objects(objects)
    assert [by_key["PrometheusRule", "tenantlane"]["spec"]] == load_yaml_documents(CHART / "files" / "alerts.yaml")
    assert by_key["PrometheusRule", "tenantlane"]["metadata"]["labels"]["release"] == "mine"
    assert json.loads(by_key["ConfigMap", "tenantlane"]["data"]["tenantlane.json"])["uid"] == "tenantlane"
    assert (
        by_key["ServiceMonitor", "tenantlane"]["spec"]["selector"]["matchLabels"]
        == by_key["Service", "tenantlane"]["metadata"]["labels"]
    )
    assert run_cli("lint", "-", "-o", "json", stdin=objects).findings() == []


def test_the_image_and_the_scheduling_values_reach_the_pod():
    def render_pod_spec(*values):
        return index_objects(render_chart(*values))["Deployment", "tenantlane"]["spec"]["template"]["spec"]

    assert render_pod_spec()["containers"][0]["image"] == f"localhost/tenantlane:{__version__}"
    spec = render_pod_spec(
        "image.repository=r.example.com/t",
        f"image.digest=sha256:{'a' * 64}",
        "image.pullSecrets[0].name=s",
        "nodeSelector.a=b",
    )
    assert spec["containers"][0]["image"] == f"r.example.com/t@sha256:{'a' * 64}"
    assert (spec["imagePullSecrets"], spec["nodeSelector"]) == ([{"name": "s"}], {"a": "b"})


@pytest.mark.parametrize(
    "value", ["replica=3", "image.repo=x", "ownLane.shares=0", "logFormat=xml", "defaultLane=true"]
)
def test_an_invalid_value_is_rejected(value):
    assert (
        "values don't meet the specifications"
        in run_helm("template", *RELEASE, "--kube-version=1.34.0", f"--set={value}").err
    )


def test_helm_lint_passes():
    assert run_helm("lint", "--strict", "--kube-version=1.34.0", CHART).status == 0
