"""Split each logged request's duration into queue wait and execution time.

Some servers log the wait of a request that took over 500 ms. Every other wait is estimated: a request that arrived at a
saturated level waited until another finished. Execution time is bounded below by that of unqueued requests of the same
type, which limits the error if the level's actual limit was higher.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from typing import Any

from tenantlane.apf.borrowing import ADJUSTMENT_PERIOD_SECONDS, BorrowingController, SeatDemand
from tenantlane.apf.request import Request
from tenantlane.apf.seats import compute_seats_by_level
from tenantlane.capacity.audit.request_log import RequestLog
from tenantlane.capacity.audit.request_record import ESTIMATED_SECONDS, RequestRecord
from tenantlane.capacity.audit.routing import get_destinations
from tenantlane.capacity.audit.work_estimator import estimate_widths
from tenantlane.lanes.adaptive_levels import get_adaptive_bounds
from tenantlane.lanes.snapshot import Snapshot

_MIN_WAIT_SECONDS = 0.001


@dataclass(slots=True)
class _DurationStats:
    """Duration statistics of one request type, across all users."""

    min_seconds: float = math.inf
    unqueued_seconds: float = 0.0
    """The moving average duration of requests that cannot have queued, or 0 before the first one."""


@dataclass(slots=True)
class _LevelState:
    min_limit: float
    max_limit: float
    limit: float
    occupied: int = 0
    demand: int = 0
    peak_demand: int = 0
    waiting: list[tuple[float, int, RequestRecord]] = field(default_factory=list)
    """A heap ordered by each request's latest possible start time."""


