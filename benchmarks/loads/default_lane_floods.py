"""Floods from a client with no lane, beside a bystander with none, counted from the flood's first request."""

import asyncio
from collections import defaultdict
from statistics import median
from typing import NamedTuple

from benchmarks.common import Row, format_seconds
from benchmarks.loads import flood_clients
from benchmarks.loads.bystander import (
    build_bystander,
    count_bystander_failures,
    format_bystander,
    get_improvement,
    get_p99,
)
from benchmarks.loads.floods import HEALTHY_SECONDS
from benchmarks.loads.patterns import build_probe, format_counts
from benchmarks.loads.protection import delete_lanes
from benchmarks.loads.rollouts import build_duration_row
from benchmarks.loads.runner import Load
from benchmarks.loads.server_memory import read_peak_memory, reset_peak_memory
from tenantlane.apf.meta import find_condition
from tenantlane.cluster.resources import LANES
from tests.support.autopilot import list_incidents
from tests.support.load_client import Interval, Request
from tests.support.load_generator import LoadGenerator
from tests.support.manifests import make_lane, make_policy

SECONDS, CONTAINED_SECONDS, LANE_FLOOD_SECONDS = 12, 15, 6
IDLE_SECONDS = 2
"""Probed before a flood on new servers, for the chart."""
MIN_THROUGHPUT_RATIO, MAX_MEMORY_RATIO, MAX_REPLICA_SLOWDOWN = 0.85, 0.5, 1.25
MAX_SHARED_GET_SECONDS, MAX_RECOVERY_SECONDS, MAX_READY_SECONDS = 0.5, 10, 2
_LANE_POLL_SECONDS = 0.05


class Goal(NamedTuple):
    """The minimum improvements of the bystander's p99 over stock. No request of the bystander may fail."""

    get_ratio: float
    list_ratio: float = 0.0
    sufficient_get_seconds: float = 0.0
    """A p99 under this needs no `get_ratio`."""

    def __str__(self):
        sufficient = f" or {format_seconds(self.sufficient_get_seconds)}" if self.sufficient_get_seconds else ""
        lists = f", LIST {self.list_ratio:g}x" if self.list_ratio else ""
        return f"GET {self.get_ratio:g}x{sufficient}{lists}, no Lease fails"

    def is_met(self, run, stock):
        is_get_fast = get_p99(run, "gets") < self.sufficient_get_seconds
        return (
            (is_get_fast or get_improvement(run, stock, "gets") >= self.get_ratio)
            and get_improvement(run, stock, "lists") >= self.list_ratio
            and not count_bystander_failures(run)
        )


LIST_GOAL, WIDE_GOAL = Goal(50, 20, 0.15), Goal(15)


def get_throughput(run):
    return len(run.reports["flood"].completed) / run.seconds


def _format_flood(run, stock=None):
    ratio = f" ({_compare_throughput(run, stock):.0%})" if stock else ""
    return f"{format_bystander(run, stock)}; flood {get_throughput(run):.1f}/s{ratio}, {format_counts(run)}"


def _compare_throughput(run, stock):
    """Infinite if stock completed no request."""
    return get_throughput(run) / get_throughput(stock) if get_throughput(stock) else float("inf")


def define_load(label, build_flood, goal=LIST_GOAL, *, measures_memory=False):
    def run_load(testbed, create_tenant):
        seconds, start = testbed.scale_duration(SECONDS), IDLE_SECONDS if measures_memory else 0.0
        namespace = create_tenant()
        generators = build_bystander(testbed, namespace, seconds, start)
        generators["flood"] = build_flood(testbed, create_tenant(), seconds, start)
        if not measures_memory:
            return testbed.run_load(seconds, **generators)
        generators["idle"] = build_probe(testbed, testbed.create_token(namespace, "web"), start)
        idle_bytes = reset_peak_memory(testbed)
        run = testbed.run_load(seconds, **generators)
        return run._replace(details={"memory_rise_bytes": read_peak_memory(testbed) - idle_bytes})

    def build_row(run, stock):
        return Row(
            f"a bystander of {label}",
            _format_flood(run, stock),
            _format_flood(stock) if stock else "",
            f"{goal}, flood {MIN_THROUGHPUT_RATIO:.0%}",
            stock and goal.is_met(run, stock) and _compare_throughput(run, stock) >= MIN_THROUGHPUT_RATIO,
        )

    return Load(run_load, build_row, needs_new_servers=measures_memory)


def build_memory_row(run, stock):
    rise, stock_rise = (entry and entry.details["memory_rise_bytes"] / 1e6 for entry in (run, stock))
    return Row(
        "the rise of the API server's peak memory in that flood",
        f"{rise:,.0f} MB" + (f": {rise / stock_rise:.0%}" if stock else ""),
        f"{stock_rise:,.0f} MB" if stock else "",
        f"{MAX_MEMORY_RATIO:.0%}",
        stock and rise <= MAX_MEMORY_RATIO * stock_rise,
    )


