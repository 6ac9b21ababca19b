"""Reduces the probes of all API servers to the few numbers that the control law reads."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, takewhile
from statistics import median
from typing import NamedTuple

from tenantlane.sampling.samples import LevelCounts

WINDOW_SECONDS = 2.0
"""Long enough for 20 probes, and short enough that one probe of 400 ms decides the tail latency."""
MIN_SAMPLE_COUNT = 3
"""A saturated server answers one or two probes in a row at once, but rarely three."""
TAIL_FRACTION = 0.2
"""The tail latency is the one that is exceeded for this fraction of the time."""
_ACCURATE_TURNOVER_COUNT = 4
"""Requests that start together also end together, so the count of completions may be off by one turnover."""
_NO_REQUESTS = LevelCounts(0, 0, 0, 0, 0, 0)


class Sample(NamedTuple):
    """One probe of one API server."""

    time: float
    added_latency: float
    """Seconds above the server's baseline, for CPU or for etcd, whichever is higher."""
    counts: Mapping[str, LevelCounts]


History = Sequence[Sample]
"""One server's samples, the oldest first."""


class LevelLoad(NamedTuple):
    """One level since a point in time, on the server where its demand is highest."""

    latency: float
    """The slowest server's tail latency over the last `WINDOW_SECONDS`."""
    recent_latency: float
    """The same over the last third of the period, so the longer a server was busy, the longer it counts."""
    sustained_latency: float
    """The median of its last few probes, which one stall does not raise."""
    last_latency: float
    is_queueing: bool
    executing: int
    demand: int
    """The most requests that executed or waited at once."""
    service_seconds: float
    """The mean time in a seat, by Little's law."""
    has_turned_over: bool
    """Whether every seat has completed two requests. Until then `service_seconds` is rough, or a lower bound."""


def get_samples_since(history: History, start: float, min_count: int = 0) -> list[Sample]:
    recent_count = sum(1 for _ in takewhile(lambda sample: sample.time >= start, reversed(history)))
    return list(history[max(0, len(history) - max(recent_count, min_count)) :])


def get_tail_latency(samples: Sequence[Sample]) -> float:
    """Each sample is weighted by the time since the one before, because a slow server completes fewer probes."""
    weighted = sorted(((after.added_latency, after.time - before.time) for before, after in pairwise(samples)))
    remaining = TAIL_FRACTION * sum(weight for _, weight in weighted)
    while weighted:
        latency, weight = weighted.pop()
        if (remaining := remaining - weight) < 0:
            return latency
    return 0.0


def measure_level(
    histories: Sequence[History], name: str, limit: int, changed_at: float, settled_at: float, now: float
) -> LevelLoad | None:
    """Measure since the level's last change and since the server settled. None until there are enough samples."""
    start = max(changed_at, settled_at)
    histories = [h for h in histories if len(h) >= MIN_SAMPLE_COUNT and h[-MIN_SAMPLE_COUNT].time >= start]
    if not (periods := [get_samples_since(h, max(start, now - WINDOW_SECONDS), MIN_SAMPLE_COUNT) for h in histories]):
        return None
    recent_start = now - min(WINDOW_SECONDS, (now - start) / 3)
    recent = [get_samples_since(period, recent_start, MIN_SAMPLE_COUNT) for period in periods]
    index = max(range(len(periods)), key=lambda i: sum(get_counts(s, name).in_flight for s in recent[i]))
    counts = [get_counts(sample, name) for sample in recent[index]]
    service_seconds, has_turned_over = _estimate_service_time(
        [(s.time, get_counts(s, name)) for s in get_samples_since(histories[index], changed_at)], limit
    )
    return LevelLoad(
        latency=max(map(get_tail_latency, periods)),
        recent_latency=max(map(_get_recent_latency, recent)),
        sustained_latency=max(median(s.added_latency for s in period[-MIN_SAMPLE_COUNT:]) for period in periods),
        last_latency=max(period[-1].added_latency for period in periods),
        is_queueing=sum(bool(count.waiting) for count in counts) > len(counts) * 2 * TAIL_FRACTION,
        executing=max(count.executing for count in counts),
        demand=max(count.in_flight for count in counts),
        service_seconds=service_seconds,
        has_turned_over=has_turned_over,
    )


def _get_recent_latency(samples: Sequence[Sample]) -> float:
    """Of only a few samples every one counts, and of many the last two show a sudden rise."""
    latencies = [sample.added_latency for sample in samples]
    return max(get_tail_latency(samples), min(latencies[-2:])) if len(samples) * TAIL_FRACTION > 1 else max(latencies)


def get_counts(sample: Sample, name: str) -> LevelCounts:
    return sample.counts.get(name, _NO_REQUESTS)


def _estimate_service_time(samples: Sequence[tuple[float, LevelCounts]], limit: int) -> tuple[float, bool]:
    """Look back for `WINDOW_SECONDS` and several turnovers of every seat, but not into the drain after a cut."""
    (end, last), seat_seconds, completed = samples[-1], 0.0, 0
    for (after, _), (before, counts) in pairwise(reversed(samples)):
        if counts.executing > max(limit, last.executing):
            break
        seat_seconds += counts.executing * (after - before)
        completed = (last.dispatched - last.executing) - (counts.dispatched - counts.executing)
        if completed > _ACCURATE_TURNOVER_COUNT * last.executing and end - before >= WINDOW_SECONDS:
            break
    return seat_seconds / max(completed, last.executing, 1), completed > 2 * last.executing
