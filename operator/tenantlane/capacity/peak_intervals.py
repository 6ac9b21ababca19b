"""Each tenant's peak minutes, excluding its loops: the traffic that its lane is sized for."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tenantlane.capacity.audit.loop_detection import LOOP_PERIOD_SECONDS
from tenantlane.capacity.audit.queue_time_estimation import QueueTimeEstimator
from tenantlane.capacity.audit.request_record import RequestRecord
from tenantlane.capacity.usage import Usage

_INTERVAL_SECONDS, _SPACING_SECONDS = 60, 80
_LIST_CONCURRENCY = 4


class PeakInterval(NamedTuple):
    records: list[RequestRecord]
    total_seconds: float
    """The total execution time of its requests."""
    peak_seats: float
    """The same total for its peak second."""
    peak_requests: int


class PeakIntervals:
    """For each owner, the intervals that maximize each `PeakInterval` measure, on any server."""

    def __init__(self, usage: Usage, owners: Mapping[int, Hashable]) -> None:
        """`owners` maps an activity ID to its owner."""
        self._log = usage.log
        self._peaks: dict[Hashable, list[PeakInterval]] = {}
        current: dict[tuple[Hashable, int], list[RequestRecord]] = defaultdict(list)
        end = -math.inf
        for record in usage.loops.remove_loop_slowdown(QueueTimeEstimator(usage.log, usage.snapshot)):
            if record.start_time >= end:
                self._close_interval(current)
                end = record.start_time + _INTERVAL_SECONDS
            period = int(record.arrival_time // LOOP_PERIOD_SECONDS)
            if record.activity in owners and not usage.loops.is_looping(record.activity, period):
                current[owners[record.activity], record.server].append(record)
        self._close_interval(current)

    def get_peak_seats(self, owner: Hashable) -> float:
        return max((interval.peak_seats for interval in self._peaks.get(owner, ())), default=0.0)

    def merge_records(self, slowdown: float) -> list[RequestRecord]:
        """Overlay all owners' intervals on one server, with execution times multiplied by `slowdown`."""
        records = []
        for intervals in self._peaks.values():
            for index, interval in enumerate({id(interval): interval for interval in intervals}.values()):
                offset = index * _SPACING_SECONDS - min(record.arrival_time for record in interval.records)
                records += [
                    replace(r, server=0, arrival_time=r.arrival_time + offset, seconds=r.seconds * slowdown)
                    for r in interval.records
                ]
        return sorted(records, key=lambda record: record.arrival_time)

    def _close_interval(self, current: dict[tuple[Hashable, int], list[RequestRecord]]) -> None:
        activities = self._log.activities
        for (owner, _), records in current.items():
            self._normalize_list_durations([r for r in records if activities[r.activity].request.verb == "list"])
            work: dict[int, float] = defaultdict(float)
            for record in records:
                work[int(record.arrival_time)] += record.seconds
            requests = Counter(int(record.arrival_time) for record in records)
            interval = PeakInterval(records, sum(work.values()), max(work.values()), max(requests.values()))
            peaks = self._peaks.get(owner, [interval] * 3)
            self._peaks[owner] = [
                max(peaks[0], interval, key=lambda peak: peak.total_seconds),
                max(peaks[1], interval, key=lambda peak: peak.peak_seats),
                max(peaks[2], interval, key=lambda peak: peak.peak_requests),
            ]
        current.clear()

    def _normalize_list_durations(self, lists: list[RequestRecord]) -> None:
        """Concurrent LISTs share the server's CPU. A lane runs fewer at once, so each is proportionally faster."""
        starts, ends = sorted(r.start_time for r in lists), sorted(r.start_time + r.seconds for r in lists)
        for record in lists:
            midpoint = record.start_time + record.seconds / 2
            if (concurrency := bisect_right(starts, midpoint) - bisect_right(ends, midpoint)) > _LIST_CONCURRENCY:
                floor = min(record.seconds, 2 * self._log.min_seconds[record.activity])
                record.seconds = max(floor, record.seconds * _LIST_CONCURRENCY / concurrency)
