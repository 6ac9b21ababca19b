"""The ValidatingAdmissionPolicies, with no operator running."""

import pytest

from tenantlane.apf import bootstrap
from tenantlane.apf.codec import dump_manifest
from tenantlane.apf.meta import find_condition
from tenantlane.apf.objects import make_account
from tenantlane.cluster.resources import LANES, SCHEMAS
from tenantlane.guardrails.rules.exempt import PROVIDER_ROUTES
from tenantlane.lanes.admission import Admission
from tenantlane.lanes.children import find_by_child_names
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.sandbox.api import get_collection_path
from tests.support.cluster import start_cluster, wait_until
from tests.support.generators import SUBJECTS
from tests.support.manifests import (
    ROOT,
    load_yaml_documents,
    make_default_lane,
    make_lane,
    make_policy,
    make_schema,
    make_snapshot,
)

OLD_LANE, OLD_ROUTE = make_lane("old", {"groups": ["system:nodes"]}), make_schema("old", "exempt")
DENY = make_policy(exempt={"enforcement": "Deny", "allowed": [{"name": "listed", "reason": "tested"}]})


@pytest.fixture(scope="module", params=["1.30", "1.34"])
def cluster(request):
    with start_cluster(request.param) as cluster:
        cluster.apply(OLD_LANE, OLD_ROUTE, *load_yaml_documents(ROOT / "deploy" / "admission.yaml"))
        wait_until(lambda: get_dry_run_result(cluster, make_schema("new", "exempt")), "warned")
        yield cluster


def get_dry_run_result(cluster, manifest, headers=()):
    path = f"{get_collection_path(manifest)}/{manifest['metadata']['name']}?dryRun=All&fieldManager=sandbox&force=true"
    response = cluster.api.request(
        "PATCH", path, manifest, [("Content-Type", "application/apply-patch+yaml"), *headers]
    )
    if response.status >= 300:
        assert b"ValidatingAdmissionPolicy 'tenantlane-" in response.body
        return "denied"
    return "warned" if "routes to exempt" in response.headers.get("Warning", "") else "accepted"


def apply_policy(cluster, manifest, expected):
    cluster.apply(manifest)
    wait_until(lambda: get_dry_run_result(cluster, make_schema("new", "exempt")), expected)


def test_without_enforcement_a_route_to_exempt_only_causes_a_warning(cluster):
    apply_policy(cluster, make_policy(), "warned")
    assert get_dry_run_result(cluster, make_schema("new")) == "accepted"


def test_under_deny_only_listed_and_provider_managed_routes_are_admitted(cluster):
    apply_policy(cluster, DENY, "denied")
    assert get_dry_run_result(cluster, make_schema("listed", "exempt")) == "warned"
    for name, rule in PROVIDER_ROUTES.items():
        assert get_dry_run_result(cluster, make_schema(name, "exempt", 2, rule)) == "accepted"
        assert get_dry_run_result(cluster, make_schema(name, "exempt", 2, *rule.subjects)) == "denied"
        assert (
            get_dry_run_result(cluster, make_schema(name, "exempt", 2, rule._replace(subjects=(make_account("a"),))))
            == "denied"
        )
    assert get_dry_run_result(cluster, make_schema("probes", "exempt", 2)) == "denied"
    assert get_dry_run_result(cluster, make_schema("eks-exempt", "exempt")) == "denied"
    eks_headers = [("Impersonate-User", "eks:bootstrap"), ("Impersonate-Group", "system:masters")]
    assert get_dry_run_result(cluster, make_schema("eks-exempt", "exempt"), eks_headers) == "accepted"


