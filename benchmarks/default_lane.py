"""The default lane, with no lane of any tenant: floods and legitimate loads, each beside stock APF.

`python -m benchmarks.default_lane --help` lists the loads and the options. At full duration, `list-150` writes
docs/default-lane.svg.
"""

from collections import defaultdict
from functools import partial

from benchmarks.common import format_row
from benchmarks.loads import default_lane_floods as floods
from benchmarks.loads import default_lane_reads as reads
from benchmarks.loads import flood_clients, slow_requests
from benchmarks.loads.protection import DefaultLane
from benchmarks.loads.runner import Options, compare_loads, parse_options
from benchmarks.loads.waiting_requests import WaitingRequests
from benchmarks.timeline import draw_timeline
from tests.support.manifests import ROOT

_MAIN_LOAD = "list-150"
_CHART_BUCKET_SECONDS = 0.5
_WAITING_READS = WaitingRequests(40, seconds=6)


def _define_connection_load(count, **options):
    build_flood = partial(flood_clients.build_connections, count=count)
    return floods.define_load(f"a LIST flood on {count} connections", build_flood, **options)


LOADS = {
    _MAIN_LOAD: _define_connection_load(150, measures_memory=True),
    "list-450": _define_connection_load(450),
    "list-600": _define_connection_load(600),
    "fixed-rate": floods.define_load(
        f"{flood_clients.REQUESTS_PER_SECOND} LISTs a second", flood_clients.build_fixed_rate
    ),
    "http2": floods.define_load(
        f"{flood_clients.HTTP2_WORKER_COUNT} HTTP/2 workers that honour Retry-After", flood_clients.build_http2_workers
    ),
    "script": floods.define_load("a person's script", flood_clients.build_script),
    "crash-loop": floods.define_load("crash-looping informers", flood_clients.build_crash_loop),
    "watchlist": floods.define_load("a WatchList flood", flood_clients.build_watch_lists, floods.WIDE_GOAL),
    "accounts-25": floods.define_load(
        "a LIST flood from 25 accounts", partial(flood_clients.build_connections, account_count=25), floods.WIDE_GOAL
    ),
    "replicas-300": floods.define_replica_load(),
    "lane-applied": floods.define_lane_load(
        "a LIST flood on 450 connections", partial(flood_clients.build_connections, count=450)
    ),
    "waiting-record": floods.define_load_beside_waiting(_WAITING_READS, "Record", _MAIN_LOAD),
    "waiting-contain": floods.define_load_beside_waiting(_WAITING_READS, "Contain", _MAIN_LOAD),
    "slow-reader": reads.define_slow_load("a slow reader of large LISTs", slow_requests.build_slow_reader),
    "slow-aggregated": reads.define_slow_load("GETs of a slow aggregated API", slow_requests.build_aggregated_callers),
    "slow-conversion": reads.define_slow_load(
        "GETs behind a slow conversion webhook", slow_requests.build_conversion_callers
    ),
    "extension-callback": reads.define_slow_load(
        "an extension server that calls back", slow_requests.build_extension_callers
    ),
    "reads-40": reads.define_waiting_load(_WAITING_READS),
    "reads-150": reads.define_waiting_load(_WAITING_READS._replace(worker_count=150)),
    "informers": reads.define_informer_load(1, 40),
    # Last, because it leaves the servers without their object statistics and stock APF without its warm-up.
    "server-restart": reads.define_informer_load(20, 2, follows_restart=True),
}


def _get_chart_points(run):
    """The slowest GET that completed in each bucket, by the time from the flood's start."""
    buckets = defaultdict(list)
    for request in (*run.reports["idle"].requests, *run.reports["gets"].requests):
        buckets[(request.end - floods.IDLE_SECONDS) // _CHART_BUCKET_SECONDS + 1].append(request.seconds)
    points = [(index * _CHART_BUCKET_SECONDS, max(latencies)) for index, latencies in sorted(buckets.items())]
    return [point for point in points if point[0] <= run.seconds]


def _write_chart(run, stock):
    lines = {"stock Kubernetes": _get_chart_points(stock), "with the default lane": _get_chart_points(run)}
    chart = draw_timeline("A bystander's latency while one client floods", lines, {"the flood starts": 0})
    (ROOT / "docs" / "default-lane.svg").write_text(chart)


def _compare_with_stock(options):
    """Yield each row with its name."""
    for name, (run, stock), row in compare_loads(LOADS, options, DefaultLane):
        yield name, row
        if name == _MAIN_LOAD:
            yield "memory", floods.build_memory_row(run, stock)
            if stock and (options.duration_scale, options.topology) == (1, "one"):
                _write_chart(run, stock)


def run_benchmark():
    return (row for _, row in _compare_with_stock(Options()))


if __name__ == "__main__":
    for name, row in _compare_with_stock(parse_options(LOADS)):
        print(format_row(name, row), flush=True)
