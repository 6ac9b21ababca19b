"""The operator evaluates incrementally and the CLI from scratch. Their results must be equal."""

import random

import pytest

from tenantlane.apf.objects import make_account
from tenantlane.apf.search import PointSearch
from tenantlane.guardrails.evaluator import Evaluator
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.snapshot import parse_object
from tests.support import large_fixtures
from tests.support.generators import generate_realistic_rule, generate_rule
from tests.support.manifests import make_lane, make_level, make_namespace, make_policy, make_schema, make_snapshot

EXTERNAL_SUBJECTS = {"users": ["alice"]}, {"groups": ["devs"]}


def generate_object(rng):
    name, levels = rng.choice("abcd"), ["l-a", "l-b", "l-c", "lane-a", "exempt", "workload-high"]
    meta = rng.choice([{}, {}, {"labels": {"tenantlane.io/lane": name}}])
    precedence = rng.choice([300, 850, 5000, 8500, 9000])
    subjects = rng.choice(
        [None, {"namespaces": ["a"]}, *EXTERNAL_SUBJECTS, {"namespaceSelector": {"matchLabels": {"team": "x"}}}]
    )
    rules = [rng.choice([generate_rule, generate_realistic_rule])(rng) for _ in range(rng.randint(1, 2))]
    return rng.choices(
        [
            make_schema(
                rng.choice([f"s-{name}", f"t-{name}", f"lane-{name}"]),
                rng.choice(levels),
                precedence,
                *rules,
                meta=meta,
            ),
            make_level(rng.choice(levels[:4]), rng.choice([0, 2, 60]), borrowing=rng.choice([0, None]), meta=meta),
            make_lane(name, subjects, precedence=rng.choice([850, 8500]), shares=rng.choice([2, 60])),
            make_namespace(name, team=rng.choice("xy")),
            make_policy(rules={"shadowed": rng.choice(["info", "disabled"])}),
        ],
        [10, 5, 4, 2, 0.3],
    )[0]


@pytest.mark.parametrize("seed", range(4))
def test_incremental_evaluation_equals_full_evaluation_after_any_change(seed):
    rng, snapshot, evaluator, rules = random.Random(seed), make_snapshot(), Evaluator(), set()
    for _ in range(150):
        manifest, action = generate_object(rng), rng.random()
        if action < 0.3:
            snapshot = snapshot.with_changes(drop=[parse_object(manifest["kind"], manifest)])
        elif action < 0.4:
            snapshot = simulate_reconcile(snapshot)
        else:
            snapshot = snapshot.with_changes([parse_object(manifest["kind"], manifest)])
        incremental, fresh = evaluator.evaluate(snapshot), Evaluator().evaluate(snapshot)
        assert set(incremental.findings) ^ set(fresh.findings) == set()
        assert incremental.admission_results == fresh.admission_results
        rules |= {found.rule for found in fresh.findings}
    assert len(rules) >= 9


def test_one_change_among_a_thousand_lanes_checks_only_related_schemas():
    snapshot = simulate_reconcile(
        make_snapshot(make_policy(budget={"maxShares": 5000}), *(make_lane(f"t{n}") for n in range(1000)))
    )
    evaluator = Evaluator()
    evaluator.evaluate(snapshot)
    snapshot = snapshot.with_changes(
        [parse_object("FlowSchema", make_schema("late", "workload-low", 8600, make_account("t7", "x")))]
    )
    assert [found.name for found in evaluator.evaluate(snapshot).findings if found.rule == "shadowed"] == ["late"]
    assert evaluator.checked_schema_count < 10


@pytest.mark.parametrize(
    ("make_objects", "size"),
    [
        (large_fixtures.make_shadowed_long_lists, 50),
        (large_fixtures.make_shadowed_lane, 16),
        (large_fixtures.make_lanes_sharing_a_group, 20),
        (large_fixtures.make_narrowed_lanes_sharing_a_group, 20),
        (large_fixtures.make_user_lanes_and_group_lane, 20),
        (large_fixtures.make_schemas_on_a_wide_group, 20),
        (large_fixtures.make_lane_of_namespaces, 200),
        (large_fixtures.make_schema_of_subjects, 200),
        (large_fixtures.make_schema_of_rules, 200),
        (large_fixtures.make_schema_of_urls, 200),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_solver_steps_grow_linearly_with_the_object_count(monkeypatch, make_objects, size):
    steps, step = [], PointSearch._find_point
    monkeypatch.setattr(PointSearch, "_find_point", lambda *arguments: steps.append(1) or step(*arguments))

    def count_steps(size):
        steps.clear()
        findings = Evaluator().evaluate(simulate_reconcile(make_snapshot(*make_objects(size)))).findings
        assert "too-intricate" not in {found.rule for found in findings}
        return len(steps)

    assert 0 < count_steps(4 * size) < 5 * count_steps(size)


def test_rules_that_exceed_the_search_limit_are_reported_and_the_rest_is_still_evaluated():
    evaluation = Evaluator().evaluate(
        simulate_reconcile(
            make_snapshot(
                *large_fixtures.make_random_cover(200),
                make_lane("a"),
                make_schema("d", "gone", 5000, make_account("b")),
            )
        )
    )
    found = [(found.rule, found.name) for found in evaluation.findings]
    assert found == [("dangling", "d"), ("exempt-route", "s"), ("too-intricate", "s")]
    assert evaluation.admission_results["a"].reason == "Applied"
