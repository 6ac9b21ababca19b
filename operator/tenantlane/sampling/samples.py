"""Samples of one API server over a time window. Timestamps are Unix seconds."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

PROCESS_START_METRIC = "process_start_time_seconds"
METRICS_PATH = "/metrics"
REQUEST_DUMP_PATH = "/debug/api_priority_and_fairness/dump_requests"
LEVEL_DUMP_PATH = "/debug/api_priority_and_fairness/dump_priority_levels"
STORAGE_PROBE_PATH = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"
"""A GET of a single object always reads from etcd, whether or not the object exists."""
WRITE_VERBS = frozenset({"create", "update", "patch", "delete"})


class InFlightRequest(NamedTuple):
    """One row of `dump_requests`."""

    level: str
    schema: str
    user: str
    verb: str
    path: str
    seats: int
    is_waiting: bool
    arrival_time: float = 0.0
    """On the server's clock. Distinguishes a request from a repetition of it."""
    wait_seconds: float = 0.0
    execution_seconds: float = 0.0


class Dump(NamedTuple):
    """The requests in flight at one instant, excluding the sampler's own."""

    timestamp: float
    rows: list[InFlightRequest]
    malformed_line_count: int = 0
    """Lines that are misaligned because a path or a user name contains a tab or a line break."""
    in_flight_by_level: dict[str, int] | None = None
    """By level, the larger of the server's own request counts immediately before and after the dump."""

    def merge_level_counts(self, levels: dict[str, "LevelCounts"]) -> Self:
        previous = self.in_flight_by_level or {}
        in_flight = previous | {name: max(counts.in_flight, previous.get(name, 0)) for name, counts in levels.items()}
        return self._replace(in_flight_by_level=in_flight or None)


class LevelCounts(NamedTuple):
    """One row of `dump_priority_levels`. The last four fields are monotonic counters."""

    waiting: int
    executing: int
    dispatched: int
    rejected: int
    timed_out: int
    cancelled: int

    @property
    def in_flight(self) -> int:
        return self.waiting + self.executing


class Probe(NamedTuple):
    """A CPU-only request: `dump_priority_levels`, or /version if RBAC forbids that."""

    timestamp: float
    latency_seconds: float
    levels: dict[str, LevelCounts]
    storage_seconds: float | None = None
    """The latency of an etcd read issued immediately afterwards."""


class Series(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


class MetricsScrape(NamedTuple):
    """One scrape of /metrics, filtered to the series that triage uses."""

    timestamp: float
    series: list[Series]

    @property
    def process_start_time(self) -> float:
        """Identifies the server process, across load-balanced servers and across restarts."""
        return next((series.value for series in self.series if series.name == PROCESS_START_METRIC), 0.0)


@dataclass(frozen=True)
class SampleWindow:
    """The samples of one address, in chronological order."""

    address: str
    scrapes: list[MetricsScrape] = field(default_factory=list)
    dumps: list[Dump] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    forbidden_urls: list[str] = field(default_factory=list)
    """The URLs that RBAC denied."""
    baseline_seconds: float = math.inf
    """The fastest probe since long before this window."""

    @property
    def timestamps(self) -> list[float]:
        """Sorted timestamps of the dumps and probes. Dumps in `tenantlane-samples/1` have none."""
        return sorted(
            [dump.timestamp for dump in self.dumps if dump.timestamp] + [probe.timestamp for probe in self.probes]
        )

    def slice_since(self, start: float) -> Self:
        return replace(
            self,
            scrapes=[scrape for scrape in self.scrapes if scrape.timestamp >= start],
            dumps=[dump for dump in self.dumps if dump.timestamp >= start],
            probes=[probe for probe in self.probes if probe.timestamp >= start],
        )
