"""One malformed object must not crash the operator or a command."""

import random

from tenantlane.analysis.lane_import import import_schema
from tenantlane.analysis.plan import make_plan
from tenantlane.apf.objects import PathRule, ResourceRule, Rule, Subject
from tenantlane.errors import ToolError
from tenantlane.guardrails.overlay import simulate_apply
from tenantlane.guardrails.rules.manifest_validation import validate_manifest
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tests.support.generators import mutate_manifest
from tests.support.manifests import make_lane, make_level, make_schema, make_snapshot

EDGE_CASE_NAMES = [
    *("", " ", "*", "/", "a/", "/a", "a/b/c", "?", "%", "%2F", "#", "\n", "é", "Group x", "watch", "namespaces", "a"),
    *(
        "system:",
        "system:node:",
        "system:nodes:",
        "system:serviceaccount:",
        "system:serviceaccount::",
        "system:anonymous",
    ),
    *(
        "system:serviceaccounts:",
        "system:serviceaccounts:a",
        "system:serviceaccount:a:b:c",
        "system:serviceaccount:a:b",
    ),
]


def generate_malformed_manifests(rng):
    def choose_name():
        return (rng.choice(EDGE_CASE_NAMES),)

    for name in "abc":
        paths = PathRule(urls=(rng.choice(["/", "/%", "/a?b", "/api/v1/x", "/debug/pprof/*", "*"]),))
        rule = Rule(
            (Subject(rng.choice(["User", "Group"]), *choose_name()),),
            (ResourceRule(("*",), choose_name(), choose_name()),),
            (paths,),
        )
        yield make_schema(name, rng.choice(["l", "exempt", "gone"]), rng.choice([2, 8500]), rule)
    yield mutate_manifest(make_level("l", 2), rng)
    yield mutate_manifest(make_schema("d", "l"), rng)
    yield make_lane("x", {rng.choice(["users", "groups"]): list(choose_name())})


def test_any_object_that_the_server_accepts_can_be_evaluated_planned_and_imported():
    rng, base, rules, imported = random.Random(0), make_snapshot(), set(), 0
    for _ in range(300):
        objects = [validate_manifest(manifest, base.server, [])[0] for manifest in generate_malformed_manifests(rng)]
        after = simulate_reconcile(simulate_apply(base, filter(None, objects)))
        rules |= {finding.rule for finding in make_plan(base, after).added_findings}
        try:
            imported += import_schema("a", after).lane is not None
        except ToolError as error:
            assert "FlowSchema a" in str(error)
    assert len(rules) >= 7
    assert imported
