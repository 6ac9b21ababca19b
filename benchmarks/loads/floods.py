"""Floods from one tenant, and the latency of a bystander with no lane, from the flood's first request."""

import random
import re
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from benchmarks.common import Row, format_seconds, get_percentile
from benchmarks.loads.patterns import build_closed_loop, build_probe, format_counts, get_latency
from benchmarks.loads.runner import Load
from tenantlane.sandbox import load_test
from tests.support.extensions import get_delay_path
from tests.support.load_client import Request

SECONDS = 22
"""The server shares out its seats every 10 s, so stock APF shows its steady state only after two rounds."""
RAISED_SECONDS = 8
MIN_WAITING_RATIO = 0.85
HEALTHY_SECONDS, MAX_RECOVERY_SECONDS = 0.25, 2.0
RAISE_SECONDS, RAISING_WORKERS_PER_SERVER, RAISING_DELAY_SECONDS = 3.0, 40, 0.5
_RECOVERY_BUCKET_SECONDS = 0.25
_POLL_INTERVAL_SECONDS = 0.005
"""Short enough for the socket buffers to hold what the server writes meanwhile, so that no seat is held longer."""
_WATCH_LIST_QUERY = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"


class Flood(NamedTuple):
    label: str
    build_request: Callable[[int, int], Request]
    http2: bool = False
    worker_count: int = load_test.DEFAULT_CONNECTIONS
    connection_count: int | None = None
    """The default is one for each worker."""

    def build_generators(self, testbed, namespace, seconds, start_seconds=0.0):
        token, bystander_namespace = testbed.create_token(namespace, "flood"), f"beside-{namespace}"
        transports = testbed.create_transports(token, self.connection_count or self.worker_count, http2=self.http2)
        testbed.create_namespace(bystander_namespace)
        flood = build_closed_loop(
            transports, self.worker_count, self.build_request, seconds, start_seconds=start_seconds
        )
        return {
            "flood": flood._replace(poll_interval_seconds=_POLL_INTERVAL_SECONDS),
            "bystander": build_probe(testbed, testbed.create_token(bystander_namespace, "web"), seconds, start_seconds),
        }


def _build_watch_list(*_):
    return Request(f"{load_test.LIST_PATH}?{_WATCH_LIST_QUERY}", read_until=b"k8s.io/initial-events-end")


def _build_patch(index, iteration):
    path = f"/api/v1/namespaces/data/configmaps/data-{random.randrange(load_test.CONFIG_MAP_COUNT)}"
    return Request(path, "PATCH", {"data": {"iteration": f"{index}-{iteration}"}})


LIST_FLOOD = Flood("LIST flood", lambda *_: Request(load_test.CACHED_LIST_PATH))
WATCH_LIST_FLOOD = Flood("WatchList flood", _build_watch_list, http2=True)
WRITE_FLOOD = Flood("write flood", _build_patch)


def _format_run(run, stock=None):
    bystander = run.reports["bystander"]
    ratio = f": {_get_improvement(run, stock):.1f}x lower" if stock else ""
    steady_p99 = _get_steady_p99(run)
    steady_ratio = f": {_get_steady_p99(stock) / steady_p99:.1f}x" if stock else ""
    return (
        f"p99 {format_seconds(get_latency(bystander, 99))}{ratio} (second half "
        f"{format_seconds(steady_p99)}{steady_ratio}), median "
        f"{format_seconds(get_latency(bystander, 50))}; "
        f"flood {len(run.reports['flood'].completed) / run.seconds:.1f}/s, {format_counts(run, is_flood=True)}"
    )


def _get_steady_p99(run):
    return get_percentile(
        [probe.seconds for probe in run.reports["bystander"].requests if probe.start >= run.seconds / 2], 99
    )


def _get_improvement(run, stock):
    return get_latency(stock.reports["bystander"], 99) / get_latency(run.reports["bystander"], 99)


