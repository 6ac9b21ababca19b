import pytest

from tenantlane.apf import bootstrap
from tenantlane.apf.codec import dump_manifest
from tenantlane.apf.objects import (
    ALL,
    PathRule,
    ResourceRule,
    Rule,
    make_account,
    make_group,
    make_lease_rule,
    make_user,
)
from tenantlane.guardrails.evaluator import Evaluator
from tenantlane.guardrails.rules.exempt import PROVIDER_ROUTES
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.workload_low import reduce_workload_low
from tests.support.manifests import (
    RUNNER,
    make_lane,
    make_level,
    make_namespace,
    make_policy,
    make_schema,
    make_snapshot,
)

HEALTH = Rule(bootstrap.ALL_USERS, (), (PathRule(ALL, ("/healthz", "/metrics")),))
NAMESPACED = ResourceRule(cluster_scope=False)
LISTS = ResourceRule(("list",))
AUTOSCALER = {"namespace": "kube-system", "name": "autoscaler"}


def evaluate_manifests(*manifests, **server):
    return Evaluator().evaluate(simulate_reconcile(make_snapshot(*manifests, **server)))


def get_findings(*manifests, **server):
    return sorted(f"{f.severity} {f.rule} {f.name}" for f in evaluate_manifests(*manifests, **server).findings)


def make_rule(*parts):
    return Rule(
        (RUNNER,),
        tuple(p for p in parts if isinstance(p, ResourceRule)),
        tuple(p for p in parts if isinstance(p, PathRule)),
    )


def edit_bootstrap_schema(name, annotations, generation=2):
    manifest = dump_manifest(bootstrap.get_schemas(34)[name])
    manifest["metadata"] |= {"annotations": annotations, "generation": generation}
    manifest["spec"]["matchingPrecedence"] += 1
    return manifest


@pytest.mark.parametrize("minor", [29, 34])
def test_bootstrap_objects_and_default_lanes_within_the_budget_have_no_finding(minor):
    incident = make_lane("fence", shares=5, meta={"labels": {"tenantlane.io/incident": "true"}})
    operator_levels = (
        make_level("tenantlane-operator", 4, 0, 1000),
        make_level("openshift-control-plane-operators", 10, 33, None),
    )
    assert get_findings(*(make_lane(f"team-{n}") for n in range(50)), incident, *operator_levels, minor=minor) == []


