"""Explains limits in the log and in Events. The steps of one adjustment become one Event."""

import logging
from collections.abc import Mapping

from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.limiter.control_law import RETURN_SECONDS, Reason
from tenantlane.limiter.measurement import WINDOW_SECONDS
from tenantlane.limiter.planner import LevelLimit, LimitChange, Planner
from tenantlane.runtime.event_recorder import EventRecorder

log = logging.getLogger(__name__)

_EVENT_REASONS = {Reason.QUEUEING: "LimitRaised", Reason.LATENCY: "LimitCut", Reason.IDLE: "LimitReturned"}


class LimitReporter:
    def __init__(self, recorder: EventRecorder) -> None:
        self.held_levels: set[str] = set()
        """Those that have queued at one limit for `RETURN_SECONDS`."""
        self._recorder = recorder
        self._unreported: dict[str, LimitChange] = {}
        self._reported_held: set[str] = set()

    def add_change(self, change: LimitChange) -> None:
        log.info("%s", _describe_change(change))
        first = self._unreported.get(change.level, change)
        self._unreported[change.level] = change._replace(old_seats=first.old_seats)

    def report_next(self, planner: Planner, limits: Mapping[str, LevelLimit], snapshot: Snapshot, now: float) -> bool:
        """Record at most one Event, and return whether one was recorded."""
        ages = {name: now - state.changed_at for name, state in planner.states.items()}
        self.held_levels = {n for n, load in planner.loads.items() if load.is_queueing and ages[n] > RETURN_SECONDS}
        self._reported_held &= ages.keys()
        if name := next((n for n in self._unreported if ages.get(n, RETURN_SECONDS) > WINDOW_SECONDS), None):
            change = self._unreported.pop(name)
            reason = change.state.reason or Reason.IDLE
            event = (
                "Warning" if reason is Reason.LATENCY else "Normal",
                _EVENT_REASONS[reason],
                _describe_change(change),
            )
        elif name := min(self.held_levels - self._reported_held, default=None):
            self._reported_held.add(name)
            seats, latency = limits[name].seats, planner.loads[name].latency
            cause = (
                "that is adaptive.maxSeats in the GuardrailPolicy"
                if seats >= limits[name].bounds.ceiling
                else f"the API server has no room for more (added latency: {latency * 1000:.0f} ms)"
            )
            event = "Warning", "LimitHeld", f"Requests queue in {name}, which stays at {seats} seats: {cause}."
        if not name or not (level := snapshot.levels.get(name)):
            return False
        owner = snapshot.lanes.get(get_owner_lane(level) or "", level)
        self._recorder.enqueue_event(self._recorder.get_reference(owner), *event, {})
        return True


def _describe_change(change: LimitChange) -> str:
    load, is_cut = change.load, change.state.reason is Reason.LATENCY
    latency = f"{(change.state.cut_latency if is_cut else load.recent_latency) * 1000:.0f} ms"
    cause = {
        Reason.QUEUEING: f"requests queued ({load.demand} in flight) at an added latency of {latency}",
        Reason.LATENCY: f"its {load.executing} executing requests added {latency} to the API server's latency",
    }.get(change.state.reason or Reason.IDLE, "its demand has fallen")
    return f"The limit of {change.level} moved from {change.old_seats} to {change.state.limit} seats: {cause}."
