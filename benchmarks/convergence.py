"""The time to converge 1,000 existing lanes, compared with kubectl, and its cost in CPU, memory and writes."""

import os
import subprocess
import time
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import (
    TENANTLANE,
    Row,
    format_seconds,
    get_rss_megabytes,
    start_plane_with,
    time_command,
    wait_for_ready_lanes,
)
from tenantlane.cluster.resources import LANES
from tenantlane.files.yaml_dialect import to_yaml
from tenantlane.sandbox.operator import OperatorProcess
from tenantlane.sandbox.process import wait_for
from tests.support.cluster import start_cluster, terminate_operator
from tests.support.history import open_watch
from tests.support.manifests import make_lane, make_namespace, make_policy, make_team

LANE_COUNT = 1000


class Convergence(NamedTuple):
    duration: float
    """From the start of the process until the last lane is Ready."""
    plane_cpu: float
    operator_cpu: float
    cpu_with_events: float
    megabytes: float


def get_cpu_seconds(*processes):
    stats = [Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split() for process in processes]
    return sum(int(stat[11]) + int(stat[12]) for stat in stats) / os.sysconf("SC_CLK_TCK")


def wait_for_watch_events(plane, resource, pattern, count, start):
    """Return the result of `start()`, and the seconds until `count` watch events have contained `pattern`."""
    socket, lines = open_watch(plane.api, resource.path, plane.api.get(resource.path)["metadata"]["resourceVersion"])
    socket.settimeout(120)
    started_at, result = time.monotonic(), start()
    next(islice((line for line in lines if pattern in line), count - 1, None))
    return result, time.monotonic() - started_at


def make_lanes(count, shares):
    return [make_policy(budget={"maxShares": 100_000}), *(make_lane(f"team-{n}", shares=shares) for n in range(count))]


def measure_operator(count, shares=2):
    with start_plane_with(*make_lanes(count, shares), *(make_namespace(f"team-{n}") for n in range(count))) as plane:
        servers = plane.apiserver, plane.etcd, plane.garbage_collector
        before = get_cpu_seconds(*servers)
        operator, duration = wait_for_watch_events(
            plane, LANES, b'"reason":"Applied"', count, lambda: OperatorProcess(plane)
        )
        cpu_used = get_cpu_seconds(*servers) - before, get_cpu_seconds(operator.process)
        wait_for(lambda: plane.api.request("GET", "/api/v1/events").body.count(b'"Applied"') >= count, "Events", 90, 1)
        return Convergence(duration, *cpu_used, get_cpu_seconds(operator.process), get_rss_megabytes(operator))


def measure_kubectl(shares):
    lanes = make_lanes(LANE_COUNT, shares)
    with start_plane_with(*lanes) as plane:
        rendered = plane.directory / "rendered.yaml"
        rendered.write_bytes(subprocess.check_output([*TENANTLANE, "render", "-"], input=to_yaml(lanes).encode()))
        command = [
            plane.binary_directory / "kubectl",
            f"--cache-dir={plane.directory}",
            "apply",
            "--server-side",
            "-f",
            rendered,
        ]
        return time_command(*command, env=plane.environment)


def run():
    for shares in (1, 2):  # a lane of 1 share has 4 children, and a larger one has 6
        duration, plane_cpu, operator_cpu, cpu, megabytes = measure_operator(LANE_COUNT, shares)
        kubectl = measure_kubectl(shares)
        work = f"{LANE_COUNT:,} lanes with shares: {shares}, process start to all Ready"
        measured = f"{format_seconds(duration)}: {kubectl / duration:.2f}x faster"
        yield Row(work, measured, f"kubectl: {format_seconds(kubectl)}", "1.5x", kubectl >= 1.5 * duration)
        yield Row(
            "CPU meanwhile", f"operator: {format_seconds(operator_cpu)}", f"control plane: {format_seconds(plane_cpu)}"
        )
    small_run_cpu = measure_operator(LANE_COUNT // 10).cpu_with_events
    yield Row(
        f"operator CPU, {LANE_COUNT:,} lanes",
        f"{format_seconds(cpu)}: {cpu / small_run_cpu:.1f}x",
        f"100 lanes: {format_seconds(small_run_cpu)}",
        "12x",
        cpu <= 12 * small_run_cpu,
    )
    yield from _measure_memory(megabytes)
    yield from _measure_writes()


def _measure_memory(converged_megabytes):
    selectors = [make_lane(f"team-{n}", {"namespaceSelector": {"matchLabels": {"team": f"t{n}"}}}) for n in range(50)]
    with start_plane_with() as plane:
        operator = OperatorProcess(plane)
        operator.wait_until_ready()
        time.sleep(5)
        idle = get_rss_megabytes(operator)
        for manifest in (*selectors, *(make_namespace(f"n{n}", team=f"t{n % 50}") for n in range(5000))):
            plane.api.create(manifest)
        wait_for_ready_lanes(plane, len(selectors))
        time.sleep(5)
        selecting = get_rss_megabytes(operator)
    for work, used, goal in [
        ("idle", idle, 80),
        (f"{LANE_COUNT:,} lanes", converged_megabytes, 128),
        ("5,000 namespaces under 50 selectors", selecting, 160),
    ]:
        yield Row(f"memory, {work}", f"{used:.0f} MB", "", f"{goal} MB", used <= goal)


def _measure_writes():
    with start_cluster() as cluster:
        operator = cluster.start_operator()
        cluster.apply(*(obj for n in range(22) for obj in make_team(f"team-{n}")))
        wait_for_ready_lanes(cluster.plane, 22)
        counts = []
        for step in (
            lambda: None,
            lambda: cluster.apply(*make_team("new")),
            lambda: (terminate_operator(operator), cluster.start_operator()),
        ):
            before = len(cluster.list_operator_writes())
            step()
            time.sleep(8)
            counts.append(Counter(resource == "events" for _, resource, _ in cluster.list_operator_writes()[before:]))
    _, new, restart = counts
    yield Row(
        "writes for a 23rd lane",
        f"{new[False]} and {new[True]} Event",
        "",
        "7, the summary and 1",
        new == {False: 8, True: 1},
    )
    yield Row("writes on a restart and at rest, the Lease aside", str(restart.total()), "", "0", not restart)
