"""The default lane's routing, according to the server's response headers, and its repair and removal."""

import pytest

from tenantlane.apf.bootstrap import AUTOUPDATE_ANNOTATION
from tenantlane.apf.objects import make_account, make_user
from tenantlane.cluster.resources import LANES, LEVELS, SCHEMAS
from tenantlane.lanes.default_routes import DEFAULT_SCHEMA_NAMES
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tests.support.cluster import OPERATOR_USER, format_account_user, parametrize_versions, wait_until
from tests.support.manifests import make_lane, make_level, make_namespace, make_policy, make_schema

version = parametrize_versions(pytest.mark.slow)
LEVEL = f"lane-{DEFAULT_LANE}"
SHOP_USER = format_account_user("shop")
LEASES_PATH = "/apis/coordination.k8s.io/v1/namespaces/shop/leases"
PROTECTED_SUBJECTS = {"namespaces": ["vault"], "users": ["root", format_account_user("a", "b")], "groups": ["sre"]}


@pytest.fixture(scope="module")
def cluster(module_cluster, module_operator):
    """The tests share one default lane, because the server rate-limits Dangling updates by schema name."""
    module_cluster.wait_for_default_lane("Disabled")
    module_cluster.apply(make_policy(defaultLane={"enabled": True}, protectedSubjects=PROTECTED_SUBJECTS))
    module_cluster.wait_for_default_lane()
    wait_until(lambda: [module_cluster.get_route(user)[1] for user in (SHOP_USER, "alice")], [LEVEL] * 2)
    yield module_cluster
    assert "Traceback" not in module_operator.process.log.read_text()


def test_it_is_created_with_one_write_for_each_object_and_reports_its_status(cluster):
    writes = [write for write in cluster.list_operator_writes() if write[1] not in ("guardrailpolicies", "events")]
    assert sorted(writes) == [
        *(("create", "flowschemas", name) for name in sorted(DEFAULT_SCHEMA_NAMES)),
        ("create", "prioritylevelconfigurations", LEVEL),
        ("create", "tenantlanes", DEFAULT_LANE),
        ("patch", "tenantlanes", DEFAULT_LANE),
    ]
    assert "LISTs and watch starts" in cluster.wait_for_default_lane()
    assert cluster.find(LANES, DEFAULT_LANE)["status"]["subjects"] == "clients with no lane"
    header, row = map(str.split, cluster.run_kubectl("get", "guardrailpolicy").out.splitlines())
    assert dict(zip(header, row, strict=True)).items() >= {"USED": "0", "DEFAULT-LANE": "Applied"}.items()


@pytest.mark.parametrize(
    ("user", "list_schema", "bootstrap_route"),
    [
        (SHOP_USER, "service-account-lists.tenantlane", ("service-accounts", "workload-low")),
        ("alice", "global-client-lists.tenantlane", ("global-default", "global-default")),
    ],
)
def test_it_takes_lists_and_watches_and_no_other_request(cluster, user, list_schema, bootstrap_route):
    for url in ("/api/v1/pods", "/api/v1/nodes", "/api/v1/namespaces/shop/pods", "/api/v1/pods?watch=1"):
        assert cluster.get_route(user, "GET", url) == (list_schema, LEVEL)
    for method, url in [
        ("GET", "/api/v1/namespaces/shop/pods/a"),
        ("GET", "/apis"),
        ("POST", "/api/v1/namespaces/shop/pods"),
        ("DELETE", "/api/v1/namespaces/shop/pods"),
        ("GET", f"{LEASES_PATH}/a"),
        ("PUT", f"{LEASES_PATH}/a"),
    ]:
        assert cluster.get_route(user, method, url) == bootstrap_route


def test_protected_subjects_keep_their_levels(cluster):
    expected = {
        ("system:kube-proxy",): "global-default",
        ("aksService",): "global-default",
        ("system:anonymous",): "global-default",
        ("root",): "global-default",
        ("carol", "sre"): "global-default",
        ("system:node:a", "system:nodes"): "system",
        ("system:kube-scheduler",): "workload-high",
        (format_account_user("kube-system", "kube-proxy"),): "workload-high",
        (format_account_user("cilium"),): "workload-low",
        (format_account_user("vault"),): "workload-low",
        (format_account_user("a", "b"),): "workload-low",
        (format_account_user("a", "c"),): LEVEL,
        (OPERATOR_USER,): "tenantlane-operator",
    }
    assert {key: cluster.get_route(key[0], groups=key[1:])[1] for key in expected} == expected