EXAMPLES = {
    "a narrow route to exempt": ([make_schema("s", "exempt", 1000, HEALTH)], ["warning exempt-route s"]),
    "a listed route": (
        [make_schema("s", "exempt"), make_policy(exempt={"allowed": [{"name": "s", "reason": "r"}]})],
        [],
    ),
    "provider routes with their default rules": (
        [make_schema(name, "exempt", 2, rule) for name, rule in PROVIDER_ROUTES.items()],
        [],
    ),
    "a provider's name on wider rules": (
        [
            make_schema(
                "openshift-apiserver-sar", "exempt", 2, make_account("openshift-apiserver", "openshift-apiserver-sa")
            )
        ],
        ["error exempt-route openshift-apiserver-sar"],
    ),
    "eks-exempt outside EKS": ([make_schema("eks-exempt", "exempt")], ["error exempt-route eks-exempt"]),
    "probes with widened rules": (
        [make_schema("probes", "exempt", 2, meta={"annotations": {bootstrap.AUTOUPDATE_ANNOTATION: "false"}})],
        ["error exempt-route probes"],
    ),
    "an edit that the server reverts": (
        [edit_bootstrap_schema("service-accounts", {bootstrap.AUTOUPDATE_ANNOTATION: "true"})],
        ["error autoupdate-annotation service-accounts"],
    ),
    "an edit that the server keeps": (
        [edit_bootstrap_schema("service-accounts", {bootstrap.AUTOUPDATE_ANNOTATION: "false"})],
        [],
    ),
    "an edit that removed the annotation": ([edit_bootstrap_schema("service-accounts", {})], []),
    "all accounts before kube-system's": (
        [make_schema("s", "workload-low", 850, make_group("system:serviceaccounts"))],
        ["error captures-system s"],
    ),
    "all accounts after kube-system's": (
        [make_schema("s", "global-default", 950, make_group("system:serviceaccounts"))],
        [],
    ),
    "one node by name": (
        [make_schema("s", "workload-low", 450, make_user("system:node:n1"))],
        ["error captures-system s"],
    ),
    "nodes into their own level": ([make_schema("s", "system", 450, make_group("system:nodes"))], []),
    "a listed system account": (
        [
            make_lane("a", {"serviceAccounts": [AUTOSCALER]}, precedence=850),
            make_policy(allowedSystemSubjects=[AUTOSCALER]),
        ],
        [],
    ),
    "a listed system account after the bootstrap schema": (
        [make_lane("a", {"serviceAccounts": [AUTOSCALER]}), make_policy(allowedSystemSubjects=[AUTOSCALER])],
        ["error lane-refused a"],
    ),
    "after service-accounts": ([make_schema("s", precedence=9500)], ["warning shadowed s"]),
    "covered by two together": (
        [
            make_schema("a", "workload-low", 10, make_rule(ResourceRule())),
            make_schema("b", "workload-low", 20, make_rule(PathRule())),
            make_schema("c"),
        ],
        ["warning shadowed c"],
    ),
    "behind a dangling schema": ([make_schema("a", "gone", 10), make_schema("b")], ["error dangling a"]),
    "a tie between levels": (
        [make_schema("a", "workload-high"), make_schema("b", "workload-low", 5000, make_account("batch"))],
        ["warning precedence-tie b"],
    ),
    "a tie within one level": ([make_schema("a"), make_schema("b", "workload-low", 5000, make_account("batch"))], []),
    "equal precedence with disjoint subjects": (
        [make_schema("a", "workload-high"), make_schema("b", "workload-low", 5000, make_account("x"))],
        [],
    ),
    "a tie that sorts before a bootstrap schema": (
        [make_schema("a", "workload-high", 9000)],
        ["warning precedence-tie a"],
    ),
    "a tie that sorts before a lane": (
        [make_schema("a", precedence=8500), make_lane("batch")],
        ["warning precedence-tie a"],
    ),
    "a cluster scope leak": (
        [make_schema("s", "workload-high", 5000, make_rule(NAMESPACED))],
        ["warning cluster-scope-leak s"],
    ),
    "a cluster scope leak that another rule covers": (
        [make_schema("s", "workload-high", 5000, make_rule(NAMESPACED, ResourceRule(namespaces=())))],
        [],
    ),
    "no leak where no real request lacks a namespace": (
        [make_schema("s", "workload-high", 5000, make_rule(ResourceRule(("create",), ("",), ("pods",), ALL, False)))],
        [],
    ),
    "list alone": ([make_schema("s", "workload-high", 5000, make_rule(LISTS))], ["warning list-without-watch s"]),
    "list, with watch in another schema of the level": (
        [make_schema("s", "workload-high", 5000, make_rule(LISTS)), make_schema("t", "workload-high", 5001)],
        [],
    ),
    "a lane for list, which takes watch too": ([make_lane("a", resourceRules=[{"verbs": ["list"]}])], []),
    "a user and a group at one precedence": (
        [make_lane("a", {"groups": ["g"]}), make_lane("b", {"users": ["u"]})],
        ["warning user-beside-group lane-b"],
    ),
    "a user before a group": (
        [make_lane("a", {"groups": ["g"]}), make_lane("b", {"users": ["u"]}, precedence=8498)],
        [],
    ),
    "a user and a group of one lane": ([make_lane("a", {"groups": ["g"], "users": ["u"]})], []),
    "a user and a group at one precedence, for other requests": (
        [
            make_lane("a", {"groups": ["g"]}, nonResourceRules=[{}]),
            make_lane("b", {"users": ["u"]}, resourceRules=[{}]),
        ],
        [],
    ),
    "a namespace that two lanes name": (
        [make_lane("a"), make_lane("b", {"namespaces": ["a", "b"]})],
        ["warning subject-taken b"],
    ),
    "the Lease level with no lane left": ([make_level("tenantlane-leases", 4)], []),
    "a fence in front of a lane, a schema and another fence": (
        [
            *(
                make_lane(name, {"namespaces": ["batch"]}, {"labels": {"tenantlane.io/incident": "true"}})
                for name in "fg"
            ),
            *(make_lane("batch"), make_schema("s", "workload-high")),
        ],
        [],
    ),
    "a provider's level": ([make_level("openshift-control-plane-operators", 10, 33, None)], []),
    "Leases alone": ([make_schema("s", "workload-high", 5000, make_rule(make_lease_rule("*")))], []),
    "a lower bound that rounds to zero": (
        [make_level("l", 1, 90), make_schema("s", "l", 5000, HEALTH)],
        ["warning zero-floor l"],
    ),
    "a lane without its lease schema": ([make_lane("a", protectLeases=False)], ["warning lease-starvation lane-a"]),
    "a lease schema into a level that rejects": (
        [
            make_level("l", 2, queuing=None),
            make_schema("s", "l"),
            make_schema("s.leases", "l", 4999, make_rule(make_lease_rule("*"))),
        ],
        ["warning lease-starvation s.leases"],
    ),
    "one share too many": ([make_level("l", 106), make_schema("s", "l")], ["warning dilution l"]),
    "an ignored rule": ([make_level("l", meta={"annotations": {"tenantlane.io/ignore-unused-level": "soon"}})], []),
    "an ignore with no reason": (
        [make_level("l", meta={"annotations": {"tenantlane.io/ignore-unused-level": ""}})],
        ["info unused-ignore l", "info unused-level l"],
    ),
    "an ignore on a lane, for its child": (
        [
            make_lane(
                "a", protectLeases=False, meta={"annotations": {"tenantlane.io/ignore-lease-starvation": "no Leases"}}
            )
        ],
        [],
    ),
    "an ignore of a route to exempt": (
        [make_schema("s", "exempt", meta={"annotations": {"tenantlane.io/ignore-exempt-route": "please"}})],
        ["error exempt-route s", "info unused-ignore s"],
    ),
    "the policy's severities": (
        [
            make_level("l"),
            make_schema("s", "gone"),
            make_policy(rules={"unused-level": "error", "dangling": "disabled"}),
        ],
        ["error unused-level l"],
    ),
}