class QueueTimeEstimator:
    """A single-use iterable of the log's request records, in order of start time."""

    def __init__(self, log: RequestLog, snapshot: Snapshot) -> None:
        self.log, self.destinations = log, get_destinations(log, snapshot)
        self.widths = estimate_widths(log, self.destinations, snapshot)
        self.untimed_count = self.timed_count = self.estimated_count = 0
        """Admitted requests without a duration, those with one, and those whose queue wait was estimated."""
        self._seats = compute_seats_by_level(snapshot.levels, snapshot.server.seats)
        self._adaptive_bounds = get_adaptive_bounds(snapshot)
        self._queuing = {name for name, level in snapshot.levels.items() if level.spec.queuing}
        self._servers = log.infer_servers()
        servers, names = set(self._servers.values()) | {0}, {destination.level for destination in self.destinations}
        self._borrowing = [BorrowingController(self._seats) for _ in servers]
        self._levels = [{name: self._create_level(name) for name in names if name} for _ in servers]
        by_type: dict[tuple[Request, bool], _DurationStats] = {}
        self._stats = [by_type.setdefault((a.request, a.has_selector), _DurationStats()) for a in log.activities]
        for stats, min_seconds in zip(self._stats, log.min_seconds, strict=True):
            stats.min_seconds = min(stats.min_seconds, min_seconds)
        self._last_seconds = [ESTIMATED_SECONDS if s.min_seconds == math.inf else s.min_seconds for s in self._stats]
        self._events: list[tuple[float, int, _LevelState, Any]] = []
        """Time, sequence number, level, and either the record that must start by then or the seats that are freed."""
        self._sequence = count()
        self._waiting: set[int] = set()

    def __iter__(self) -> Iterator[RequestRecord]:
        events, sequence, last_seconds, duration_stats = self._events, self._sequence, self._last_seconds, self._stats
        names, servers, levels = [level for _, level, _ in self.destinations], self._servers, self._levels
        start, overhead, next_adjustment, widths = (
            self.log.time_range[0],
            self.log.overhead_seconds,
            -math.inf,
            self.widths,
        )
        for arrival, _, _, source, seconds, wait, _, is_rejected, activity, repeat_key in self.log:
            while events and events[0][0] <= arrival:
                if self._waiting:
                    yield from self._process_event()
                elif type(freed := (event := heappop(events))[3]) is int:
                    event[2].occupied -= freed
                    event[2].demand -= freed
            if not (name := names[activity]) or 0 < arrival < start:
                continue  # it bypassed APF, or is the end of a watch that started before the log
            if arrival >= next_adjustment:
                yield from self._adjust_limits(arrival, next_adjustment)
                next_adjustment = arrival + ADJUSTMENT_PERIOD_SECONDS
            server = servers.get(source, 0)
            if is_rejected or seconds < 0:
                self.untimed_count += not is_rejected
                seconds = last_seconds[activity]
                yield RequestRecord(activity, server, repeat_key, arrival, arrival, seconds, False, is_rejected)
                continue
            self.timed_count += 1
            seconds -= overhead if seconds > 4 * overhead else seconds / 4
            record = RequestRecord(activity, server, repeat_key, arrival, arrival, seconds, True, False)
            level, width, stats = levels[server][name], widths[activity], duration_stats[activity]
            mean = stats.unqueued_seconds
            level.demand = demand = level.demand + width
            if demand > level.peak_demand:
                level.peak_demand = demand
            if wait > _MIN_WAIT_SECONDS:
                self._enqueue(record, level, min(wait, seconds))
            elif wait < 0 and demand > level.limit:
                # If the level borrows or adapts, `limit` is an underestimate, so the mean is the better bound.
                lower_bound = mean if level.limit < level.max_limit else mean and stats.min_seconds
                max_wait = max(0.0, min(seconds - lower_bound, self.log.activities[activity].max_wait_seconds))
                heappush(level.waiting, (arrival + max_wait, self._enqueue(record, level, max_wait), record))
            else:
                level.occupied += width
                heappush(events, (arrival + seconds, next(sequence), level, width))
                last_seconds[activity] = seconds
                if demand <= level.min_limit:
                    stats.unqueued_seconds += (seconds - mean) / 8 if mean else seconds
                yield record
        while events:
            yield from self._process_event()

    def _create_level(self, name: str) -> _LevelState:
        if name not in self._queuing:
            return _LevelState(math.inf, math.inf, math.inf)
        seats, bounds = self._seats[name], self._adaptive_bounds.get(name)
        return _LevelState(seats.lower, bounds.ceiling if bounds else seats.upper, self._borrowing[0].limits[name])

    def _adjust_limits(self, now: float, due: float) -> Iterator[RequestRecord]:
        """The log does not show when the server adjusted its limits, so an increase applies one period late."""
        periods = 1 + int(min(now - due, 86_400) // ADJUSTMENT_PERIOD_SECONDS)
        for borrowing, levels in zip(self._borrowing, self._levels, strict=True):
            previous = dict(borrowing.limits)
            borrowing.adjust_limits(
                {name: SeatDemand(level.peak_demand, level.peak_demand) for name, level in levels.items()}
            )
            if periods > 1:
                borrowing.adjust_limits({}, periods - 1)
            for name in levels.keys() & self._queuing:
                level = levels[name]
                level.limit, level.peak_demand = min(previous[name], borrowing.limits[name]), level.demand
                yield from self._dispatch(level, now)

    def _enqueue(self, record: RequestRecord, level: _LevelState, max_wait: float) -> int:
        event_id = next(self._sequence)
        self._waiting.add(event_id)
        heappush(self._events, (record.arrival_time + max_wait, event_id, level, record))
        return event_id

    def _process_event(self) -> Iterator[RequestRecord]:
        now, event_id, level, payload = heappop(self._events)
        if type(payload) is int:
            level.occupied -= payload
            level.demand -= payload
            yield from self._dispatch(level, now)
        elif event_id in self._waiting:
            yield self._start_request(payload, event_id, level, now)

    def _dispatch(self, level: _LevelState, now: float) -> Iterator[RequestRecord]:
        while level.waiting and level.occupied + self.widths[level.waiting[0][2].activity] <= level.limit:
            _, event_id, record = level.waiting[0]
            yield self._start_request(record, event_id, level, now)

    def _start_request(self, record: RequestRecord, event_id: int, level: _LevelState, now: float) -> RequestRecord:
        self._waiting.remove(event_id)
        if level.waiting and level.waiting[0][1] == event_id:
            heappop(level.waiting)
            self.estimated_count += now - record.arrival_time > _MIN_WAIT_SECONDS
        record.start_time, record.seconds = now, max(0.0, record.seconds - (now - record.arrival_time))
        self._last_seconds[record.activity], width = record.seconds, self.widths[record.activity]
        level.occupied += width
        heappush(self._events, (now + record.seconds, next(self._sequence), level, width))
        return record