def define_load(flood, min_improvement):
    def run_load(testbed, create_tenant):
        seconds = testbed.scale_duration(SECONDS)
        return testbed.run_load(seconds, **flood.build_generators(testbed, create_tenant(), seconds))

    def build_row(run, stock):
        return Row(
            f"a bystander of a {flood.label}",
            _format_run(run, stock),
            _format_run(stock) if stock else "",
            f"{min_improvement}x",
            stock and _get_improvement(run, stock) >= min_improvement,
        )

    return Load(run_load, build_row)


def define_load_beside_waiting(flood, min_improvement, requests, baselines):
    """Both tenants start together. `baselines` names the loads of `flood` alone and of `requests` alone."""

    def run_load(testbed, create_tenant):
        seconds = testbed.scale_duration(SECONDS)
        waiting = requests.build_generator(testbed, create_tenant(), seconds)
        return testbed.run_load(seconds, waiting=waiting, **flood.build_generators(testbed, create_tenant(), seconds))

    def build_row(run, stock_flood, stock_waiting):
        throughput, ratio = requests.compare_throughput(run, stock_waiting)
        return Row(
            f"a bystander of a {flood.label}, beside {requests.worker_count} waiting requests of another tenant",
            f"{_format_run(run, stock_flood)}; waiting {throughput}",
            "each alone, as above" if stock_flood else "",
            f"{min_improvement}x, {MIN_WAITING_RATIO:.0%}",
            stock_flood and _get_improvement(run, stock_flood) >= min_improvement and ratio >= MIN_WAITING_RATIO,
        )

    return Load(run_load, build_row, baselines)


def _get_recovery_seconds(run):
    """From the flood's start to the end of the last bucket of probes whose median is not healthy."""
    probes, buckets = run.reports["bystander"].requests, {}
    flood_start = min(probe.start for probe in probes)
    for probe in probes:
        buckets.setdefault(int(round(probe.start - flood_start, 3) / _RECOVERY_BUCKET_SECONDS), []).append(
            probe.seconds
        )
    slow_indexes = [index for index, latencies in buckets.items() if median(latencies) >= HEALTHY_SECONDS]
    return (max(slow_indexes, default=-1) + 1) * _RECOVERY_BUCKET_SECONDS


def _format_recovery(run):
    seconds, worst = _get_recovery_seconds(run), format_seconds(get_latency(run.reports["bystander"], 100))
    is_recovered = seconds < run.seconds - _RECOVERY_BUCKET_SECONDS
    return (
        f"{f'healthy after {seconds:.2f} s' if is_recovered else 'not healthy before the flood ended'}, worst {worst}"
    )


def define_load_in_raised_level(flood, baseline):
    """Calls of a slow aggregated API raise the level, and the flood starts as they end. Times count from then."""

    def run_load(testbed, create_tenant):
        namespace, seconds = create_tenant(), testbed.scale_duration(RAISED_SECONDS)
        request = Request(get_delay_path(namespace, RAISING_DELAY_SECONDS))
        transports = testbed.create_transports(testbed.create_token(namespace, "runner"), len(testbed.servers))
        worker_count = RAISING_WORKERS_PER_SERVER * len(transports)
        raising = build_closed_loop(
            transports, worker_count, lambda *_: request, RAISE_SECONDS, spread_seconds=RAISING_DELAY_SECONDS
        )
        generators = flood.build_generators(testbed, namespace, seconds, RAISE_SECONDS)
        run = testbed.run_load(seconds, raising=raising, **generators)
        writes = [write._replace(offset_seconds=write.offset_seconds - RAISE_SECONDS) for write in run.limit_writes]
        return run._replace(limit_writes=writes)

    def build_row(run, stock):
        limits = [re.search(r"to (\d+) seats", w.message)[1] for w in run.limit_writes if w.offset_seconds < 0]
        start_limit = f"from {limits[-1]} seats" if limits else "the level was not raised"
        return Row(
            f"a bystander of a {flood.label} that starts in a raised level",
            f"{_format_recovery(run)}; {start_limit}, {format_counts(run, is_flood=True)}",
            _format_recovery(stock) if stock else "",
            f"{MAX_RECOVERY_SECONDS:g} s",
            bool(limits) and _get_recovery_seconds(run) <= MAX_RECOVERY_SECONDS,
        )

    return Load(run_load, build_row, (baseline,))
