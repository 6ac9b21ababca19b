"""Estimate API server latency from probes, and decide whether to fetch `dump_requests`."""

import math
from statistics import fmean, median
from typing import NamedTuple

from tenantlane.sampling.samples import SampleWindow

LATENCY_THRESHOLD_SECONDS = 0.05
"""Added latency at or above this threshold is noticeable to clients."""
LONG_REQUEST_SECONDS = 0.3
"""A request that has executed for this long is expensive or blocked."""
_MAX_ROUND_TRIP_SECONDS = 0.3
_HIGH_CONCURRENCY = 20
_RECENT_PROBE_COUNT = 3


class Baseline:
    """The lowest latency of the last one to two periods: longer than an overload, yet it follows a change of route."""

    PERIOD_SECONDS = 3600.0

    def __init__(self) -> None:
        self._period, self._previous, self._current = 0, math.inf, math.inf

    @property
    def seconds(self) -> float:
        return min(self._previous, self._current)

    def add_sample(self, seconds: float, now: float) -> None:
        if (period := int(now // self.PERIOD_SECONDS)) != self._period:
            self._period, self._previous, self._current = period, self._current, math.inf
        self._current = min(self._current, seconds)


class ProbeLatency(NamedTuple):
    """Latency in seconds above the network round trip, which is estimated by the baseline."""

    cpu: float
    """For a CPU-only request. A mean, since a CPU-starved server occasionally responds quickly."""
    storage: float | None
    """For a read from etcd. None if it was not measured."""

    @property
    def read(self) -> float:
        """For a small GET by any client."""
        return max(self.cpu, self.storage or 0.0)


def estimate_probe_latency(window: SampleWindow, probe_count: int = 8) -> ProbeLatency:
    round_trip = min(
        [_MAX_ROUND_TRIP_SECONDS, window.baseline_seconds, *(probe.latency_seconds for probe in window.probes)]
    )
    # Skip the first probe, which may include the TLS handshake.
    probes = (
        window.probes[-probe_count:] if len(window.probes) < _RECENT_PROBE_COUNT else window.probes[1:][-probe_count:]
    )
    storage = [max(0.0, p.storage_seconds - round_trip) for p in probes if p.storage_seconds is not None]
    return ProbeLatency(
        fmean([p.latency_seconds - round_trip for p in probes] or [0.0]), median(storage) if storage else None
    )


def has_long_requests(window: SampleWindow) -> bool:
    return any(row.execution_seconds >= LONG_REQUEST_SECONDS for dump in window.dumps[-1:] for row in dump.rows)


def should_fetch_dump(window: SampleWindow) -> bool:
    """Whether recent probes justify fetching `dump_requests`: high latency or concurrency, queuing, or rejections."""
    recent = window.probes[-_RECENT_PROBE_COUNT:]
    levels = [counts for probe in recent for counts in probe.levels.values()]
    return (
        max(estimate_probe_latency(window, 1).read, estimate_probe_latency(window, _RECENT_PROBE_COUNT).read)
        >= LATENCY_THRESHOLD_SECONDS
        or any(counts.waiting or counts.executing >= _HIGH_CONCURRENCY for counts in levels)
        or len({sum(counts.rejected for counts in probe.levels.values()) for probe in recent}) > 1
    )
