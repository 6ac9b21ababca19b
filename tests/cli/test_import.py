import pytest

from tenantlane.apf.objects import ResourceRule, Rule, make_account, make_group, make_user
from tests.support.cli import run_cli
from tests.support.manifests import RUNNER, load_case, make_lane, make_level, make_policy, make_schema


def run_import(name, manifests):
    return run_cli("import", name, "-f", "-", "-o", "json", stdin=manifests).json()


def test_the_imported_lane_has_no_findings():
    printed = run_cli("import", "fence", "-f", "-", stdin=load_case("runbook-recipe"))
    assert "# Migration steps" in printed.out
    assert run_cli("lint", "-", "-o", "json", stdin=printed.out.encode()).findings() == []


def test_import_lists_what_a_lane_cannot_express():
    result = run_import(
        "s",
        [
            make_level("l", 0, 90, None, None),
            make_schema("s", "l", 501, make_user("alice"), make_group("system:nodes")),
        ],
    )
    assert result["lane"]["spec"] == {
        "subjects": {"users": ["alice"]},
        "shares": 1,
        "lendablePercent": 49,
        "precedence": 802,
    }
    for fragment in (
        "from 0 to 1",
        "from 90 to 49",
        "without limit",
        "rejects",
        "from 501 to 802",
        "Left out: Group system:nodes",
    ):
        assert fragment in " ".join(result["differences"])
    assert [step.split()[0:2] for step in result["steps"]] == [
        ["Apply", "the"],
        ["Delete", "FlowSchema"],
        ["Delete", "PriorityLevelConfiguration"],
    ]


def test_an_exact_import_changes_no_routing_and_reports_the_inherited_leak():
    result = run_import("fence", load_case("blog-recipe"))
    assert (result["moves"], result["lane"]["spec"]["resourceRules"]) == ([], [{"clusterScope": False}])
    assert [finding["rule"] for finding in result["findings"]] == ["cluster-scope-leak"]


def test_rules_that_differ_by_subject_are_shown_to_widen():
    rules = [Rule((make_account(name),), (ResourceRule((verb,)),), ()) for name, verb in (("a", "get"), ("b", "watch"))]
    moves = run_import("s", [make_level("l"), make_schema("s", "l", 5000, *rules)])["moves"]
    assert [(m["subject"], m["example"], m["to"]) for m in moves] == [
        ("ServiceAccount a/*", "GET /api/v1/pods?watch=true", "lane-s"),
        ("ServiceAccount b/*", "GET /api/v1/namespaces/default/pods/example", "lane-s"),
    ]


def test_a_level_that_others_use_is_not_to_be_deleted():
    assert (
        len(
            run_import("s", [make_level("l"), make_schema("s", "l"), make_schema("t", "l", 5000, make_user("bob"))])[
                "steps"
            ]
        )
        == 2
    )


@pytest.mark.parametrize(
    ("name", "status", "fragment"),
    [
        ("fense", 2, "did you mean fence"),
        ("probes", 1, "server's own"),
        ("all", 1, "nodes or all tenants"),
        ("fence", 1, "--name"),
    ],
)
def test_a_rejected_import_gives_the_reason(name, status, fragment):
    inputs = [*load_case("blog-recipe"), make_schema("all", "system", 5000, make_group("*")), make_lane("fence")]
    result = run_cli("import", name, "-f", "-", stdin=inputs)
    assert result.status == status
    assert fragment in result.err


def test_the_shares_of_a_bootstrap_level_are_not_copied():
    assert "shares" not in run_import("s", [make_schema("s", "workload-low")])["lane"]["spec"]


def test_lost_seats_are_given_with_the_fewest_shares_that_keep_them():
    inputs = [make_schema("cni", "system", 500)]
    result = run_import("cni", inputs)
    assert "from 74 seats to 3" in " ".join(result["differences"])

    def get_read_seats(shares):
        result["lane"]["spec"]["shares"] = shares
        levels = run_cli("plan", "-", "-o", "json", stdin=[result["lane"]]).json()["levels"]
        return next(entry["seatsAfter"] for entry in levels if entry["name"] == "lane-cni")

    shares = result["seats"]["suggestedShares"]
    assert get_read_seats(shares - 1) < result["seats"]["before"]["nominal"] <= get_read_seats(shares)


@pytest.mark.parametrize(("name", "fragment"), [("exempt", "has no limit"), ("gone", "does not exist")])
def test_a_new_limit_on_an_unlimited_client_is_reported(name, fragment):
    first, *_ = run_import("s", [make_schema("s", name)])["differences"]
    assert fragment in first
    assert "3 seats for reads" in first


def test_a_protected_account_is_refused_with_the_remedy_and_the_remedy_works():
    inputs = [make_level("agent", 2), make_schema("agent", "agent", 50, make_account("kube-system", "agent"))]
    result = run_cli("import", "agent", "-f", "-", stdin=inputs)
    assert (result.status, "allowedSystemSubjects" in result.err, "Routing changes" in result.out) == (1, True, False)
    allowed = make_policy(allowedSystemSubjects=[{"namespace": "kube-system", "name": "agent"}])
    assert run_import("agent", [*inputs, allowed])["refusal"] is None


def test_a_list_rule_is_reported_to_match_watch_too():
    result = run_import(
        "s", [make_level("l"), make_schema("s", "l", 5000, Rule((RUNNER,), (ResourceRule(("list",)),), ()))]
    )
    assert "list takes watch too" in " ".join(result["differences"])
    assert [move["example"] for move in result["moves"]] == ["GET /api/v1/pods?watch=true"]


@pytest.mark.parametrize("enabled", [True, False])
def test_the_lane_is_reported_to_adapt_unless_the_policy_disables_that(enabled):
    result = run_import("s", [make_level("l"), make_schema("s", "l"), make_policy(adaptive={"enabled": enabled})])
    assert ("set adaptive: false" in " ".join(result["differences"])) == enabled


@pytest.mark.parametrize(
    ("resource", "expected"),
    [("leases", ["Lease renewals"]), ("tokenreviews", ["Access and token reviews"]), ("pods", [])],
)
def test_only_the_requests_that_move_to_the_lease_level_are_reported(resource, expected):
    rule = Rule((RUNNER,), (ResourceRule(resources=(resource,)),), ())
    differences = run_import("s", [make_level("l"), make_schema("s", "l", 5000, rule)])["differences"]
    assert [text.partition(" go to ")[0] for text in differences if "all lanes share" in text] == expected