def test_a_namespace_with_a_protected_prefix_is_excluded_once_it_exists(cluster):
    assert cluster.get_level_name("openshift-x") == LEVEL
    cluster.apply(make_namespace("openshift-x"))
    wait_until(lambda: cluster.get_level_name("openshift-x"), "workload-low")


def test_lanes_fences_and_hand_written_schemas_match_first(cluster):
    cluster.apply(
        make_lane("team", {"namespaces": ["team"], "users": ["bob"]}, precedence=8998),
        make_lane("fence", meta={"labels": {"tenantlane.io/incident": "true"}}),
        make_schema("batch", "workload-high", 9000, make_account("batch")),
        make_schema("people", "workload-high", 9500, make_user("dave"), make_account("late")),
    )
    expected = {
        format_account_user("team"): "lane-team",
        "bob": "lane-team",
        format_account_user("fence"): "lane-fence",
        format_account_user("batch"): "batch",
        "dave": "people",
        format_account_user("late"): "service-account-lists.tenantlane",  # service-accounts matched it at 9000
    }
    wait_until(lambda: {user: cluster.get_route(user)[0] for user in expected}, expected)
    assert "first" not in cluster.wait_for_reason("team")


def test_protected_subjects_follow_a_bootstrap_schema_to_another_level(cluster):
    def set_bootstrap_level(level, autoupdate):
        metadata = {"annotations": {AUTOUPDATE_ANNOTATION: autoupdate}}
        patch = {"metadata": metadata, "spec": {"priorityLevelConfiguration": {"name": level}}}
        cluster.patch(SCHEMAS, "service-accounts", patch)
        wait_until(lambda: [cluster.get_level_name(name) for name in ("cilium", "shop")], [level, LEVEL])

    cluster.apply(make_level("custom"))
    set_bootstrap_level("custom", "false")
    wait_until(lambda: "bootstrapRoutes" in cluster.find(LANES, DEFAULT_LANE)["status"], True)
    set_bootstrap_level("workload-low", "true")
    assert "Repaired" not in cluster.list_event_reasons("TenantLane", DEFAULT_LANE)


def test_edits_to_the_lane_and_its_children_are_reverted(cluster):
    def get_specs():
        return {key: child["spec"] for key, child in cluster.get_children(DEFAULT_LANE).items()}

    def get_schema_generations():
        return [cluster.find(SCHEMAS, name)["metadata"]["generation"] for name in DEFAULT_SCHEMA_NAMES]

    stored, specs, generations = cluster.find(LANES, DEFAULT_LANE), get_specs(), get_schema_generations()
    metadata = {"labels": {"team": "platform"}, "ownerReferences": None}
    cluster.patch(LANES, DEFAULT_LANE, {"metadata": metadata, "spec": {"resourceRules": None}})
    wait_until(lambda: cluster.find(LANES, DEFAULT_LANE)["spec"], stored["spec"])
    cluster.wait_for_reason(DEFAULT_LANE)
    metadata = cluster.find(LANES, DEFAULT_LANE)["metadata"]
    assert (metadata["labels"]["team"], metadata["ownerReferences"][0]["kind"]) == ("platform", "ClusterRole")
    assert get_schema_generations() == generations

    cluster.patch(LEVELS, LEVEL, {"spec": {"limited": {"nominalConcurrencyShares": 50}}})
    cluster.delete(SCHEMAS, "global-client-exclusions.tenantlane")
    wait_until(get_specs, specs)
    wait_until(lambda: cluster.get_route("system:kube-proxy")[1], "global-default")


def test_turning_it_off_removes_it_and_an_ordinary_lane_of_its_name_writes_nothing(cluster):
    cluster.apply(make_policy())
    wait_until(lambda: cluster.get_children(DEFAULT_LANE), {})
    wait_until(
        lambda: [cluster.get_route(user)[1] for user in (SHOP_USER, "alice")], ["workload-low", "global-default"]
    )
    cluster.wait_for_default_lane("Disabled")

    cluster.apply(make_lane(DEFAULT_LANE, {"namespaces": ["shop"]}), make_policy(defaultLane={"enabled": True}))
    assert "reserved" in cluster.wait_for_default_lane("NameTaken")
    assert cluster.find(LANES, DEFAULT_LANE)["spec"]["subjects"]["namespaces"] == ["shop"]
    assert cluster.get_children(DEFAULT_LANE) == {}