def test_an_existing_route_may_be_relabelled_or_removed_but_not_changed(cluster):
    apply_policy(cluster, DENY, "denied")
    assert get_dry_run_result(cluster, make_schema("old", "exempt", meta={"labels": {"a": "b"}})) == "accepted"
    assert get_dry_run_result(cluster, make_schema("old", "workload-low")) == "accepted"
    assert get_dry_run_result(cluster, make_schema("old", "exempt", 5000, make_account("batch"))) == "denied"
    assert get_dry_run_result(cluster, make_schema("old", "exempt", 20)) == "denied"
    assert cluster.api.request("PATCH", f"{SCHEMAS.path}/old/status", {"status": {}}).status == 200
    assert cluster.api.request("DELETE", f"{SCHEMAS.path}/old?dryRun=All").status == 200


def test_an_existing_lane_may_be_edited_but_not_gain_a_protected_subject(cluster):
    assert get_dry_run_result(cluster, make_lane("old", {"groups": ["system:nodes"]}, shares=3)) == "accepted"
    assert get_dry_run_result(cluster, make_lane("old", {"groups": ["system:nodes", "*"]})) == "denied"
    assert cluster.api.request("DELETE", f"{LANES.path}/old?dryRun=All").status == 200


def test_a_lane_is_denied_exactly_where_no_policy_could_make_the_operator_admit_it(cluster):
    system = {"namespace": "kube-system", "name": "x"}
    names = [s.name for s in SUBJECTS if not s.namespace]
    names += [
        f"system:serviceaccount{end}" for end in (":kube-system:x", ":a:*", "s:kube-system", "s:tenantlane-system")
    ]
    names.append("system:serviceaccount:tenantlane-system:tenantlane")
    candidates = [{field: [name]} for field in ("users", "groups") for name in names]
    candidates += [{"namespaces": [name]} for name in ("a", "kube-system", "tenantlane-system")]
    candidates += [
        {"serviceAccounts": [ref]} for ref in (system, {"namespace": "tenantlane-system", "name": "tenantlane"})
    ]
    for subjects in candidates:
        admission_result = Admission(
            make_snapshot(make_lane("a", subjects), make_policy(allowedSystemSubjects=[system]))
        ).results["a"]
        assert get_dry_run_result(cluster, make_lane("a", subjects)) == (
            "accepted" if admission_result.reason == "Applied" else "denied"
        ), subjects


def test_the_default_lane_and_its_children_are_accepted_and_no_similar_lane_is(cluster):
    apply_policy(cluster, DENY, "denied")
    lane = make_default_lane()
    children = find_by_child_names(
        DEFAULT_LANE, simulate_reconcile(make_snapshot(lane, make_policy(defaultLane={"enabled": True})))
    )
    assert [get_dry_run_result(cluster, m) for m in (lane, *map(dump_manifest, children))] == ["accepted"] * 6
    similar_lanes = [
        lane | {"metadata": lane["metadata"] | {"name": "other"}},
        lane | {"metadata": {"name": DEFAULT_LANE}},
        lane | {"metadata": {"name": DEFAULT_LANE, "labels": {"a": "b"}}},
        make_default_lane(subjects={"groups": ["system:authenticated", "system:nodes"]}),
        make_default_lane(subjects={"users": ["system:authenticated"]}),
        make_default_lane(subjects={"namespaces": ["kube-system"]}),
    ]
    assert [get_dry_run_result(cluster, manifest) for manifest in similar_lanes] == ["denied"] * 6


def test_the_server_still_restores_its_own_objects(cluster):
    apply_policy(cluster, DENY, "denied")
    cluster.delete(SCHEMAS, "probes")
    cluster.plane.apiserver.stop()
    cluster.plane.apiserver = cluster.plane.start_apiserver(
        cluster.api.port
    )  # it reconciles its bootstrap objects at startup
    wait_until(
        lambda: find_condition((cluster.find(SCHEMAS, "probes") or {}).get("status"), "Dangling").get("status"), "False"
    )
    assert cluster.find(SCHEMAS, "probes")["metadata"]["annotations"] == {bootstrap.AUTOUPDATE_ANNOTATION: "true"}
