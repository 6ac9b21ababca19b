"""The routing of a lane's requests, according to the server's response headers."""

import pytest

from tenantlane.cluster.resources import LANES
from tests.support.cluster import DEFAULT_CHILD_COUNT, format_account_user, parametrize_versions, wait_until
from tests.support.manifests import make_lane, make_namespace, make_schema

version = parametrize_versions(pytest.mark.slow)
OCR_USER = format_account_user("ocr")
LEASES_PATH = "/apis/coordination.k8s.io/v1/namespaces/ocr/leases"
REVIEW_PATHS = [
    "/apis/authentication.k8s.io/v1/selfsubjectreviews",
    "/apis/authentication.k8s.io/v1/tokenreviews",
    "/apis/authorization.k8s.io/v1/namespaces/ocr/localsubjectaccessreviews",
    "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
    "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
    "/apis/authorization.k8s.io/v1/subjectaccessreviews",
]
TEAM_SELECTOR = {"namespaceSelector": {"matchLabels": {"team": "ocr"}}}


def test_a_ready_lane_routes_every_request_of_its_tenant_and_no_other_request(cluster, operator):
    other_users = [
        format_account_user("shop"),
        format_account_user("ocr2"),
        format_account_user("kube-system"),
        "alice",
    ]
    before = [cluster.get_route(user) for user in other_users]
    cluster.apply(make_lane("ocr"))
    cluster.wait_for_reason("ocr")
    for method, url in [
        ("GET", "/api/v1/configmaps"),
        ("GET", "/api/v1/nodes/a"),
        ("DELETE", "/api/v1/namespaces/ocr/pods"),
        ("OPTIONS", "/api/v1/namespaces/ocr/pods"),
        ("GET", "/api/v1/pods?watch=1"),
        ("GET", "/apis"),
        ("GET", "/openapi/v3"),
        ("GET", LEASES_PATH),
    ]:
        assert cluster.get_route(OCR_USER, method, url) == ("lane-ocr", "lane-ocr")
    for method, url in [
        ("GET", f"{LEASES_PATH}/a"),
        ("PUT", f"{LEASES_PATH}/a"),
        ("PATCH", f"{LEASES_PATH}/a"),
        ("POST", LEASES_PATH),
    ]:
        assert cluster.get_route(OCR_USER, method, url) == ("lane-ocr.leases", "tenantlane-leases")
    for method, url in [
        ("PUT", "/api/v1/namespaces/ocr/pods/a/status"),
        ("POST", "/api/v1/nodes"),
        ("DELETE", f"{LEASES_PATH}/a"),
    ]:
        assert cluster.get_route(OCR_USER, method, url) == ("lane-ocr.writes", "lane-ocr.writes")
    rows = cluster.run_kubectl("get", "tenantlanes").out.splitlines()
    assert (
        dict(zip(rows[0].split(), rows[1].split(), strict=True)).items() >= {"SEATS": "6", "SUBJECTS": "ocr/*"}.items()
    )
    assert [cluster.get_route(user) for user in other_users] == before


def test_the_reviews_of_a_lane_and_of_a_fence_go_to_the_lease_level(cluster, operator, name):
    def get_review_routes(account):
        return {cluster.get_route(format_account_user(name, account), "POST", path) for path in REVIEW_PATHS}

    cluster.apply(make_lane(name, protectLeases=False))
    cluster.wait_for_reason(name)
    assert cluster.run_cli("contain", f"{name}/noisy", "--yes").status == 0
    [fence] = {item["metadata"]["name"] for item in cluster.api.get(LANES.path)["items"]} - {name}
    assert get_review_routes("runner") == {(f"lane-{name}.reviews", "tenantlane-leases")}
    assert get_review_routes("noisy") == {(f"lane-{fence}.reviews", "tenantlane-leases")}
    assert cluster.get_route(format_account_user(name, "noisy"), "POST", "/api/v1/nodes")[1] == f"lane-{fence}"


def test_accounts_users_and_groups_can_be_named(cluster, operator):
    cluster.apply(
        make_lane(
            "a", {"serviceAccounts": [{"namespace": "ocr", "name": "runner"}], "users": ["bob"], "groups": ["devs"]}
        )
    )
    cluster.wait_for_reason("a")
    routes = [cluster.get_route(OCR_USER), cluster.get_route("bob"), cluster.get_route("carol", groups=["devs"])]
    assert routes == [("lane-a", "lane-a")] * 3
    assert cluster.get_route(format_account_user("ocr", "other"))[1] == "workload-low"


def test_a_lane_with_resource_rules_matches_only_those_requests(cluster, operator, name):
    cluster.apply(make_lane(name, {"namespaces": ["ocr"]}))
    cluster.wait_for_reason(name)
    cluster.apply(make_lane(name, {"namespaces": ["ocr"]}, resourceRules=[{"verbs": ["list"]}]))
    cluster.wait_for_reason(name)
    assert len(cluster.get_children(name)) == 2
    wait_until(lambda: cluster.get_route(OCR_USER, "GET", f"{LEASES_PATH}/a")[1], "workload-low")
    assert [
        cluster.get_route(OCR_USER, "GET", url)[1] for url in ("/api/v1/pods", "/api/v1/pods?watch=1", "/apis")
    ] == [
        f"lane-{name}",
        f"lane-{name}",
        "workload-low",
    ]


def test_a_selector_follows_namespaces_and_skips_kube_system(cluster, operator):
    cluster.apply(make_namespace("kube-system", team="ocr"), make_lane("team", TEAM_SELECTOR))
    cluster.wait_for_reason("team", "NoSubjects")
    cluster.apply(make_namespace("one", team="ocr"), make_namespace("two", team="ocr"))
    wait_until(lambda: cluster.find(LANES, "team")["status"].get("selectedNamespaces"), ["one", "two"])
    wait_until(
        lambda: [cluster.get_level_name(n) for n in ("one", "two", "kube-system")],
        ["lane-team", "lane-team", "workload-high"],
    )
    cluster.apply(make_namespace("one"))
    wait_until(lambda: [cluster.get_level_name(n) for n in ("one", "two")], ["workload-low", "lane-team"])
    cluster.apply(make_namespace("two"))
    cluster.wait_for_reason("team", "NoSubjects")
    wait_until(lambda: cluster.get_level_name("two"), "workload-low")
    assert {kind for kind, _ in cluster.get_children("team")} == {"PriorityLevelConfiguration"}


def test_a_lane_is_not_ready_while_another_schema_shadows_it(cluster, operator):
    cluster.apply(
        make_lane("batch", {"serviceAccounts": [{"namespace": "batch", "name": "runner"}]}), make_schema("overlapping")
    )
    assert "FlowSchema overlapping matches all" in cluster.wait_for_reason("batch", "Shadowed")
    assert cluster.get_level_name("batch") == "workload-low"
    cluster.apply(make_lane("batch"))
    assert "FlowSchema overlapping matches some requests first" in cluster.wait_for_reason("batch")
    cluster.api.delete(make_schema("overlapping"))
    wait_until(lambda: "overlapping" in cluster.get_message("batch"), False)
    wait_until(lambda: cluster.get_level_name("batch"), "lane-batch")


def test_render_prints_exactly_what_the_operator_wrote(cluster, operator, name):
    manifest = make_lane(name, shares=3, resourceRules=[{"namespaces": ["ocr"]}], nonResourceRules=[{}])
    cluster.apply(manifest)
    cluster.wait_for_reason(name)
    assert len(cluster.get_children(name)) == DEFAULT_CHILD_COUNT
    assert cluster.diff_against_render() == set()
