"""Samples one API server into a rolling window, for triage, top and the operator.

Requests go one after another over one connection, so that behind a load balancer they reach the same server. A second
connection times etcd, and takes over the probes when a starved server needs seconds for each answer, so that no dump
waits for one.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Self, TypeVar

from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.timed_client import TimedClient
from tenantlane.client.transport import ApiError, Client
from tenantlane.cluster.server_metrics import fetch_metrics, select_series
from tenantlane.sampling.debug_endpoints import parse_dump, parse_levels
from tenantlane.sampling.level_load import SERIES_PATTERNS
from tenantlane.sampling.probe_latency import (
    LATENCY_THRESHOLD_SECONDS,
    Baseline,
    estimate_probe_latency,
    has_long_requests,
    should_fetch_dump,
)
from tenantlane.sampling.samples import (
    LEVEL_DUMP_PATH,
    METRICS_PATH,
    REQUEST_DUMP_PATH,
    STORAGE_PROBE_PATH,
    WRITE_VERBS,
    InFlightRequest,
    MetricsScrape,
    Probe,
    SampleWindow,
)

WINDOW_SECONDS = 10.0
_DETAILS = {"includeRequestDetails": "1"}
_EVERY, _EVERY_AT_REST, _METRICS_EVERY, _REST_AFTER_FAILURE = 0.5, 1.0, 2.0, 60.0
_ASK_AFTER_SIGN, _SLOW_ANSWER = 5.0, 0.5
_MANY_READS = 20
_REST = 30
"""A dump holds a lock that every request needs. After each we rest for this many times as long as it held the lock."""
_TIMEOUT_BY_URL = {METRICS_PATH: 3.0, STORAGE_PROBE_PATH: 1.5}
_DEFAULT_TIMEOUT_SECONDS = 30.0

T = TypeVar("T")


async def fetch_request_dump(client: Client) -> list[InFlightRequest]:
    try:
        return parse_dump(
            (await client.read(REQUEST_DUMP_PATH, _DETAILS, _DEFAULT_TIMEOUT_SECONDS)).decode(errors="replace")
        ).rows
    except ValueError as error:
        raise ApiError(0, f"cannot use {REQUEST_DUMP_PATH}: {error}") from error


class Sampler:
    def __init__(self, target: ConnectionOptions, seconds: float = WINDOW_SECONDS) -> None:
        self._main, self._spare, self._seconds = TimedClient(target), TimedClient(target), seconds
        self._clients = AsyncExitStack()
        self.has_answered = False
        """Whether the server has ever answered a probe."""
        self._errors: dict[str, ApiError] = {}
        self._not_before: dict[str, float] = {}
        self._alone_until = -math.inf
        self._baseline = Baseline()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as clients:
            await clients.enter_async_context(self._main)
            await clients.enter_async_context(self._spare)
            self._clients = clients.pop_all()
        self._samples = SampleWindow(self._main.credentials.server)
        self._aside = asyncio.create_task(asyncio.sleep(0))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._aside.cancel()
        await asyncio.wait([self._aside])
        await self._clients.aclose()

    @property
    def window(self) -> SampleWindow:
        """A copy, which later samples do not change."""
        problems = [f"cannot read {url}: {error}" for url, error in self._errors.items()]
        forbidden = [url for url, error in self._errors.items() if error.status == 403]
        recent = self._samples.slice_since(time.time() - self._seconds)
        resting = self._rest_left(REQUEST_DUMP_PATH) and REQUEST_DUMP_PATH not in self._errors
        dumps = recent.dumps or (self._samples.dumps[-1:] if resting else [])
        return replace(
            recent, dumps=dumps, errors=problems, forbidden_urls=forbidden, baseline_seconds=self._baseline.seconds
        )

    @property
    def has_result(self) -> bool:
        """Whether there is something to diagnose, or it is clear that there will be nothing."""
        failed = REQUEST_DUMP_PATH in self._errors and (
            METRICS_PATH in self._errors or not self._errors[REQUEST_DUMP_PATH].status
        )
        return failed or bool(self._samples.dumps or self._samples.scrapes)

    async def stream_windows(self, *, always_dump: bool = False) -> AsyncIterator[SampleWindow]:
        """The window after each step, without end. At rest a step is a probe; on a sign of trouble it asks who."""
        ask_until = math.inf if always_dump else 0.0
        while True:
            started, self._samples = time.monotonic(), self.window
            asking = started < ask_until
            await self._look(asking)
            if self._samples.probes and self._is_responsive(2 * LATENCY_THRESHOLD_SECONDS):
                await asyncio.wait([self._set_aside(self._time_storage)], timeout=_SLOW_ANSWER)
            if asking and self._wants_metrics(always_dump):
                await self._read_metrics()
            if sign := should_fetch_dump(self._samples):
                ask_until = max(ask_until, time.monotonic() + _ASK_AFTER_SIGN)
            yield self.window
            if asking or not sign:
                await asyncio.sleep(started + (_EVERY if asking else _EVERY_AT_REST) - time.monotonic())

    def _is_responsive(self, delay: float) -> bool:
        """A starved server answers at once now and then, so one slow answer counts for the next few."""
        probes = self._samples.probes[-4:]
        return estimate_probe_latency(self._samples, 4).cpu < delay and all(
            probe.latency_seconds < _SLOW_ANSWER for probe in probes
        )

    def _wants_metrics(self, always_ask: bool) -> bool:
        """A server that is out of CPU takes ten seconds over them, so then they are only a last resort."""
        samples = self._samples
        running = sum(
            row.verb not in WRITE_VERBS and not row.is_waiting for dump in samples.dumps[-1:] for row in dump.rows
        )
        calm = running < _MANY_READS or (
            len(samples.dumps) > 2 and estimate_probe_latency(samples).read < LATENCY_THRESHOLD_SECONDS
        )
        responsive = calm and self._is_responsive(LATENCY_THRESHOLD_SECONDS)
        return (
            (responsive or REQUEST_DUMP_PATH in self._errors)
            if always_ask
            else (responsive and has_long_requests(samples))
        )

    async def _look(self, asking: bool) -> None:
        """A dump and then a probe, or only a probe. While the first waits for its answer, the other goes aside."""
        if LEVEL_DUMP_PATH not in self._errors:
            await asyncio.sleep(self._rest_left(LEVEL_DUMP_PATH))
        first, second = (self._dump, self._probe) if asking else (self._probe, self._dump)
        started, since = time.monotonic(), time.time()
        async with asyncio.TaskGroup() as group:
            task = group.create_task(first(self._main))
            while not task.done():
                await asyncio.wait([task], timeout=_SLOW_ANSWER)
                if not task.done() and self._main.first_byte_time < started and self._alone_until < started:
                    self._set_aside(second)
        if not asking:
            return
        self._drop_probes_of_another_server(since)
        if self._main.first_byte_seconds < _SLOW_ANSWER or self._alone_until > started:
            await self._probe(self._main)
        else:
            self._set_aside(self._probe)

    def _drop_probes_of_another_server(self, since: float) -> None:
        """Behind a load balancer the second connection may lead to a server that does not count the dump's rows."""
        rows = sum(len(dump.rows) for dump in self._samples.dumps[-1:] if dump.timestamp >= since)
        aside = [probe.levels for probe in self._samples.probes if probe.timestamp >= since]
        if aside and all(levels and 2 * sum(c.in_flight for c in levels.values()) < rows for levels in aside):
            del self._samples.probes[-len(aside) :]
            self._alone_until = time.monotonic() + WINDOW_SECONDS

    def _set_aside(self, work: Callable[[TimedClient], Coroutine[object, object, None]]) -> asyncio.Task[None]:
        """Starts it on the second connection, unless that is at work."""
        if self._aside.done():
            self._aside.result()
            self._aside = asyncio.create_task(work(self._spare))
        return self._aside

    async def _dump(self, client: TimedClient) -> None:
        if dump := await self._read(client, REQUEST_DUMP_PATH, parse_dump):
            before = self._samples.probes[-1].levels if self._samples.probes else {}
            self._samples.dumps.append(dump._replace(timestamp=time.time()).merge_level_counts(before))

    async def _probe(self, client: TimedClient) -> None:
        levels = await self._read(client, LEVEL_DUMP_PATH, parse_levels)
        if levels is None and await self._read(client, "/version", len) is None:
            return
        dumps, probes = self._samples.dumps, self._samples.probes
        last = probes[-1].timestamp if probes else 0.0
        dumps[:] = (dump.merge_level_counts(levels or {}) if dump.timestamp > last else dump for dump in dumps)
        probes.append(Probe(time.time(), round(client.first_byte_seconds, 4), levels or {}))
        self._baseline.add_sample(probes[-1].latency_seconds, time.monotonic())
        self.has_answered = True

    async def _time_storage(self, client: TimedClient) -> None:
        started = time.monotonic()
        if self._rest_left(STORAGE_PROBE_PATH):
            return
        await self._read(client, STORAGE_PROBE_PATH, len)
        seconds, error = time.monotonic() - started, self._errors.pop(STORAGE_PROBE_PATH, None)
        if not error or error.status == 404 or seconds >= _TIMEOUT_BY_URL[STORAGE_PROBE_PATH]:
            probes = self._samples.probes  # the window may have moved on meanwhile
            probes[-1:] = [probe._replace(storage_seconds=round(seconds, 4)) for probe in probes[-1:]]

    async def _read_metrics(self) -> None:
        if series := await self._read(
            self._main, METRICS_PATH, lambda text: list(select_series(text.encode(), SERIES_PATTERNS))
        ):
            self._samples.scrapes.append(MetricsScrape(time.time(), series))

    def _rest_left(self, url: str) -> float:
        return max(0.0, self._not_before.get(url, -math.inf) - time.monotonic())

    async def _fetch_body(self, client: TimedClient, url: str, timeout: float) -> bytes:
        if url != METRICS_PATH:
            return await client.send("GET", url, params=_DETAILS if url == REQUEST_DUMP_PATH else None, timeout=timeout)
        existing_levels = self._samples.probes[-1].levels if self._samples.probes else {}
        return await fetch_metrics(client, SERIES_PATTERNS, timeout, existing_levels or None)

    async def _read(self, client: TimedClient, url: str, parse: Callable[[str], T]) -> T | None:
        """None if the URL is resting or fails."""
        if self._rest_left(url):
            return None
        timeout = (
            _DEFAULT_TIMEOUT_SECONDS
            if REQUEST_DUMP_PATH in self._errors and url == METRICS_PATH
            else _TIMEOUT_BY_URL.get(url, _DEFAULT_TIMEOUT_SECONDS)
        )
        started = time.monotonic()
        try:
            body = await self._fetch_body(client, url, timeout)
            rest = _METRICS_EVERY if url == METRICS_PATH else _REST * client.lock_seconds
            self._not_before[url] = time.monotonic() + rest
            result = parse(body.decode(errors="replace"))
        except (ApiError, ValueError) as error:
            self._errors[url] = error if isinstance(error, ApiError) else ApiError(0, str(error))
            if (
                self._errors[url].status == 403
                or time.monotonic() - started >= timeout > _TIMEOUT_BY_URL[STORAGE_PROBE_PATH]
            ):
                self._not_before[url] = time.monotonic() + _REST_AFTER_FAILURE
            return None
        self._errors.pop(url, None)
        return result
