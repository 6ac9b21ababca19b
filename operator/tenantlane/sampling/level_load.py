"""Per-level load over a window, from the server's metrics where available and from its dumps otherwise."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

from tenantlane.sampling.samples import PROCESS_START_METRIC, LevelCounts, MetricsScrape, Probe, SampleWindow, Series

_PREFIX = "apiserver_flowcontrol_"
_REQUEST_METRIC = "apiserver_request_total"
_WEBHOOK_METRIC = "apiserver_admission_webhook_admission_duration_seconds_"
_ETCD_METRIC, _CPU_METRIC = "etcd_request_duration_seconds_", "process_cpu_seconds_total"
_DISPATCHED, _REJECTED = "dispatched_requests_total", "rejected_requests_total"
_WAIT_SUM, _WAIT_COUNT = "request_wait_duration_seconds_sum", "request_wait_duration_seconds_count"
_RUNNING, _QUEUED = "current_executing_seats", "current_inqueue_requests"
_NOMINAL, _LIMIT = "nominal_limit_seats", "current_limit_seats"
_COUNTER_METRICS = (
    *(_PREFIX + name for name in (_DISPATCHED, _REJECTED, _WAIT_SUM, _WAIT_COUNT)),
    *(f"{histogram}{part}" for histogram in (_WEBHOOK_METRIC, _ETCD_METRIC) for part in ("sum", "count")),
    *(_REQUEST_METRIC, _CPU_METRIC),
)
_ZERO_COUNTS = LevelCounts(0, 0, 0, 0, 0, 0)

SERIES_PATTERNS = (
    _PREFIX + f"(?:{'|'.join((_DISPATCHED, _REJECTED, _WAIT_SUM, _WAIT_COUNT, _RUNNING, _QUEUED, _NOMINAL, _LIMIT))})",
    _REQUEST_METRIC + '{code="429"',
    _WEBHOOK_METRIC + "(?:sum|count)",
    _ETCD_METRIC + '(?:sum|count).*operation="(?:get|update)"',
    _CPU_METRIC,
    PROCESS_START_METRIC,
)


@dataclass
class LevelLoad:
    """The load on one server. Rates are per second; seats and queue lengths are means over the scrapes."""

    name: str
    dispatched: float = 0.0
    rejected: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By reason."""
    rejected_by_schema: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    seats_by_schema: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    wait_sum_rate: float = 0.0
    wait_count_rate: float = 0.0
    executing_seats: float = 0.0
    queued: float = 0.0
    nominal: int | None = None
    limit: int | None = None

    @property
    def mean_wait_seconds(self) -> float:
        return self.wait_sum_rate / self.wait_count_rate if self.wait_count_rate else 0.0


