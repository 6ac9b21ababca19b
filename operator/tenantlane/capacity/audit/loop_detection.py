"""Detect loops: clients that repeat the same requests for longer than a restart would explain."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tenantlane.capacity.audit.request_log import RequestLog
from tenantlane.capacity.audit.request_record import RequestRecord

LOOP_PERIOD_SECONDS = 4.0
_MIN_PERIODS = 3
_MIN_REPEATS = 4
"""The minimum occurrences of one request within a period."""
_MIN_REQUESTS_PER_SECOND = 100
_MIN_READ_SEATS = 0.8
"""Repeated reads that occupy this many seats are a loop at any rate. Writes may only be slowed by a webhook."""
_MAX_SLOWDOWN_FACTOR = 10
"""A read slower than this multiple of its minimum duration is an effect of server overload, not its cause."""
_OVERLOAD_SEATS = 4
"""Loops with this many concurrent requests slow down all other requests."""


@dataclass
class LoopStatistics:
    period_count: int = 0
    request_count: int = 0


class AuditLoopDetector:
    def __init__(self, log: RequestLog) -> None:
        self.by_activity: dict[int, LoopStatistics] = defaultdict(LoopStatistics)
        """By activity ID."""
        self._seats: dict[int, float] = defaultdict(float)
        """By period, the mean concurrency of looping requests."""
        self._overloaded_periods: set[int] = set()
        self._log = log
        self._looping: set[tuple[int, int]] = set()
        self._streaks: dict[int, list[tuple[int, int, float]]] = {}

    def is_looping(self, activity: int, period: int) -> bool:
        """A loop starts and ends within a period, so the adjacent periods count too."""
        return activity in self.by_activity and any((activity, period + n) in self._looping for n in (0, -1, 1))

    def observe(self, records: Iterable[RequestRecord]) -> Iterator[RequestRecord]:
        """Yield `records` unchanged. `by_activity` is complete once the iterator is exhausted."""
        durations: dict[tuple[int, int], list[float]] = defaultdict(list)
        period, end = 0, -1.0
        for record in records:
            if record.start_time >= end:
                self._close_period(period, durations)
                durations.clear()
                period = int(record.start_time // LOOP_PERIOD_SECONDS)
                end = (period + 1) * LOOP_PERIOD_SECONDS
            if record.repeat_key:
                durations[record.activity, record.repeat_key].append(record.seconds)
            yield record
        self._close_period(period, durations)

    def remove_loop_slowdown(self, records: Iterable[RequestRecord]) -> Iterator[RequestRecord]:
        """Remove the latency that heavy loops added to other requests, since lanes would prevent it."""
        baseline: dict[int, float] = {}
        for record in records:
            activity, period = record.activity, int(record.arrival_time // LOOP_PERIOD_SECONDS)
            if period not in self._overloaded_periods:
                baseline[activity] = max(record.seconds, baseline.get(activity, 0.0) * 0.9)
            elif not self.is_looping(activity, period):
                record.seconds = min(record.seconds, baseline.get(activity) or 3 * self._log.min_seconds[activity])
            yield record

    def _close_period(self, period: int, durations: dict[tuple[int, int], list[float]]) -> None:
        repeats: dict[int, list[float]] = defaultdict(list)
        for (activity, _), seconds in durations.items():
            if len(seconds) >= _MIN_REPEATS:
                repeats[activity] += seconds
        previous, self._streaks = self._streaks, {}
        for activity, seconds in repeats.items():
            rate, seats = len(seconds) / LOOP_PERIOD_SECONDS, sum(seconds) / LOOP_PERIOD_SECONDS
            is_read = self._log.activities[activity].request.method == "GET"
            intrinsic_seats = min(seats, rate * _MAX_SLOWDOWN_FACTOR * self._log.min_seconds[activity])
            if rate >= _MIN_REQUESTS_PER_SECOND or (is_read and intrinsic_seats >= _MIN_READ_SEATS):
                streak = [past for past in previous.get(activity, ()) if past[0] > period - _MIN_PERIODS]
                self._streaks[activity] = streak = [*streak, (period, len(seconds), seats)]
                if len(streak) == _MIN_PERIODS:
                    self._record_streak(activity, streak)

    def _record_streak(self, activity: int, streak: list[tuple[int, int, float]]) -> None:
        for period, request_count, seats in streak:
            if (activity, period) not in self._looping:
                self._looping.add((activity, period))
                self.by_activity[activity].period_count += 1
                self.by_activity[activity].request_count += request_count
                self._seats[period] += seats
                if self._seats[period] >= _OVERLOAD_SEATS:
                    self._overloaded_periods.update((period - 1, period, period + 1))