@pytest.mark.parametrize(("manifests", "expected"), EXAMPLES.values(), ids=EXAMPLES)
def test_manifests_produce_exactly_the_expected_findings(manifests, expected):
    assert get_findings(*manifests) == expected


def test_eks_exempt_is_allowed_on_eks():
    assert evaluate_manifests(make_schema("eks-exempt", "exempt"), eks=True).exempt_routes == {
        "exempt": True,
        "probes": True,
        "eks-exempt": True,
    }


@pytest.mark.parametrize(
    ("rule", "expected_fix"),
    [
        (make_rule(ResourceRule(resources=("Pod",))), "lower-case plural"),
        (make_rule(ResourceRule(resources=("pod",))), "lower-case plural"),
        (make_rule(ResourceRule(resources=("deploy",))), "Write deployments"),
        (make_rule(ResourceRule(api_groups=("",), resources=("deployments",))), 'Add "apps"'),
        (make_rule(ResourceRule(ALL, ("",), ("nodes",), ("a",), False)), "clusterScope: true"),
        (make_rule(ResourceRule(resources=("pods/*",))), "only on its own"),
        (make_rule(ResourceRule(resources=("pods/exec",))), "Remove it"),
        (make_rule(ResourceRule(api_groups=("v1",))), 'Write ""'),
        (make_rule(ResourceRule(("list",), resources=("pods/status",))), "cannot be listed"),
        (make_rule(PathRule(("list",), ("/metrics",))), "HTTP method"),
        (make_rule(PathRule(ALL, ("/api/v1/pods",))), "resource rule"),
        (make_group("system:serviceaccount:batch"), "Group system:serviceaccounts:NAMESPACE"),
        (make_user("system:serviceaccounts:batch:runner"), "User system:serviceaccount:NAMESPACE:NAME"),
        (make_user("system:serviceaccount:batch:*"), "kind ServiceAccount"),
        (make_group("system:authenticatd"), "Group system:authenticated"),
        (make_user("system:nodes"), "Group system:nodes"),
    ],
)
def test_never_matches_suggests_the_correct_value(rule, expected_fix):
    [finding] = evaluate_manifests(make_schema("s", "workload-low", 5000, rule)).findings
    assert finding.rule == "never-matches"
    assert expected_fix in finding.fix


@pytest.mark.parametrize("name", ["system:bootstrappers", "system:cluster-admins", "system:node-proxier", "oidc:devs"])
def test_a_valid_group_is_not_reported_as_a_typo(name):
    assert get_findings(make_schema("s", "workload-low", 5000, make_group(name))) == []


def test_a_schema_with_no_rules_never_matches():
    manifest = make_schema("s")
    del manifest["spec"]["rules"]
    assert get_findings(manifest) == ["warning never-matches s"]


