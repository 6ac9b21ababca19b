"""Seat usage in an audit log, by client, namespace, lane and level."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import NamedTuple

from tenantlane.analysis.routing_diff import get_destination_lane
from tenantlane.apf.identity import parse_user_name
from tenantlane.capacity.audit.loop_detection import AuditLoopDetector
from tenantlane.capacity.audit.queue_time_estimation import QueueTimeEstimator
from tenantlane.capacity.audit.request_log import Activity, RequestLog
from tenantlane.capacity.audit.request_record import RequestRecord
from tenantlane.capacity.wait_histogram import WaitHistogram
from tenantlane.lanes.snapshot import Snapshot

TIME_BUCKET_COUNT = 40
"""The number of equal intervals in a usage time series."""


class UsageKey(NamedTuple):
    """What an activity is charged to. `namespace` is the ServiceAccount's own; it and `lane` may be empty."""

    user: str
    level: str
    namespace: str
    lane: str

    @property
    def groups(self) -> list[tuple[str, ...]]:
        keys = ("client", self.user, self.level), ("level", self.level), ("namespace", self.namespace)
        return [key for key in (*keys, ("lane", self.lane)) if key[1]]


@dataclass(slots=True, eq=False)
class ActivityUsage:
    """The cost of one activity."""

    activity: Activity
    key: UsageKey
    width: int
    time_buckets: list[float]
    """Seat-seconds by time bucket. All entries with the same key share one list."""
    request_count: int = 0
    rejected_count: int = 0
    seconds: float = 0.0
    wait_histogram: WaitHistogram = field(default_factory=WaitHistogram)
    gauges: dict[int, list[list[int]]] = field(default_factory=dict)
    """By server, the current and peak seats of each of the key's groups."""

    @property
    def seat_seconds(self) -> float:
        return self.seconds * self.width


class Usage:
    def __init__(self, log: RequestLog, snapshot: Snapshot) -> None:
        self.log, self.snapshot = log, snapshot
        self.estimator, self.loops = QueueTimeEstimator(log, snapshot), AuditLoopDetector(log)
        self.by_activity: dict[int, ActivityUsage] = {}
        """By activity ID."""
        self.time_buckets: dict[UsageKey, list[float]] = defaultdict(lambda: [0.0] * TIME_BUCKET_COUNT)
        self.start, self.end = log.time_range
        self._gauges: dict[tuple[str, ...], dict[int, list[int]]] = defaultdict(dict)
        self._accumulate(self.loops.observe(self.estimator))

    @property
    def bucket_seconds(self) -> float:
        return max(self.end - self.start, 0.001) / TIME_BUCKET_COUNT

    @property
    def server_count(self) -> int:
        return len({server for entry in self.by_activity.values() for server in entry.gauges}) or 1

    def get_peak_seats(self, *group: str) -> int:
        """Return the peak concurrent seats on one server for `group`, which is one of `UsageKey.groups`."""
        return max((peak for _, peak in self._gauges.get(group, {}).values()), default=0)

    def _accumulate(self, records: Iterable[RequestRecord]) -> None:
        entries, start, bucket_seconds = self.by_activity, self.start, self.bucket_seconds
        running: list[tuple[float, int, list[list[int]], int]] = []
        index, bucket_end = 0, -math.inf
        for sequence, record in enumerate(records):
            entry = entries.get(record.activity) or self._create_entry(record.activity)
            entry.request_count += 1
            if not record.is_timed:
                entry.rejected_count += record.is_rejected
                continue
            now, seconds, width = record.start_time, record.seconds, entry.width
            entry.seconds += seconds
            if now > record.arrival_time:
                entry.wait_histogram.add(now - record.arrival_time)
            while running and running[0][0] <= now:
                _, _, gauges, freed_seats = heappop(running)
                for gauge in gauges:
                    gauge[0] -= freed_seats
            gauges = entry.gauges.get(record.server) or self._create_gauges(entry, record.server)
            for gauge in gauges:
                gauge[0] = occupied = gauge[0] + width
                if occupied > gauge[1]:
                    gauge[1] = occupied
            heappush(running, (now + seconds - 1e-6, sequence, gauges, width))
            if now + seconds < bucket_end:
                entry.time_buckets[index] += seconds * width
            else:
                first, last = (now - start) / bucket_seconds, (now + seconds - start) / bucket_seconds
                for bucket in range(max(0, int(first)), min(TIME_BUCKET_COUNT, math.ceil(last))):
                    entry.time_buckets[bucket] += (min(last, bucket + 1) - max(first, bucket)) * bucket_seconds * width
                index = max(0, min(TIME_BUCKET_COUNT - 1, int(first)))
                bucket_end = start + (index + 1) * bucket_seconds

    def _create_entry(self, activity_id: int) -> ActivityUsage:
        activity, (schema, level, _) = self.log.activities[activity_id], self.estimator.destinations[activity_id]
        assert schema and level
        user, matching_schema = activity.user.name, self.snapshot.schemas.get(schema)
        key = UsageKey(
            user,
            level,
            parse_user_name(user).namespace,
            (matching_schema and get_destination_lane(matching_schema)) or "",
        )
        entry = self.by_activity[activity_id] = ActivityUsage(
            activity, key, self.estimator.widths[activity_id], self.time_buckets[key]
        )
        return entry

    def _create_gauges(self, entry: ActivityUsage, server: int) -> list[list[int]]:
        gauges = entry.gauges[server] = [self._gauges[group].setdefault(server, [0, 0]) for group in entry.key.groups]
        return gauges
