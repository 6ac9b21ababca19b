import pytest

from tenantlane.apf.bootstrap import LEVELS
from tenantlane.apf.borrowing import BorrowingController, SeatDemand
from tenantlane.apf.objects import Queuing
from tenantlane.apf.seats import compute_seats_by_level
from tenantlane.capacity.prediction import predict_impact
from tenantlane.capacity.simulation.adaptive_limit import ADAPTIVE_LIMITS_NOTE, REACTION_SECONDS
from tenantlane.capacity.simulation.queue_set import deal_hand
from tenantlane.limiter.control_law import GROWTH, RETURN_SECONDS
from tests.support.audit import build_reconciled_snapshot, make_audit_event, make_steady_traffic, read_log
from tests.support.manifests import make_lane, make_level, make_policy, make_schema

THREE_SEAT_LANE = make_lane("a", shares=1, adaptive=False)
ADAPTIVE_LANE = make_lane("a", shares=1)


@pytest.fixture
def predict_change(tmp_path):
    """Predict the effect of `manifests` on a log recorded under the bootstrap configuration."""

    def run_prediction(events, *manifests):
        snapshots = build_reconciled_snapshot(), build_reconciled_snapshot(*manifests)
        return predict_impact(read_log(tmp_path, events, *snapshots), *snapshots)

    return run_prediction


def test_a_burst_is_queued_without_rejections(predict_change):
    prediction = predict_change([make_audit_event("a/x", 0, 1) for _ in range(9)], THREE_SEAT_LANE)
    assert prediction.before["workload-low"][:3] == (9, 0, 0)
    assert prediction.after["lane-a"][:3] == (9, 0, pytest.approx(2, rel=0.02))
    assert prediction.findings == []


def test_a_flow_overflows_once_its_hand_of_queues_is_full(predict_change):
    prediction = predict_change([make_audit_event("a/x", 0, 0.01) for _ in range(2050)], THREE_SEAT_LANE)
    assert prediction.after["lane-a"][:2] == (3 + 4 * 500, 47)


def test_a_new_rejection_is_a_finding_on_the_lane(predict_change):
    lane = make_lane("a", shares=1, queuing={"queueLengthLimit": 50})
    prediction = predict_change([make_audit_event("a/x", 0, 0.01) for _ in range(250)], lane)
    assert [(f.rule, f.kind, f.name) for f in prediction.findings] == [("new-rejections", "TenantLane", "a")]


@pytest.mark.parametrize(("query", "served"), [("", 24), ("?timeout=5s", 3), ("?timeout=10m", 24)])
def test_a_request_queues_for_a_quarter_of_its_timeout(predict_change, query, served):
    events = [make_audit_event("a/x", 0, 2, url=f"/api/v1/nodes/{n}{query}") for n in range(50)]
    assert predict_change(events, THREE_SEAT_LANE).after["lane-a"][:2] == (served, 50 - served)


def test_a_level_without_queues_rejects_immediately(predict_change):
    events = [make_audit_event("batch/runner", 0, 1) for _ in range(9)]
    assert predict_change(events, make_level("tight", 1, queuing=None), make_schema("tight", "tight")).after["tight"][
        :3
    ] == (
        3,
        6,
        0,
    )


def test_rejecting_a_loop_is_not_a_finding_and_a_bystander_gets_a_fair_share(predict_change):
    flood = make_steady_traffic("a/loop", 100, 0.2, "list")
    prediction = predict_change(
        [*flood, *make_steady_traffic("a/bystander", 2, 0.01, url="/api/v1/nodes/n?timeout=5s")], THREE_SEAT_LANE
    )
    assert prediction.after["lane-a"].rejected > 2000
    assert prediction.findings == []


def test_a_level_borrows_only_from_the_next_period_on(predict_change):
    def get_write_result(start):
        return predict_change(
            [make_audit_event("b/x", 0, 1), *make_steady_traffic("a/x", 16, 0.5, "patch", start)],
            make_lane("a", adaptive=False),
        ).after["lane-a.writes"]

    assert get_write_result(start=0).wait_p99 == 0
    assert 1 < get_write_result(start=61).wait_p99 < 10


def make_burst(request_count, start=61, seconds=2):
    """The first event starts the log, so that the burst is not in the replay's warm-up period."""
    return [make_audit_event("b/x", 0, 0.01), *(make_audit_event("a/x", start, seconds) for _ in range(request_count))]


