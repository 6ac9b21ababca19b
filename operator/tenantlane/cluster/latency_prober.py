"""Probes one API server for the limiter: its added latency, and each level's waiting and executing requests."""

import asyncio
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress

from tenantlane.client.timed_client import TimedClient
from tenantlane.client.transport import ApiError
from tenantlane.cluster.server_metrics import FLOWCONTROL_METRIC_PREFIX, fetch_metrics, select_series
from tenantlane.limiter.measurement import Sample
from tenantlane.sampling.debug_endpoints import parse_levels
from tenantlane.sampling.probe_latency import Baseline
from tenantlane.sampling.samples import LEVEL_DUMP_PATH, METRICS_PATH, STORAGE_PROBE_PATH, LevelCounts

_BUSY_INTERVAL_SECONDS, _IDLE_INTERVAL_SECONDS = 0.1, 0.4
"""While a level is busy, and otherwise. The second is the most that a queue goes unnoticed."""
_IDLE_STORAGE_INTERVAL_SECONDS = 1.0
_METRICS_SLOWDOWN = 10
"""/metrics costs the server about fifty times as much as the dump of levels, so it is read this much less often."""
_LOCK_DUTY_CYCLE = 0.03
"""The largest fraction of the time for which a busy prober holds APF's lock. It matters from hundreds of levels on."""
_MAX_BASELINE_SECONDS = 0.05
"""An operator is this close to its API server, so a higher minimum means that the server has always been slow."""
_TIMEOUT_SECONDS = 10.0
_DUMP_RETRY_SECONDS = 60.0
_LAG_RESOLUTION_SECONDS = 0.005
_HISTORY_LENGTH = 600
"""A minute of a busy level: several turnovers of requests that take 10 s."""
_COUNT_METRICS = [
    FLOWCONTROL_METRIC_PREFIX + name
    for name in ("current_inqueue_requests", "current_executing_requests", "dispatched_requests_total")
]
_COUNT_PREFIXES = [metric + "{" for metric in _COUNT_METRICS]


class LatencyProber:
    def __init__(self, client: TimedClient) -> None:
        self.history: deque[Sample] = deque(maxlen=_HISTORY_LENGTH)
        self.denied_urls: dict[str, float] = {}
        """Those that are forbidden or missing, each with the time of the last attempt."""
        self._client = client
        self._baselines: defaultdict[str, Baseline] = defaultdict(Baseline)
        self._storage_probed_at = -math.inf

    async def run(self, is_busy: Callable[[], bool], on_sample: Callable[[], None]) -> None:
        while True:
            started = time.monotonic()
            with suppress(ApiError, ValueError):  # the watches report an unreachable server
                self.history.append(await self._probe_server(is_busy()))
                on_sample()
            await asyncio.sleep(0)  # the subscriber may find a busy level
            interval = max(_BUSY_INTERVAL_SECONDS, self._client.lock_seconds / _LOCK_DUTY_CYCLE)
            if LEVEL_DUMP_PATH in self.denied_urls:
                interval = _BUSY_INTERVAL_SECONDS * _METRICS_SLOWDOWN
            interval *= 1 if is_busy() else _IDLE_INTERVAL_SECONDS / _BUSY_INTERVAL_SECONDS
            await asyncio.sleep(started + interval - time.monotonic())

    async def _probe_server(self, is_busy: bool) -> Sample:
        body, latency = await self._time_request(LEVEL_DUMP_PATH)
        if body is not None:
            counts = parse_levels(body.decode(errors="replace"))
        else:
            _, latency = await self._time_request("/version")
            counts = _parse_metrics((await self._time_request(METRICS_PATH))[0] or b"")
        counted_at = time.monotonic()
        is_storage_due = is_busy or counted_at - self._storage_probed_at > _IDLE_STORAGE_INTERVAL_SECONDS
        if is_storage_due and latency < _BUSY_INTERVAL_SECONDS:  # a starved server must not delay the sample further
            self._storage_probed_at = counted_at
            latency = max(latency, (await self._time_request(STORAGE_PROBE_PATH))[1])
        return Sample(time.monotonic(), latency, counts)

    async def _time_request(self, path: str) -> tuple[bytes | None, float]:
        """Return the body, or None if `path` is denied, and the latency above its baseline.

        Time in which this process did not run, as in a throttled pod, is not the server's and is left out.
        """
        started = time.monotonic()
        if started - self.denied_urls.get(path, -math.inf) < _DUMP_RETRY_SECONDS:
            return None, 0.0
        request, lag, body = asyncio.create_task(self._fetch_body(path)), 0.0, None
        try:
            while not request.done():
                deadline = time.monotonic() + _LAG_RESOLUTION_SECONDS
                await asyncio.wait([request], timeout=_LAG_RESOLUTION_SECONDS)
                lag += max(0.0, time.monotonic() - deadline - _LAG_RESOLUTION_SECONDS)
            body = request.result()
            self.denied_urls.pop(path, None)
        except ApiError as error:
            is_absent_object = (path, error.status) == (STORAGE_PROBE_PATH, 404)  # etcd was read all the same
            if error.status in (403, 404) and not is_absent_object:
                self.denied_urls[path] = started
                return None, 0.0
            if not is_absent_object and (path != STORAGE_PROBE_PATH or time.monotonic() - started < _TIMEOUT_SECONDS):
                raise
        finally:
            request.cancel()
        seconds, baseline = time.monotonic() - started, self._baselines[path]
        baseline.add_sample(seconds, started)
        return body, max(0.0, seconds - lag - min(baseline.seconds, _MAX_BASELINE_SECONDS))

    async def _fetch_body(self, path: str) -> bytes:
        if path == METRICS_PATH:
            return await fetch_metrics(self._client, _COUNT_PREFIXES, _TIMEOUT_SECONDS)
        return await self._client.send("GET", path, timeout=_TIMEOUT_SECONDS)


def _parse_metrics(exposition: bytes) -> dict[str, LevelCounts]:
    totals: defaultdict[str, list[int]] = defaultdict(lambda: [0] * len(LevelCounts._fields))
    for name, labels, value in select_series(exposition, _COUNT_PREFIXES):
        totals[labels["priority_level"]][_COUNT_METRICS.index(name)] += int(value)
    return {level: LevelCounts(*counts) for level, counts in totals.items()}
