"""Runs a Sampler and a LatencyProber for each API server, and notifies the subscribers of their samples."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack, contextmanager
from typing import TypeVar

from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.timed_client import TimedClient
from tenantlane.client.transport import Client
from tenantlane.cluster.endpoints import discover_servers, parse_server_addresses
from tenantlane.cluster.latency_prober import LatencyProber
from tenantlane.cluster.sampler import WINDOW_SECONDS, Sampler
from tenantlane.sampling.samples import SampleWindow

RESPONSE_TIMEOUT_SECONDS = 45.0
"""Longer than the restart of an API server."""
_RESTART_DELAY_SECONDS = 20.0

T = TypeVar("T")
_Runner = Callable[[ConnectionOptions], Awaitable[None]]


class SamplerPool:
    """`fallback` is sampled while `servers` is empty or one of them is unresponsive.

    A sampler that raises is reported to `on_error`, and restarted after a delay.
    """

    def __init__(
        self,
        options: ConnectionOptions,
        addresses: Sequence[str],
        on_error: Callable[[Exception], None],
        *,
        window_seconds: float = WINDOW_SECONDS,
        always_dump: bool = False,
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self.servers = parse_server_addresses(options, list(addresses))
        self.fallback: ConnectionOptions | None = options
        self.enabled = True
        self.should_sample, self.should_probe, self.is_busy = True, False, False
        """Whether each server gets a Sampler, whether it gets a LatencyProber, and whether those probe quickly."""
        self.on_latency_sample: Callable[[], None] = lambda: None
        self.probers: dict[ConnectionOptions, LatencyProber] = {}
        self.samplers: dict[ConnectionOptions, Sampler] = {}
        self._options, self._on_error, self._now = options, on_error, now
        self._window_seconds, self._always_dump = window_seconds, always_dump
        self._subscribers: list[Callable[[SampleWindow], None]] = []
        self._last_response: dict[ConnectionOptions, float] = {}
        self._answered: set[ConnectionOptions] = set()
        self._tasks: dict[tuple[_Runner, ConnectionOptions], asyncio.Task[None]] = {}
        self._stopping: set[asyncio.Task[None]] = set()
        self._start_lock = asyncio.Lock()  # starting may run an interactive exec plugin

    @property
    def windows(self) -> list[SampleWindow]:
        """The windows of the responsive servers."""
        return [sampler.window for server, sampler in self.samplers.items() if self.is_responsive(server)]

    def subscribe(self, subscriber: Callable[[SampleWindow], None]) -> None:
        """`subscriber` runs in the sampler's task after each sample, so it must not block."""
        self._subscribers.append(subscriber)

    @property
    def denied_urls(self) -> set[str]:
        """Those that a prober cannot read."""
        return {url for prober in self.probers.values() for url in prober.denied_urls}

    def has_timed_out(self, server: ConnectionOptions) -> bool:
        return self._now() - self._last_response.get(server, math.inf) >= RESPONSE_TIMEOUT_SECONDS

    def is_responsive(self, server: ConnectionOptions) -> bool:
        return server in self._answered and not self.has_timed_out(server)

    async def discover_servers(self, client: Client, limit: int | None = None) -> None:
        """Set `servers` from the EndpointSlices. A single endpoint is left to `fallback`."""
        servers = (await discover_servers(client, self._options))[:limit]
        self.servers = servers if len(servers) > 1 else []
        self.sync_samplers()

    def sync_samplers(self) -> None:
        """Start and cancel samplers to match `enabled`, `servers` and `fallback`. It also runs after each sample."""
        all_responsive = self.servers and all(map(self.is_responsive, self.servers))
        fallback = [self.fallback] if self.fallback and not all_responsive else []
        servers = [*fallback, *self.servers] if self.enabled else []
        runners = [
            run
            for run, is_on in ((self._run_sampler, self.should_sample), (self._run_prober, self.should_probe))
            if is_on
        ]
        desired = [(run, server) for server in servers for run in runners]
        for run, server in self._tasks.keys() - desired:
            (self.samplers if run == self._run_sampler else self.probers).pop(server, None)
            self._stopping.add(task := self._tasks.pop((run, server)))
            task.add_done_callback(self._stopping.discard)
            task.cancel()
        self._last_response = {s: self._last_response.get(s, self._now()) for _, s in desired}
        self._answered &= self._last_response.keys()
        for key in desired:
            if key not in self._tasks:
                self._tasks[key] = asyncio.create_task(self._supervise_runner(*key))

    async def start(self) -> None:
        """Return once each desired sampler has started or failed."""
        self.sync_samplers()
        await asyncio.sleep(0)  # the new tasks queue on the lock first
        async with self._start_lock:
            return

    async def aclose(self) -> None:
        self.enabled = False
        self.sync_samplers()
        await asyncio.gather(*self._stopping, return_exceptions=True)

    async def _supervise_runner(self, run: _Runner, server: ConnectionOptions) -> None:
        while True:
            try:
                await run(server)
            except Exception as error:  # no response of a server may end the process
                self._answered.discard(server)
                self._on_error(error)
                await asyncio.sleep(_RESTART_DELAY_SECONDS)

    async def _run_sampler(self, server: ConnectionOptions) -> None:
        async with AsyncExitStack() as stack:
            async with self._start_lock:
                sampler = await stack.enter_async_context(Sampler(server, self._window_seconds))
            stack.enter_context(_register(self.samplers, server, sampler))
            async for window in sampler.stream_windows(always_dump=self._always_dump):
                if window.probes:
                    self._record_response(server)
                for subscriber in self._subscribers:
                    subscriber(window)
                self.sync_samplers()

    async def _run_prober(self, server: ConnectionOptions) -> None:
        def handle_sample() -> None:
            self._record_response(server)
            self.on_latency_sample()

        async with TimedClient(server) as client:
            with _register(self.probers, server, prober := LatencyProber(client)):
                await prober.run(lambda: self.is_busy, handle_sample)

    def _record_response(self, server: ConnectionOptions) -> None:
        self._last_response[server] = self._now()
        self._answered.add(server)


@contextmanager
def _register(registry: dict[ConnectionOptions, T], server: ConnectionOptions, value: T) -> Iterator[None]:
    """A cancelled task may end after its successor has started, so it removes only its own entry."""
    registry[server] = value
    try:
        yield
    finally:
        if registry.get(server) is value:
            del registry[server]
