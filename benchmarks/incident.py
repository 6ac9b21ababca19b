"""Time from the start of `triage` until the client is contained, with no operator."""

import json
import shlex
import subprocess
import time

from benchmarks.common import TENANTLANE, Row, format_seconds, start_plane_with, time_command
from benchmarks.floods import SAMPLING_SECONDS, WARM_UP_SECONDS
from benchmarks.latency import measure_latency
from tenantlane.sandbox import load_test


def _get_contain_command(plane):
    """Rerun triage until it recommends a fence, as a user would. Return the command and the attempt count."""
    for attempts in range(1, 6):
        report = json.loads(subprocess.check_output([*TENANTLANE, "triage", "-o", "json"], env=plane.environment))
        if report["fence"]:
            return next(
                a["command"] for a in report["advice"] if "tenantlane contain" in (a["command"] or "")
            ), attempts
    raise RuntimeError("triage recommended no fence in 5 attempts")


def _run_contain(plane, command):
    """Return the times at which `contain` printed its plan, verified the routing, and exited."""
    args = [*TENANTLANE, *shlex.split(command)[1:], "--yes"]
    with subprocess.Popen(args, env=plane.environment, stdout=subprocess.PIPE, text=True) as process:
        times = {line.partition(" ")[0]: time.monotonic() for line in process.stdout}
    if process.returncode:
        raise RuntimeError(f"contain exited with status {process.returncode}")
    return times["Contain"], times["Contained:"], time.monotonic()


def run_benchmark():
    with start_plane_with() as plane:
        load_test.create_seed_objects(plane.api)
        probe = {
            "bystander": (
                plane.api.create_service_account("shop", "web", load_test.TENANT_RBAC_RULES),
                load_test.OBJECT_PATH,
            )
        }
        with load_test.run_flood(
            plane,
            plane.api.create_service_account("batch", "runner", load_test.TENANT_RBAC_RULES),
            load_test.LoadSpec(),
        ):
            time.sleep(WARM_UP_SECONDS - SAMPLING_SECONDS / 2)
            before = measure_latency(probe, SAMPLING_SECONDS / 2)["bystander"].get_percentile(50)
            started = time.monotonic()
            command, attempts = _get_contain_command(plane)
            triaged = time.monotonic() - started
            planned, total, ended = (timestamp - started for timestamp in _run_contain(plane, command))
            time.sleep(5)  # for the requests that were already running
            after = measure_latency(probe, SAMPLING_SECONDS / 4)["bystander"].get_percentile(50)
            release = time_command(*TENANTLANE, "release", "batch/runner", env=plane.environment)
    steps = (
        f"triage {format_seconds(triaged)}, run {attempts}x; plan at {format_seconds(planned)}; exit at "
        f"{format_seconds(ended)}"
    )
    yield Row("from triage until contain says Contained", f"{format_seconds(total)} ({steps})", "", "15 s", total <= 15)
    ratio = before / after
    yield Row(
        "bystander p50 once contained",
        f"{format_seconds(after)}: {ratio:.0f}x lower",
        format_seconds(before),
        "20x",
        ratio >= 20,
    )
    yield Row("release, under the contained flood", format_seconds(release))