@pytest.mark.parametrize("step_count", [1, 2, 3])
def test_an_adaptive_level_is_raised_one_step_per_reaction_time(predict_change, step_count):
    request_count = 3 * GROWTH**step_count
    prediction = predict_change(make_burst(request_count, seconds=5), ADAPTIVE_LANE)
    assert prediction.after["lane-a"][:3] == (request_count, 0, pytest.approx(step_count * REACTION_SECONDS, rel=0.03))
    assert ADAPTIVE_LIMITS_NOTE in prediction.notes


@pytest.mark.parametrize(
    "manifests", [[THREE_SEAT_LANE], [ADAPTIVE_LANE, make_policy(adaptive={"enabled": False})]], ids=["lane", "policy"]
)
def test_a_fixed_limit_is_not_raised(predict_change, manifests):
    prediction = predict_change(make_burst(50), *manifests)
    assert prediction.after["lane-a"][:2] == (24, 26)
    assert ADAPTIVE_LIMITS_NOTE not in prediction.notes


def test_a_raise_stops_at_max_seats(predict_change):
    policy = make_policy(adaptive={"maxSeats": 20})
    assert predict_change(make_burst(50, seconds=30), ADAPTIVE_LANE, policy).after["lane-a"][:2] == (20, 30)


def test_a_raised_limit_outlasts_borrowing_adjustments(predict_change):
    events = [*make_burst(0), *make_steady_traffic("a/x", 20, 2, start=61, duration=200)]
    assert predict_change(events, ADAPTIVE_LANE).after["lane-a"][:3] == (4000, 0, 0)


@pytest.mark.parametrize(("pause_seconds", "rejected"), [(RETURN_SECONDS / 2, 0), (RETURN_SECONDS + 2, 9)])
def test_a_raised_limit_returns_after_demand_ends(predict_change, pause_seconds, rejected):
    url = "/api/v1/nodes/{}?timeout=400ms"  # these may queue for less than the reaction time
    second_burst = [make_audit_event("a/x", 64 + pause_seconds, 1, url=url.format(n)) for n in range(12)]
    assert predict_change([*make_burst(12), *second_burst], ADAPTIVE_LANE).after["lane-a"].rejected == rejected


def test_an_adaptive_write_level_borrows_after_the_reaction_time(predict_change):
    events = [*make_burst(0), *make_steady_traffic("a/x", 16, 0.5, "patch", start=61)]
    assert 0 < predict_change(events, make_lane("a")).after["lane-a.writes"].wait_p99 <= REACTION_SECONDS


@pytest.mark.parametrize("start", [0, 61])
def test_a_level_that_queues_a_loop_is_held(predict_change, start):
    events = [*make_burst(0), *make_steady_traffic("a/loop", 100, 0.2, "list", start)]
    held = predict_change(events, ADAPTIVE_LANE).after["lane-a"]
    assert held == predict_change(events, THREE_SEAT_LANE).after["lane-a"]
    assert held.rejected > 2000


def test_a_small_loop_does_not_prevent_the_raise_for_a_burst(predict_change):
    events = [*make_burst(100), *make_steady_traffic("a/loop", 5, 0.2, "list", start=45)]
    assert predict_change(events, ADAPTIVE_LANE).after["lane-a"].rejected == 0


def test_seats_follow_demand_within_each_levels_limits():
    seats = compute_seats_by_level(LEVELS, 600)
    borrowing = BorrowingController(seats)
    borrowing.adjust_limits({"workload-low": SeatDemand(2000, 2000)})
    limits = borrowing.limits
    assert sum(limits.values()) == sum(level.nominal for level in seats.values())
    assert [name for name in seats if limits[name] != seats[name].lower] == ["workload-low"]


@pytest.mark.parametrize(("node", "queue"), [(47, 4), (54, 4), (27, 5), (44, 5), (41, 7), (46, 10)])
def test_a_flows_hand_contains_the_queue_that_a_real_server_chose(node, queue):
    assert queue in deal_hand("system-nodes", f"system:node:worker-{node}", LEVELS["system"].spec.queuing)


def test_a_hand_has_distinct_queues():
    assert all(sorted(deal_hand("schema", str(n), Queuing(6, 6, 1))) == [0, 1, 2, 3, 4, 5] for n in range(50))


def test_a_log_without_durations_gives_a_note_instead_of_a_prediction(predict_change):
    prediction = predict_change([make_audit_event("a/x", 0, 1, stageTimestamp=None)], THREE_SEAT_LANE)
    assert (prediction.after, prediction.traffic["moved"][0]["to"]) == (None, "lane-a")
    assert "nothing can be predicted" in prediction.notes[-1]