@pytest.mark.parametrize(
    "part", [ResourceRule(ALL, ("a.io",), ("job",)), ResourceRule(ALL, ("metrics.k8s.io",), ("pods",))]
)
def test_a_resource_of_another_api_group_is_not_reported_as_a_typo(part):
    assert get_findings(make_schema("s", "workload-low", 5000, make_rule(part))) == []


def test_dilution_recommends_reducing_workload_low_which_resolves_it():
    lanes = [make_policy(budget={"maxShares": 200}), make_lane("a", shares=150)]
    [finding] = evaluate_manifests(*lanes).findings
    reduction = reduce_workload_low(simulate_reconcile(make_snapshot(*lanes)))
    assert finding.fix.startswith(reduction.recommendation)
    assert get_findings(*lanes, reduction.manifest) == []


def widen_probes_schema(*parts):
    return make_schema(
        "probes",
        "exempt",
        2,
        Rule(bootstrap.ALL_USERS, parts),
        meta={"annotations": {bootstrap.AUTOUPDATE_ANNOTATION: "false"}},
    )


@pytest.mark.parametrize(
    ("manifests", "reason", "fragment"),
    [
        ([make_lane("a")], "Applied", ""),
        ([make_lane("a", resourceRules=[{"resources": ["pod"]}])], "NeverMatches", "Write pods"),
        ([make_lane("a", resourceRules=[{"resources": ["pod", "secrets"]}])], "Applied", ""),
        ([make_lane("a", resourceRules=[{"resources": ["pods/exec"]}])], "NeverMatches", "long-running"),
        ([make_lane("a", {"groups": ["oidc:*"]})], "NeverMatches", "only on its own"),
        ([make_lane("a"), widen_probes_schema(ResourceRule())], "Shadowed", "FlowSchema probes matches all"),
        ([make_lane("a"), widen_probes_schema(LISTS)], "Applied", "FlowSchema probes matches some requests first"),
        ([make_lane("a", nonResourceRules=[{"verbs": ["get"], "nonResourceURLs": ["/livez"]}])], "Shadowed", "probes"),
        (
            [make_lane("a"), make_lane("f", {"namespaces": ["a"]}, {"labels": {"tenantlane.io/incident": "true"}})],
            "Applied",
            "FlowSchema lane-f matches some requests first",
        ),
    ],
)
def test_a_lane_is_applied_only_where_the_server_routes_requests_to_it(manifests, reason, fragment):
    result = evaluate_manifests(*manifests).admission_results["a"]
    message = " ".join([result.cause, result.fix, *result.notes]).strip()
    assert (result.reason, fragment in message, bool(message)) == (reason, True, bool(fragment))


def test_a_missing_namespace_is_only_a_warning_and_requires_the_full_namespace_list():
    system = make_namespace("kube-system")
    system["metadata"]["uid"] = "1"
    typo = [make_lane("a", {"namespaces": ["orc-prod"]}), make_namespace("ocr-prod")]
    result = evaluate_manifests(system, *typo)
    assert [(f.rule, f.fix.partition("?")[0]) for f in result.findings] == [
        ("unknown-subject", "Did you mean ocr-prod")
    ]
    assert result.admission_results["a"].reason == "Applied"
    assert (
        get_findings(*typo)
        == get_findings(system, *typo, make_namespace("orc-prod"))
        == get_findings(system, *typo, live=False)
        == []
    )


def test_a_fix_does_not_fully_shadow_a_partly_shadowed_lane():
    both, later = (
        make_lane("m", {"namespaces": ["a", "batch"]}),
        make_schema("s", "workload-high", 8600, make_account("batch")),
    )
    evaluator = Evaluator()
    fixes = [
        [f.fix for f in evaluator.evaluate(simulate_reconcile(make_snapshot(both, later, *more))).findings]
        for more in ([], [make_schema("first", "workload-high", 5000, make_account("a"))])
    ]
    assert fixes == [
        ["Give it precedence 8498, or delete it."],
        ["Delete it, or take its subjects out of the earlier schemas."],
    ]


@pytest.mark.parametrize(("missing", "is_suggested"), [("lane-bach", True), ("lane-search", False), ("batch", False)])
def test_a_lanes_level_is_suggested_only_for_a_typo(missing, is_suggested):
    [finding] = evaluate_manifests(make_lane("batch"), make_schema("s", missing, 5000, make_account("tools"))).findings
    assert finding.fix.startswith("Did you mean lane-batch?") == is_suggested
