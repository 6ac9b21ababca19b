"""The result row type, and setup that several benchmarks share."""

import subprocess
import sys
import time
from contextlib import contextmanager
from typing import NamedTuple

from benchmarks.latency import LatencySamples
from tenantlane.cluster.resources import LANES
from tenantlane.sandbox.control_plane import ControlPlane
from tenantlane.sandbox.process import wait_for
from tests.support.manifests import make_lane, make_policy

TENANTLANE = (sys.executable, "-m", "tenantlane")


class Row(NamedTuple):
    label: str
    measured: str
    baseline: str = ""
    goal: str = ""
    met: bool | None = None

    def format_result(self):
        return {True: "met", False: "MISSED", None: ""}[self.met]


def format_row(name, row):
    baseline, goal = row.baseline and f"baseline: {row.baseline}", row.goal and f"goal: {row.goal}"
    return " | ".join(filter(None, (f"{name}: {row.label}", row.measured, baseline, goal, row.format_result())))


def format_seconds(value):
    return f"{value:.2f} s" if value >= 1 else f"{value * 1000:.0f} ms"


def get_percentile(samples, percent):
    return LatencySamples(samples, 0).get_percentile(percent)


def time_command(*command, env=None):
    """Return the duration of `command` in seconds. Exit status 1 from tenantlane (findings) is not a failure."""
    started = time.monotonic()
    result = subprocess.run(
        [*map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=env, check=False
    )
    if result.returncode > (command[0] == sys.executable):
        raise RuntimeError(result.stderr.decode())
    return time.monotonic() - started


def make_team_lanes(count):
    return [make_policy(budget={"maxShares": 100_000}), *(make_lane(f"team-{n}") for n in range(count))]


@contextmanager
def start_plane_with(*manifests):
    with ControlPlane() as plane:
        plane.install_crds()
        for manifest in manifests:
            plane.api.create(manifest)
        yield plane


def wait_for_ready_lanes(plane, count):
    def is_ready():
        return plane.api.request("GET", LANES.path).body.count(b'"reason":"Applied"') >= count

    wait_for(is_ready, "the lanes", 300, interval=1)


def get_rss_megabytes(operator):
    return operator.get_series("process_resident_memory_bytes")[()] / 1e6
