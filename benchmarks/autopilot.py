"""Time from the start of a flood to automatic recovery, and the idle overhead of sampling.

`python -m benchmarks.autopilot RUNS NAME...` runs only the named floods, RUNS times each.
"""

import re
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.common import Row, format_seconds
from benchmarks.convergence import get_cpu_seconds
from benchmarks.timeline import draw_timeline
from tenantlane.cluster.resources import INCIDENTS, LANES
from tenantlane.lanes.desired_state import get_child_name
from tenantlane.lanes.lane import INCIDENT_LABEL
from tenantlane.sampling.debug_endpoints import parse_levels
from tenantlane.sampling.samples import LEVEL_DUMP_PATH
from tenantlane.sandbox import load_test
from tenantlane.sandbox.latency_probe import LatencyRecorder, record_latency
from tenantlane.sandbox.process import wait_for
from tests.support.autopilot import list_fences, list_incidents, run_second_server
from tests.support.cluster import format_account_user, is_leader, start_cluster, wait_until
from tests.support.manifests import ROOT, make_lane, make_policy
from tests.support.scenario_runner import count_in_flight

RUN_COUNT, BASELINE_SECONDS, FLOOD_SECONDS, IDLE_SECONDS = 5, 5, 30, 60


class FloodCase(NamedTuple):
    title: str
    namespace: str = "batch"
    account_count: int = 1
    bystander_namespace: str = "shop"
    server_count: int = 1
    kill_delay: float | None = None


FLOODS = {
    "list": FloodCase("LIST flood"),
    "lane": FloodCase("LIST flood inside a lane, for a same-lane client", "ocr", bystander_namespace="ocr"),
    "namespace": FloodCase("LIST flood from 25 accounts of a namespace", account_count=25),
    "two-servers": FloodCase("LIST flood on one of two API servers", server_count=2),
    "killed": FloodCase("LIST flood, with the leader killed after 6 s", kill_delay=6),
}


class RunResult(NamedTuple):
    start_time: float
    fence_time: float
    recovery_time: float
    bystander: LatencyRecorder
    incident_count: int
    fence_count: int


@contextmanager
def start_operated_cluster(mode, *lanes):
    """Run two replicas under the chart's ServiceAccount, as the chart does."""
    with start_cluster(audit=[{"level": "None"}]) as cluster:
        cluster.apply(make_policy(incidents={"mode": mode}), *lanes)
        yield cluster, [cluster.start_operator(), cluster.start_operator()]


def _create_loads(cluster, api, case):
    """A single account uses its own token. Multiple accounts are impersonated, because a load has one token."""
    flood_client = cluster.api.create_service_account(case.namespace, "runner", load_test.TENANT_RBAC_RULES)
    if case.account_count == 1:
        return api.with_token(flood_client.token), load_test.LoadSpec()
    names = [f"worker-{number}" for number in range(case.account_count)]
    for name in names:
        cluster.api.create_service_account(case.namespace, name, load_test.TENANT_RBAC_RULES)
    connections = load_test.DEFAULT_CONNECTIONS // case.account_count
    return api, [
        load_test.LoadSpec(connections=connections, user=format_account_user(case.namespace, name)) for name in names
    ]


def _run_flood(cluster, operators, api, case, min_duration=0):
    """Detect the fence from the operator's metric, so that polling adds no load to the API server."""
    reader = cluster.api.create_service_account(case.bystander_namespace, "web", load_test.TENANT_RBAC_RULES)
    loads = _create_loads(cluster, api, case)
    with record_latency(api.with_token(reader.token), load_test.OBJECT_PATH) as bystander:
        time.sleep(BASELINE_SECONDS)
        with load_test.run_flood(cluster.plane, *loads):
            start_time = time.monotonic()
            if case.kill_delay:
                time.sleep(case.kill_delay)
                leader = next(filter(is_leader, operators))
                leader.process.stop()
                operators.remove(leader)
            wait_for(lambda: any(o.get_series("tenantlane_fence_age_seconds") for o in operators), "a fence", 150, 0.25)
            fence_time = time.monotonic()
            if case.bystander_namespace == case.namespace:  # the bystander still waits behind the queued requests
                wait_for(
                    lambda: not _get_queue_length(api, get_child_name(case.namespace)), "the lane's queue", 90, 0.25
                )
            isolation_time = time.monotonic()
            recovery_time = wait_for(lambda: bystander.find_recovery_time(isolation_time), "the bystander", 90, 0.5)
            time.sleep(max(0, start_time + min_duration - time.monotonic()))
            counts = len(list_incidents(cluster.api)), len(list_fences(cluster.api))
    wait_for(lambda: count_in_flight(api) <= 1, "the flood's last requests", 90)
    cluster.api.request("DELETE", f"{LANES.path}?labelSelector={INCIDENT_LABEL}")
    wait_until(
        lambda: [operator.get_series("tenantlane_fence_age_seconds") for operator in operators], [{}] * len(operators)
    )
    cluster.api.request("DELETE", INCIDENTS.path)
    if case.kill_delay:
        operators.append(cluster.start_operator())
    print(
        f"{case.title}: fenced at {fence_time - start_time:.1f} s, recovered at {recovery_time - start_time:.1f} s",
        file=sys.stderr,
        flush=True,
    )
    return RunResult(start_time, fence_time, recovery_time, bystander, *counts)


