"""Throughput and peak memory of `usage` and of the replay, on synthetic audit logs of 200 tenants."""

import random
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import orjson

from benchmarks.common import TENANTLANE, Row, make_team_lanes
from tests.support.audit import make_audit_event
from tests.support.cli import write_manifests

EVENT_COUNT, REQUESTS_PER_SECOND = 1_000_000, 500
_PEAK_RSS_SCRIPT = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True); print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"  # noqa: E501
SECONDS_BY_VERB = {"get": 0.002, "update": 0.01, "patch": 0.01, "list": 0.03}


def write_log(path, request_count, *, both_stages=True):
    """Write an audit log with the fields that the server records at level Metadata."""
    rng = random.Random(request_count)
    with path.open("wb") as log:
        for n in range(request_count):
            tenant, resource = f"team-{int(200 * rng.random() ** 2)}", rng.choice(["pods", "secrets", "events"])
            (verb,) = rng.choices(list(SECONDS_BY_VERB), [10, 4, 4, 1])
            url = f"/api/v1/namespaces/{tenant}/{resource}" + ("?limit=500" if verb == "list" else f"/object-{n}")
            completed = make_audit_event(
                f"{tenant}/app", n / REQUESTS_PER_SECOND, SECONDS_BY_VERB[verb] * (0.5 + rng.expovariate(1)), verb, url
            )
            completed |= {
                "apiVersion": "audit.k8s.io/v1",
                "level": "Metadata",
                "auditID": str(uuid.UUID(int=rng.getrandbits(128))),
                "sourceIPs": ["10.0.0.1"],
                "userAgent": "app/v1.0.0 (linux/amd64) kubernetes/0000000",
                "objectRef": {"resource": resource, "namespace": tenant, "name": f"object-{n}", "apiVersion": "v1"},
                "annotations": {"authorization.k8s.io/decision": "allow", "authorization.k8s.io/reason": "RBAC"},
            }
            received = {key: value for key, value in completed.items() if key not in ("responseStatus", "annotations")}
            received |= {"stage": "RequestReceived", "stageTimestamp": completed["requestReceivedTimestamp"]}
            log.writelines(
                orjson.dumps(entry) + b"\n" for entry in ([received, completed] if both_stages else [completed])
            )
    return path


def _measure_command(*args):
    """Return the duration in seconds and the peak memory in MB."""
    started = time.monotonic()
    peak = subprocess.check_output([sys.executable, "-c", _PEAK_RSS_SCRIPT, *TENANTLANE, *args])
    return time.monotonic() - started, int(peak) * 1024 / 1e6


def run_benchmark():
    with tempfile.TemporaryDirectory() as name:
        lanes = write_manifests(Path(name, "lanes.yaml"), *make_team_lanes(100))
        small, large = (write_log(Path(name, str(events)), events // 2) for events in (EVENT_COUNT // 10, EVENT_COUNT))
        for label, args, goal in [
            ("usage", ["usage", "-f", lanes], 100_000),
            ("plan --audit-log", ["plan", lanes], 30_000),
            ("explain --audit-log", ["explain", "-f", lanes], 50_000),
            ("usage --suggest", ["usage", "-f", lanes, "--suggest"], None),
        ]:
            (_, small_peak), (elapsed, large_peak) = (
                _measure_command(*args, "--audit-log", log) for log in (small, large)
            )
            rate, flat = EVENT_COUNT / elapsed, goal and large_peak < 1.2 * small_peak
            yield Row(
                f"{label}, {EVENT_COUNT:,} events",
                f"{rate:,.0f} a second",
                "",
                f"{goal:,}" if goal else "",
                goal and rate >= goal,
            )
            yield Row(
                "the same, peak memory",
                f"{large_peak:.0f} MB",
                f"a tenth of the log: {small_peak:.0f} MB",
                "flat",
                flat,
            )
        elapsed, _ = _measure_command(
            "usage", "-f", lanes, "--audit-log", write_log(large, EVENT_COUNT, both_stages=False)
        )
        rate = EVENT_COUNT / elapsed
        yield Row("usage, with one event a request", f"{rate:,.0f} a second", "", "100,000", rate >= 100_000)