class ServerLoad:
    def __init__(self, window: SampleWindow) -> None:
        self.levels: dict[str, LevelLoad] = {}
        self.throttled: dict[str, float] = defaultdict(float)
        """429s per second from any cause, by resource."""
        self.cores = 0.0
        self._rate_series: list[Series] = []
        self._last_series = window.scrapes[-1].series if window.scrapes else []
        self.has_metric_rates = False
        by_process: dict[float, list[MetricsScrape]] = defaultdict(list)
        for scrape in window.scrapes:
            by_process[scrape.process_start_time].append(scrape)
            for series in scrape.series:
                self._add_gauge(series, len(window.scrapes))
        for scrapes in by_process.values():
            for series in self._compute_rates(scrapes[0], scrapes[-1]):
                self._add_rate(series)
        probes = [probe for probe in window.probes if probe.levels]
        self.has_multiple_servers = len(by_process) > 1 or not all(_is_monotonic(*pair) for pair in pairwise(probes))
        """A counter decreased: the server restarted, or the address is load-balanced across servers."""
        has_counts = len(probes) > 1 and not self.has_multiple_servers
        if has_counts:
            self._add_counts(probes)
        self.has_rates = has_counts or self.has_metric_rates

    @property
    def webhook_seconds(self) -> dict[str, float]:
        """The mean call duration by webhook: between the scrapes, or since process start if no call ended in them."""
        since_start = _get_mean_seconds(self._last_series, _WEBHOOK_METRIC, "name")
        return since_start | _get_mean_seconds(self._rate_series, _WEBHOOK_METRIC, "name")

    @property
    def etcd_seconds(self) -> float:
        """The mean duration of an etcd read or update, whichever is longer."""
        return max(_get_mean_seconds(self._rate_series, _ETCD_METRIC, "operation").values(), default=0.0)

    def get_level(self, name: str) -> LevelLoad:
        return self.levels.setdefault(name, LevelLoad(name))

    def _compute_rates(self, first: MetricsScrape, last: MetricsScrape) -> Iterator[Series]:
        before, after = _get_counters(first), _get_counters(last)
        # A decreasing counter indicates two servers with the same process start time.
        if last.timestamp > first.timestamp and all(after[key] >= value for key, value in before.items()):
            self.has_metric_rates = True
            for (name, labels), delta in (after - before).items():
                yield Series(name, dict(labels), delta / (last.timestamp - first.timestamp))

    def _add_counts(self, probes: list[Probe]) -> None:
        """Level dumps cover the whole window, and still arrive when /metrics times out."""
        seconds = max(probes[-1].timestamp - probes[0].timestamp, 0.001)
        for name, last in probes[-1].levels.items():
            level, counts = self.get_level(name), [probe.levels.get(name, _ZERO_COUNTS) for probe in probes]
            delta = LevelCounts(*(after - before for before, after in zip(counts[0], last, strict=True)))
            level.dispatched = delta.dispatched / seconds
            level.queued = fmean(count.waiting for count in counts)
            level.executing_seats = level.executing_seats or fmean(count.executing for count in counts)
            if not level.rejected:
                timed_out = delta.timed_out + delta.cancelled
                overflow_reason = "queue-full" if level.queued else "concurrency-limit"
                reasons = {"time-out": timed_out, overflow_reason: delta.rejected - timed_out}
                level.rejected |= {reason: total / seconds for reason, total in reasons.items() if total > 0}

    def _add_gauge(self, series: Series, scrape_count: int) -> None:
        name, labels, value = series.name.removeprefix(_PREFIX), series.labels, series.value
        if name not in (_RUNNING, _QUEUED, _NOMINAL, _LIMIT):
            return
        level = self.get_level(labels.get("priority_level", ""))
        if name == _NOMINAL:
            level.nominal = int(value)
        elif name == _LIMIT:
            level.limit = int(value)
        elif name == _QUEUED:
            level.queued += value / scrape_count
        elif value:
            level.executing_seats += value / scrape_count
            level.seats_by_schema[labels.get("flow_schema", "")] += value / scrape_count

    def _add_rate(self, series: Series) -> None:
        name, labels, rate = series.name.removeprefix(_PREFIX), series.labels, series.value
        if name == _REQUEST_METRIC:
            self.throttled[f"{labels.get('resource', '')}/{labels.get('subresource', '')}".strip("/")] += rate
            return
        if name == _CPU_METRIC:
            self.cores += rate
        if not series.name.startswith(_PREFIX):
            self._rate_series.append(series)
            return
        level = self.get_level(labels.get("priority_level", ""))
        if name == _DISPATCHED:
            level.dispatched += rate
        elif name == _REJECTED:
            level.rejected[labels.get("reason", "")] += rate
            level.rejected_by_schema[labels.get("flow_schema", "")] += rate
        elif name == _WAIT_SUM:
            level.wait_sum_rate += rate
        else:
            level.wait_count_rate += rate


def _get_mean_seconds(series: list[Series], histogram: str, label: str) -> dict[str, float]:
    """Return the histogram's mean for each value of `label`."""
    totals: dict[tuple[str, str], float] = defaultdict(float)
    for name, labels, value in series:
        totals[name, labels.get(label, "")] += value
    counts = {key: total for (name, key), total in totals.items() if name == f"{histogram}count" and total}
    return {key: totals[f"{histogram}sum", key] / count for key, count in counts.items()}


def _is_monotonic(before: Probe, after: Probe) -> bool:
    return all(after.levels[n].dispatched >= old.dispatched for n, old in before.levels.items() if n in after.levels)


def _get_counters(scrape: MetricsScrape) -> Counter[tuple[str, tuple[tuple[str, str], ...]]]:
    values = {(s.name, tuple(sorted(s.labels.items()))): s.value for s in scrape.series if s.name in _COUNTER_METRICS}
    return Counter(values)