def _get_queue_length(api, level):
    return parse_levels(api.request("GET", LEVEL_DUMP_PATH).body.decode())[level].waiting


def _get_peak_megabytes(cluster):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{cluster.plane.apiserver.pid}/status").read_text())[1]) / 1000


def _summarize_runs(case, runs):
    times = sorted(run.recovery_time - run.start_time for run in runs)
    before = median(s for run in runs for s in run.bystander.get_latencies(run.start_time + 2, run.fence_time - 1))
    after = median(s for run in runs for s in run.bystander.get_latencies(run.recovery_time, run.recovery_time + 4))
    measured = (
        f"recovered after {median(times):.1f} s ({times[0]:.1f} to {times[-1]:.1f}), "
        f"fenced after {median(run.fence_time - run.start_time for run in runs):.1f} s; p50 {format_seconds(after)}; "
        f"at most {max(run.incident_count for run in runs)} incident and {max(run.fence_count for run in runs)} fence"
    )
    has_no_duplicates = all(run.incident_count == run.fence_count == 1 for run in runs)
    goal = "one of each" if case.kill_delay else "15 s"
    return Row(
        case.title,
        measured,
        f"p50 {format_seconds(before)}",
        goal,
        has_no_duplicates and bool(case.kill_delay or median(times) <= 15),
    )


def _compare_with_disabled(runs, peak):
    """Repeat the flood with the autopilot disabled, and plot it against the run of median duration."""
    with start_operated_cluster("Disabled") as (cluster, _):
        load_test.create_seed_objects(cluster.api)
        reader = cluster.api.create_service_account("shop", "web", load_test.TENANT_RBAC_RULES)
        loads = _create_loads(cluster, cluster.api, FloodCase(""))
        with record_latency(reader, load_test.OBJECT_PATH) as bystander:
            time.sleep(BASELINE_SECONDS)
            with load_test.run_flood(cluster.plane, *loads):
                start_time = time.monotonic()
                time.sleep(FLOOD_SECONDS + BASELINE_SECONDS)
        baseline = _get_peak_megabytes(cluster)
    run = sorted(runs, key=lambda run: run.recovery_time - run.start_time)[len(runs) // 2]
    lines = {"stock Kubernetes": (bystander, start_time), "with the autopilot": (run.bystander, run.start_time)}
    points = {
        name: [(timestamp - origin, s) for timestamp, s in sorted(b.samples) if timestamp - origin <= FLOOD_SECONDS]
        for name, (b, origin) in lines.items()
    }
    marks = {"the flood starts": 0, "fenced": run.fence_time - run.start_time}
    (ROOT / "docs" / "autopilot.svg").write_text(
        draw_timeline("A bystander's latency while one client floods", points, marks)
    )
    return Row("the API server's peak memory in the LIST flood", f"{peak:,.0f} MB", f"{baseline:,.0f} MB")


def run_benchmark(runs=RUN_COUNT, names=FLOODS):
    for name in names:
        case = FLOODS[name]
        with ExitStack() as stack:
            cluster, operators = stack.enter_context(start_operated_cluster("Contain", make_lane("ocr")))
            load_test.create_seed_objects(cluster.api)
            api = stack.enter_context(run_second_server(cluster.plane)) if case.server_count > 1 else cluster.api
            wait_until(lambda: len(operators[0].get_series("tenantlane_probe_seconds")), case.server_count)  # noqa: B023
            results = [_run_flood(cluster, operators, api, case, FLOOD_SECONDS * (name == "list"))]
            peak = _get_peak_megabytes(cluster)
            results += [
                _run_flood(cluster, operators, api, case, FLOOD_SECONDS * (name == "list")) for _ in range(runs - 1)
            ]
        yield _summarize_runs(case, results)
        if name == "list":
            yield _compare_with_disabled(results, peak)


def measure_idle_overhead(duration=IDLE_SECONDS):
    """Run two control planes concurrently, so that the server's periodic background work is equal in both."""
    with start_operated_cluster("Disabled") as (baseline, _), start_operated_cluster("Record") as (sampled, _):
        time.sleep(BASELINE_SECONDS * 2)
        servers = [cluster.plane.apiserver for cluster in (baseline, sampled)]
        before = [*map(get_cpu_seconds, servers)]
        time.sleep(duration)
        idle, used = (
            (get_cpu_seconds(server) - initial) / duration for server, initial in zip(servers, before, strict=True)
        )
        incident_count = len(list_incidents(sampled.api))
    measured = f"{used - idle:.2%} of a core more, {incident_count} incidents"
    yield Row(
        "sampling an idle server, two replicas",
        measured,
        f"{idle:.2%}",
        "1%",
        used - idle < 0.01 and not incident_count,
    )


if __name__ == "__main__":
    for row in run_benchmark(int(sys.argv[1]), sys.argv[2:]):
        print(f"{row.label}: {row.measured} (baseline: {row.baseline})", flush=True)
