"""The latency from one change to its effect, with few lanes and with many."""

import asyncio
import time

import orjson

from benchmarks import baseline
from benchmarks.common import (
    Row,
    format_seconds,
    get_percentile,
    make_team_lanes,
    start_plane_with,
    wait_for_ready_lanes,
)
from tenantlane.cluster.resources import LANES, LEVELS, SCHEMAS
from tenantlane.sandbox.operator import OperatorProcess
from tenantlane.sandbox.process import wait_for
from tests.support.cluster import format_account_user, terminate_operator
from tests.support.manifests import make_lane, make_schema

NEW_LANE_COUNT, CHANGE_COUNT, MAX_P99_SECONDS = 15, 100, 0.25


def measure_until(condition, started):
    wait_for(condition, "the change", 120, interval=0.002)
    return time.monotonic() - started


async def measure_time_to_route(api, prefix, *, direct_writes):
    """Return the median time from creating a lane until its tenant's requests are routed to another level."""
    samples, prober = [], api.with_token(api.token)

    def get_level_uid(name):
        response = prober.request("GET", "/version", headers=[("Impersonate-User", format_account_user(name))])
        return response.headers["X-Kubernetes-PF-PriorityLevel-UID"]

    async with baseline.open_sender(api) as send:
        await send("GET", "/version", None)
        for name in (f"{prefix}-{n}" for n in range(NEW_LANE_COUNT)):
            old, started = get_level_uid(name), time.monotonic()
            stored = orjson.loads(await send("POST", LANES.path, make_lane(name)))
            for write in baseline.build_lane_writes(stored)[:-1] if direct_writes else ():
                await send(*write)
            samples.append(measure_until(lambda: get_level_uid(name) != old, started))  # noqa: B023
            await asyncio.sleep(1)
            await send("DELETE", f"{LANES.path}/{name}", None)
            await asyncio.sleep(1)
    return get_percentile(samples, 50)


def measure_drift_repair(api, lane_count):
    for index in range(CHANGE_COUNT):
        path, started = f"{LEVELS.path}/lane-team-{index % lane_count}", time.monotonic()
        api.request("PATCH", path, {"spec": {"limited": {"nominalConcurrencyShares": 9}}}).json()
        yield measure_until(lambda: api.get(path)["spec"]["limited"]["nominalConcurrencyShares"] == 1, started)  # noqa: B023
        time.sleep(0.3)


def measure_dangling_detection(api, operator):
    for name in (f"bad-{n}" for n in range(CHANGE_COUNT)):
        started, series = time.monotonic(), f'dangling{{flow_schema="{name}"'.encode()
        api.create(make_schema(name, "lane-tem-1"))
        yield measure_until(lambda: series in operator.get("/metrics")[1], started)  # noqa: B023
        api.request("DELETE", f"{SCHEMAS.path}/{name}").json()
        time.sleep(0.3)


def _create_latency_row(label, samples):
    p50, p99 = (get_percentile(samples, percent) for percent in (50, 99))
    return Row(
        label,
        f"p50 {format_seconds(p50)}, p99 {format_seconds(p99)}",
        "",
        f"p99 under {format_seconds(MAX_P99_SECONDS)}",
        p99 < MAX_P99_SECONDS,
    )


def run_benchmark():
    for lane_count in (22, 200, 1000):
        with start_plane_with(*make_team_lanes(lane_count)) as plane:
            api, operator = plane.api, OperatorProcess(plane)
            wait_for_ready_lanes(plane, lane_count)
            time.sleep(5 + lane_count / 100)  # for the Events
            if lane_count > 22:
                yield _create_latency_row(
                    f"a bad schema in /metrics, {lane_count:,} lanes", list(measure_dangling_detection(api, operator))
                )
            if lane_count > 200:
                yield _create_latency_row(
                    f"drift repaired, {lane_count:,} lanes", list(measure_drift_repair(api, lane_count))
                )
            if lane_count != 200:
                operator_p50 = asyncio.run(measure_time_to_route(api, "operator", direct_writes=False))
                terminate_operator(operator)
                baseline_p50 = asyncio.run(measure_time_to_route(api, "bare", direct_writes=True))
                label, measured = (
                    f"a new lane routes, {lane_count:,} present",
                    f"p50 {format_seconds(operator_p50)}: {operator_p50 / baseline_p50:.2f}x",
                )
                yield Row(
                    label,
                    measured,
                    f"direct writes: {format_seconds(baseline_p50)}",
                    "within 2x",
                    operator_p50 <= 2 * baseline_p50,
                )
