"""The parts of a reconcile that need no server: batching, the reported reason, the status and the backlog."""

import asyncio
from dataclasses import replace

import pytest

from tenantlane.client.transport import ApiError
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.controllers.lane.controller import LaneController
from tenantlane.controllers.lane.reconcile_result import (
    check_schemas_observed,
    describe_write_failure,
    get_batch_seconds,
)
from tenantlane.lanes.admission_result import AdmissionResult, Reason
from tenantlane.lanes.diff import compute_changes
from tenantlane.lanes.lane import parse_lane
from tenantlane.lanes.resolved_spec import DESIRED_STATE_VERSION
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.snapshot import DEFAULT_OPERATOR
from tenantlane.lanes.status import build_lane_status
from tests.support.clock import ManualClock
from tests.support.manifests import make_lane, make_snapshot

TEAM_SELECTOR = {"namespaceSelector": {"matchLabels": {"team": "x"}}}


def make_applied_lane(manifest, applied=None, **status):
    status |= {"applied": applied or manifest["spec"], "desiredStateVersion": DESIRED_STATE_VERSION}
    return parse_lane(manifest | {"status": status})


@pytest.mark.parametrize(("namespaces", "seconds"), [(5, 0.02), (5000, 20), (20_000, 30)])
def test_only_a_change_of_selection_is_batched_and_longer_in_a_larger_lane(namespaces, seconds):
    stored = make_applied_lane(make_lane("a", TEAM_SELECTOR), selectedNamespaces=[f"n{n}" for n in range(namespaces)])
    grown = replace(stored.applied, selected_namespaces=(*stored.applied.selected_namespaces, "new"))
    edited = replace(grown, spec=parse_lane(make_lane("a", TEAM_SELECTOR, shares=3)).desired.spec)
    assert [get_batch_seconds(stored, resolved_spec) for resolved_spec in (grown, edited, stored.applied)] == [
        seconds,
        0,
        0,
    ]


@pytest.mark.parametrize(("status", "reason"), [(403, "Refused"), (500, "Refused"), (504, "Pending"), (0, "Pending")])
def test_a_transient_error_is_pending_and_any_other_is_refused(status, reason):
    new = parse_lane(make_lane("a"))
    assert (
        describe_write_failure(compute_changes(new, new.desired, make_snapshot())[0], ApiError(status, "no")).reason
        == reason
    )


def test_a_lane_is_pending_until_the_server_has_observed_each_schema():
    snapshot = simulate_reconcile(make_snapshot(make_lane("a")))
    resolved_spec = snapshot.lanes["a"].applied
    for name in ("lane-a", "lane-a.writes", "lane-a.reviews", "lane-a.leases"):
        assert check_schemas_observed(resolved_spec, snapshot).reason == "Pending"
        snapshot = snapshot.with_changes([replace(snapshot.schemas[name], dangling=False)])
    assert check_schemas_observed(resolved_spec, snapshot) is None


@pytest.mark.parametrize("unknown_fields", [{}, {"fromALaterVersion": 1}])
def test_the_last_good_spec_is_written_back_exactly_as_it_was_stored(unknown_fields):
    applied = {"subjects": {"namespaces": ["a"]}, "shares": 2} | unknown_fields
    stored = make_applied_lane(make_lane("a", shares=400), applied)
    admission_result = AdmissionResult(Reason.OVER_BUDGET, stored.applied, "too many")
    status = build_lane_status(stored, admission_result, stored.applied, make_snapshot(), 251, "2027-01-01T00:00:00Z")
    assert (status["applied"], status["seats"], status["subjects"]) == (applied, 6, "a/*")


@pytest.mark.parametrize(("queue_length", "expected_seconds"), [(100, 0), (101, 1)])
def test_background_work_waits_only_for_a_large_backlog_and_at_most_a_second(queue_length, expected_seconds):
    class AdvancingClock(ManualClock):
        async def sleep(self, seconds):
            self.time += seconds

    clock = AdvancingClock()
    controller, started_at = LaneController(ClusterCache(DEFAULT_OPERATOR), None, None, clock), clock.now()
    for index in range(queue_length):
        controller.queue.add(f"lane{index}")
    asyncio.run(controller.wait_for_backlog())
    assert clock.now() - started_at == pytest.approx(expected_seconds, abs=0.05)
