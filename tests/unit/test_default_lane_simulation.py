"""The simulated default lane, and its effect on findings and suggestions."""

import random
from dataclasses import replace

import pytest

from tenantlane.analysis.plan import make_plan
from tenantlane.capacity.recommendations import compute_suggestion
from tenantlane.capacity.usage_report import build_usage_report
from tenantlane.guardrails.evaluator import Evaluator
from tenantlane.lanes.default_lane import BY_FLAG, BY_POLICY, build_default_lane
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.snapshot import parse_object
from tests.support.audit import build_reconciled_snapshot, compute_usage, make_steady_traffic
from tests.support.generators import generate_realistic_rule
from tests.support.manifests import CASES, load_case, make_lane, make_level, make_policy, make_schema, make_snapshot

ENABLED = make_policy(defaultLane={"enabled": True})
LEVEL = f"lane-{DEFAULT_LANE}"


def with_policy(snapshot, manifest):
    return simulate_reconcile(snapshot.with_changes([parse_object(manifest["kind"], manifest)]))


def get_findings(*manifests):
    findings = Evaluator().evaluate(build_reconciled_snapshot(*manifests), creation_order_known=False).findings
    return [(*found.key, found.severity, found.fix.replace(LEVEL, "workload-low")) for found in findings]


def test_the_policy_adds_and_removes_the_lane_and_its_children():
    enabled = build_reconciled_snapshot(ENABLED)
    assert (list(enabled.lanes), LEVEL in enabled.levels) == ([DEFAULT_LANE], True)
    assert with_policy(enabled, make_policy()) == make_snapshot(make_policy())


def test_a_lane_that_the_flag_enabled_stays_and_the_plan_says_so():
    before = build_reconciled_snapshot(ENABLED, build_default_lane(make_snapshot(), BY_FLAG))
    plan = make_plan(before, with_policy(before, make_policy()))
    assert (plan.routing_changes, ["--default-lane" in warning for warning in plan.warnings]) == ([], [True])


def test_a_stored_lane_keeps_its_limit_unless_the_cpu_count_is_known():
    stored = build_reconciled_snapshot(ENABLED, build_default_lane(make_snapshot(cpu_count=32), BY_POLICY))
    assert stored.levels[LEVEL].spec == build_reconciled_snapshot(ENABLED, cpu_count=32).levels[LEVEL].spec
    resized = simulate_reconcile(replace(stored, server=replace(stored.server, cpu_count=2)))
    assert resized.levels[LEVEL].spec.shares < stored.levels[LEVEL].spec.shares


@pytest.mark.parametrize("name", sorted(path.stem for path in CASES.glob("*.yaml")))
def test_a_case_has_the_same_findings_and_fixes_with_it(name):
    manifests = load_case(name)
    spec = next((manifest["spec"] for manifest in manifests if manifest["kind"] == "GuardrailPolicy"), {})
    enabled = make_policy(**spec, defaultLane={"enabled": True})
    assert get_findings(*manifests, enabled) == get_findings(*manifests, make_policy(**spec))


def test_schemas_around_its_precedences_have_the_same_findings_and_fixes_with_it():
    rng, rules = random.Random(0), set()
    for _ in range(60):
        schemas = [
            make_schema(
                name,
                rng.choice(["small", "small", "workload-low", "global-default", "missing"]),
                rng.choice([8999, 9000, 9000, 9001, 9900, 9900, 9901]),
                generate_realistic_rule(rng),
            )
            for name in rng.sample(["a", "b", "m", "z"], 2)
        ]
        expected = get_findings(make_level("small", 5), *schemas, make_policy())
        assert get_findings(make_level("small", 5), *schemas, ENABLED) == expected
        rules |= {rule for rule, *_ in expected}
    assert rules >= {"precedence-tie", "shadowed", "dangling"}


def test_it_does_not_count_towards_the_budget_or_dilution():
    lanes = [make_lane("a", shares=60), make_lane("b", shares=60)]
    assert get_findings(*lanes, ENABLED) == get_findings(*lanes, make_policy()) != []
    assert get_findings(make_level("large", 105), make_schema("s", "large"), ENABLED) == []


def test_an_edit_of_its_schema_to_exempt_is_reported():
    snapshot = build_reconciled_snapshot(ENABLED)
    schema = snapshot.schemas["service-account-lists.tenantlane"]
    edited = snapshot.with_changes([replace(schema, spec=schema.spec._replace(level="exempt"))])
    assert [found.rule for found in Evaluator().evaluate(edited).findings] == ["exempt-route"]


def test_its_clients_have_no_lane_and_are_offered_one_and_it_is_not_resized(tmp_path):
    events = [*make_steady_traffic("batch/x", 0.8, 2, "list"), *make_steady_traffic("cilium/agent", 0.5, 1, "list")]
    usage = compute_usage(tmp_path, events, ENABLED)
    suggestion = compute_suggestion(usage)
    report = build_usage_report(usage, suggestion)
    assert [row["subject"] for row in report["withoutLane"]] == ["batch/*"]
    assert {row["name"]: row["requests"] for row in report["lanes"]} == {DEFAULT_LANE: 24, "batch": 0}
    assert list(suggestion.shares) == ["batch"]
    assert not any("defaultLane.enabled" in note for note in report["notes"])


@pytest.mark.parametrize(
    ("subject", "verb", "seconds", "is_expected"),
    [
        ("batch/x", "list", 0.5, True),
        ("batch/x", "list", 0.002, False),
        ("batch/x", "get", 0.5, False),
        ("cilium/agent", "list", 0.5, False),
    ],
)
def test_it_is_suggested_for_costly_lists_without_a_lane(tmp_path, subject, verb, seconds, is_expected):
    notes = compute_suggestion(compute_usage(tmp_path, make_steady_traffic(subject, 0.8, seconds, verb))).notes
    assert any("defaultLane.enabled" in note for note in notes) == is_expected