def define_replica_load():
    def run_load(testbed, create_tenant):
        seconds = testbed.scale_duration(SECONDS)
        replicas = flood_clients.build_replicas(testbed, create_tenant())
        return testbed.run_load(seconds, load=replicas, **build_bystander(testbed, create_tenant(), seconds))

    def build_row(run, stock):
        label = f"{flood_clients.REPLICA_COUNT} replicas that start together, and a bystander"
        row = build_duration_row(label, MAX_REPLICA_SLOWDOWN, run, stock)
        return row._replace(
            measured=f"{row.measured}; {format_bystander(run, stock)}",
            baseline=f"{row.baseline}; {format_bystander(stock)}" if stock else "",
            goal=f"{row.goal}; {WIDE_GOAL}",
            met=row.met and WIDE_GOAL.is_met(run, stock),
        )

    return Load(run_load, build_row)


def _get_recovery_seconds(report):
    """The end of the last second in which the median of the requests that started in it is not healthy."""
    buckets = defaultdict(list)
    for request in report.requests:
        buckets[int(request.start)].append(request.seconds)
    return max((second + 1 for second, values in buckets.items() if median(values) >= HEALTHY_SECONDS), default=0)


def define_load_beside_waiting(requests, mode, baseline):
    """A flood and another tenant's waiting LISTs start together. `baseline` names the load of the flood alone."""
    is_contained = mode == "Contain"

    def run_load(testbed, create_tenant):
        seconds = testbed.scale_duration(CONTAINED_SECONDS if is_contained else SECONDS)
        testbed.cluster.apply(make_policy(defaultLane={"enabled": True}, incidents={"mode": mode}))
        namespaces = {role: create_tenant() for role in ("flood", "waiting", "bystander")}
        run = testbed.run_load(
            seconds,
            flood=flood_clients.build_connections(testbed, namespaces["flood"], seconds),
            waiting=requests.build_generator(testbed, namespaces["waiting"], seconds),
            **build_bystander(testbed, namespaces["bystander"], seconds),
        )
        fenced = {status["subject"].partition("/")[0] for status in list_incidents(testbed.api) if status.get("fence")}
        return run._replace(details={"fenced": [role for role, name in namespaces.items() if name in fenced]})

    def build_row(run, stock):
        recovery_seconds = _get_recovery_seconds(run.reports["lists"])
        is_recovered = recovery_seconds < run.seconds
        recovery = f"healthy after {recovery_seconds} s" if is_recovered else "not healthy before the flood ended"
        return Row(
            f"a bystander of a LIST flood and {requests.worker_count} waiting LISTs, under {mode}",
            f"{_format_flood(run, stock)}; waiting {requests.compare_throughput(run, None)[0]}; "
            f"LISTs {recovery}; fenced: {', '.join(run.details['fenced']) or 'none'}",
            "the flood alone, as above" if stock else "",
            f"GET {format_seconds(MAX_SHARED_GET_SECONDS)}"
            + (f", LISTs healthy in {MAX_RECOVERY_SECONDS} s" if is_contained else ""),
            get_p99(run, "gets") < MAX_SHARED_GET_SECONDS
            and (not is_contained or (is_recovered and recovery_seconds <= MAX_RECOVERY_SECONDS)),
        )

    return Load(run_load, build_row, (baseline,))


def _build_lane_creator(testbed, name, start_seconds, end_seconds):
    """Its one task lasts from the creation of the lane until the lane is Ready."""

    async def create_lane(clients):
        [client] = clients
        await client.send(Request(LANES.path, "POST", make_lane(name)), start_seconds)
        while True:
            lane = (await client.send(Request(f"{LANES.path}/{name}", keep_body=True))).parse_body()
            if find_condition(lane.get("status"), "Ready").get("status") == "True":
                client.report.tasks.append(Interval(start_seconds, client.report.get_elapsed_seconds()))
                return
            await asyncio.sleep(_LANE_POLL_SECONDS)

    return LoadGenerator(testbed.create_transports(testbed.api.token, 1), create_lane, end_seconds)


def define_lane_load(label, build_flood):
    """The flooding tenant gets a lane a third of the way through the flood."""

    def run_load(testbed, create_tenant):
        namespace, seconds = create_tenant(), testbed.scale_duration(LANE_FLOOD_SECONDS)
        creator = _build_lane_creator(testbed, namespace, seconds / 3, seconds)
        run = testbed.run_load(seconds, flood=build_flood(testbed, namespace, seconds), lane=creator)
        delete_lanes(testbed.cluster, [namespace] if testbed.cluster.find(LANES, namespace) else [])
        return run

    def format_run(run):
        tasks = run.reports["lane"].tasks
        return format_seconds(tasks[0].seconds) if tasks else f"over {format_seconds(run.seconds * 2 / 3)}"

    def build_row(run, stock):
        return Row(
            f"a lane applied during {label} is Ready",
            format_run(run),
            format_run(stock) if stock else "",
            f"{MAX_READY_SECONDS} s",
            any(task.seconds <= MAX_READY_SECONDS for task in run.reports["lane"].tasks),
        )

    return Load(run_load, build_row)
