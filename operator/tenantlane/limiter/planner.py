"""Applies the control law to every level, and picks the one limit to write next.

Each write changes the latency that every other level is judged by, so limits move one at a time.
"""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenantlane.lanes.adaptive_levels import Bounds
from tenantlane.limiter.control_law import RETURN_SECONDS, LevelState, Reason, update_level
from tenantlane.limiter.measurement import (
    WINDOW_SECONDS,
    History,
    LevelLoad,
    get_counts,
    get_samples_since,
    get_tail_latency,
    measure_level,
)

MAX_WRITES_PER_SECOND = 2
"""Every write makes each API server recompute all limits."""
MAX_DRAIN_SECONDS = 3.0
"""After a cut the latency stays high until the excess requests end. Those that only wait may take much longer."""


class LevelLimit(NamedTuple):
    bounds: Bounds
    seats: int
    """The limit that the cluster has now."""


class LimitChange(NamedTuple):
    level: str
    old_seats: int
    state: LevelState
    load: LevelLoad


class Planner:
    """Holds no clock and does no I/O: the caller passes the time, and reports what it writes."""

    def __init__(self) -> None:
        self.states: dict[str, LevelState] = {}
        self.loads: dict[str, LevelLoad] = {}
        self._write_times = deque([-math.inf] * MAX_WRITES_PER_SECOND, MAX_WRITES_PER_SECOND)
        self._settled_at = self._busy_at = -math.inf
        self._ambient_latency = 0.0
        """The latency while no level was busy, which therefore no level causes."""
        self._last_cut: LimitChange | None = None

    def can_write(self, now: float) -> bool:
        return now - self._write_times[0] > 1.0

    def record_write(self, now: float) -> None:
        self._write_times.append(now)

    def record_change(self, change: LimitChange, now: float) -> None:
        self.states[change.level], self._settled_at = replace(change.state, changed_at=now), now
        self._last_cut = (
            change._replace(state=self.states[change.level]) if change.state.reason is Reason.LATENCY else None
        )

    def plan_change(
        self, levels: Mapping[str, LevelLimit], histories: Sequence[History], target_latency: float, now: float
    ) -> LimitChange | None:
        histories = [history for history in histories if history and now - history[-1].time < RETURN_SECONDS]
        self._track_levels(levels, histories, now)
        cut, changes = self._last_cut, []
        if cut and now - cut.state.changed_at < MAX_DRAIN_SECONDS:
            is_draining = any(get_counts(history[-1], cut.level).executing > cut.state.limit for history in histories)
            self._settled_at = now if is_draining else self._settled_at
        for name, old in list(self.states.items()):
            bounds = levels[name].bounds
            if not (load := measure_level(histories, name, old.limit, old.changed_at, self._settled_at, now)):
                continue
            self.loads[name], new = load, update_level(old, bounds, load, target_latency, now)
            was_brief = new.reason is None and new.limit == bounds.resting and load.demand <= bounds.floor
            if new.limit != old.limit:
                changes.append(LimitChange(name, old.limit, new, load))
            elif was_brief or now - new.needed_at > RETURN_SECONDS:
                del self.states[name], self.loads[name]
            else:
                self.states[name] = new
        return min(changes, key=_get_priority, default=None) if self.can_write(now) else None

    def _track_levels(self, levels: Mapping[str, LevelLimit], histories: Sequence[History], now: float) -> None:
        """A level gets a state once it is busy, or is found away from its resting limit, as by a new leader."""
        self.states = {n: state for n, state in self.states.items() if n in levels and levels[n].seats == state.limit}
        self.loads = {name: load for name, load in self.loads.items() if name in self.states}
        latest = [history[-1] for history in histories]
        for name, (bounds, seats) in levels.items():
            counts = (sample.counts[name] for sample in latest if name in sample.counts)
            is_busy = any(count.waiting or count.executing > bounds.floor for count in counts)
            if name not in self.states and (is_busy or seats != bounds.resting):
                start = min((sample.time for sample in latest), default=now)
                self.states[name] = LevelState(seats, start, now, now, self._ambient_latency)
        if self.states:
            self._busy_at = now
        elif now - self._busy_at > WINDOW_SECONDS:
            windows = (get_samples_since(history, max(self._busy_at, now - RETURN_SECONDS)) for history in histories)
            self._ambient_latency = max(map(get_tail_latency, windows), default=0.0)


def _get_priority(change: LimitChange) -> tuple[int, float]:
    """Cuts come first, of the level whose requests are quickest. Then raises, of the one whose are slowest."""
    seconds = change.load.service_seconds
    return {Reason.LATENCY: (0, seconds), Reason.QUEUEING: (1, -seconds)}.get(
        change.state.reason or Reason.IDLE, (2, 0)
    )
