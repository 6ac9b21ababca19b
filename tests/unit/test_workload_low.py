from tenantlane.apf import bootstrap
from tenantlane.apf.seats import compute_seats_by_level
from tenantlane.guardrails.evaluator import Evaluator
from tenantlane.guardrails.overlay import simulate_apply
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.snapshot import parse_object
from tenantlane.lanes.workload_low import reduce_workload_low
from tests.support.manifests import make_lane, make_level, make_policy, make_snapshot


def reconcile_lanes(count, *manifests):
    return simulate_reconcile(
        make_snapshot(make_policy(budget={"maxShares": 1000}), *manifests, *(make_lane(f"t{n}") for n in range(count)))
    )


def test_the_reduction_restores_the_other_bootstrap_levels_seats_and_is_idempotent():
    before = reconcile_lanes(22)
    reduction = reduce_workload_low(before)
    after = simulate_apply(before, [parse_object("PriorityLevelConfiguration", reduction.manifest)])
    seats, original = compute_seats_by_level(after.levels, 600), compute_seats_by_level(bootstrap.LEVELS, 600)
    assert reduction.is_complete
    assert [name for name in original if seats[name] != original[name]] == ["workload-low"]
    assert Evaluator().evaluate(after).findings == []
    assert reduce_workload_low(after) is None


def test_workload_low_keeps_its_minimum_shares_and_needed_seats():
    assert reduce_workload_low(reconcile_lanes(100)).level.spec.shares == 20
    before = reconcile_lanes(22)
    partial = reduce_workload_low(before, needed_seats=180)
    assert not partial.is_complete
    assert (
        180 <= compute_seats_by_level(before.with_changes([partial.level]).levels, 600)["workload-low"].nominal <= 182
    )
    assert reduce_workload_low(before, needed_seats=230) is None


def test_there_is_no_reduction_without_lanes_or_if_the_level_was_raised():
    assert reduce_workload_low(reconcile_lanes(0)) is None
    assert reduce_workload_low(reconcile_lanes(22, make_level("workload-low", 150))) is None
