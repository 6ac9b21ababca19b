"""Collects the Recording that `triage` and `top` report on.

Under a flood each lookup takes seconds. So sampling starts at the kubeconfig's address immediately, and the API servers
and the fences are listed concurrently.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import Client
from tenantlane.cluster.resources import LEVELS
from tenantlane.cluster.sampler import Sampler
from tenantlane.cluster.sampler_pool import SamplerPool
from tenantlane.cluster.snapshot_loader import list_objects, read_snapshot
from tenantlane.containment.containment_lanes import get_active_fences
from tenantlane.detection.diagnosis import diagnose_window
from tenantlane.errors import ToolError
from tenantlane.lanes.desired_state import LEASE_LEVEL, parse_lane_name
from tenantlane.lanes.lane import LANE_LABEL
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.sampling.level_limits import get_observed_limits, list_active_levels
from tenantlane.sampling.recording import ObservedFence, Recording

_SNAPSHOT_INTERVAL_SECONDS, _POLL_INTERVAL_SECONDS = 30.0, 0.2
_LIMIT_INTERVAL_SECONDS, _LIMIT_DUTY_CYCLE = 1.0, 0.2
"""Limits are reread once a second, and on a slow server for at most this fraction of the time."""
_MAX_POLLED_LEVELS = 24
"""Twice the rows of `top`. Other levels are as old as the snapshot."""


class TriageSession:
    def __init__(self, options: ConnectionOptions, addresses: list[str], window_seconds: float) -> None:
        self.snapshot: Snapshot | None = None
        self._sampler_errors: list[Exception] = []
        on_error = self._sampler_errors.append
        self._pool = SamplerPool(options, addresses, on_error, window_seconds=window_seconds, always_dump=True)
        self._pool.fallback = None if addresses else options
        self._tasks: list[asyncio.Task[None]] = []
        self._lookup_errors: dict[str, str] = {}
        self._pending_lookups: set[str] = set()

    async def start(self, stack: AsyncExitStack) -> None:
        pool = await stack.enter_async_context(aclosing(self._pool))
        await pool.start()
        if self._sampler_errors:
            raise self._sampler_errors[0]
        client = await stack.enter_async_context(Client(pool.fallback or pool.servers[0]))
        stack.push_async_callback(self._cancel_tasks)
        self._tasks.append(asyncio.create_task(self._poll_snapshot(client)))
        if pool.fallback:
            self._tasks.append(asyncio.create_task(self._run_lookup("the API servers", pool.discover_servers(client))))

    async def _cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def _run_lookup(self, description: str, lookup: Awaitable[None]) -> None:
        self._pending_lookups.add(description)
        try:
            await lookup
            self._lookup_errors.pop(description, None)
        except ToolError as error:
            self._lookup_errors[description] = f"{description} could not be listed: {error}"
        self._pending_lookups.remove(description)

    async def _poll_snapshot(self, client: Client) -> None:
        async def update_snapshot() -> None:
            self.snapshot = await read_snapshot(client, seats=False)

        while True:
            await self._run_lookup("the fences and lanes", update_snapshot())
            deadline, duration = time.monotonic() + _SNAPSHOT_INTERVAL_SECONDS, 0.0
            while time.monotonic() < deadline:
                await asyncio.sleep(max(_LIMIT_INTERVAL_SECONDS, duration / _LIMIT_DUTY_CYCLE - duration))
                started = time.monotonic()
                await self._run_lookup("the current limits", self._update_limits(client))
                duration = time.monotonic() - started

    async def _update_limits(self, client: Client) -> None:
        """Reread the busiest lane levels from the watch cache. The role for triage may list, and may not watch."""
        if not (snapshot := self.snapshot):
            return
        active = list_active_levels(sampler.window for sampler in self._reported_samplers)
        names = [name for name in active if name == LEASE_LEVEL or parse_lane_name(name)][:_MAX_POLLED_LEVELS]
        selectors = {"fieldSelector": f"metadata.name={LEASE_LEVEL}"} if LEASE_LEVEL in names else {}
        if lanes := sorted(snapshot.lanes.keys() & map(parse_lane_name, names)):
            selectors["labelSelector"] = f"{LANE_LABEL} in ({','.join(lanes)})"
        for parameter, selector in selectors.items():
            listing = await list_objects(client, LEVELS, resourceVersion="0", **{parameter: selector})
            self.snapshot = snapshot = snapshot.with_changes(listing.objects.values())

    @property
    def _unanswered_samplers(self) -> list[Sampler]:
        """Those of discovered servers that have never answered. They are reported as a gap, without a window."""
        discovered = self._pool.servers if self._pool.fallback else []
        return [sampler for sampler in map(self._pool.samplers.get, discovered) if sampler and not sampler.has_answered]

    @property
    def _reported_samplers(self) -> list[Sampler]:
        return [sampler for sampler in self._pool.samplers.values() if sampler not in self._unanswered_samplers]

    def get_recording(self) -> Recording:
        for error in (*self._sampler_errors, *(task.exception() for task in self._tasks if task.done())):
            if error and not isinstance(error, ToolError):
                raise error  # a bug in a background task
        pending = [] if self.snapshot else [f"{name} were not listed in time" for name in sorted(self._pending_lookups)]
        failed = dict.fromkeys(f"cannot sample an API server: {error}" for error in self._sampler_errors)
        gaps = [*self._lookup_errors.values(), *pending, *failed]
        if unreachable := [sampler.window.address for sampler in self._unanswered_samplers]:
            gaps.append(f"an incident may be missed on {', '.join(unreachable)}, which cannot be reached from here")
        snapshot = self.snapshot or Snapshot()
        fences = [ObservedFence(fence.get_summary(), fence.levels) for fence in get_active_fences(snapshot)]
        shares = {name: lane.desired.spec.shares for name, lane in snapshot.lanes.items() if lane.desired}
        windows = [sampler.window for sampler in self._reported_samplers]
        return Recording(windows, fences, shares, gaps, get_observed_limits(snapshot, list_active_levels(windows)))

    async def wait_for_samples(self, min_seconds: float, max_seconds: float = 0.0) -> None:
        """Wait `min_seconds`, up to `max_seconds` while the cause is undecided, and always for a first result."""
        deadline = time.monotonic() + max_seconds
        await asyncio.sleep(min_seconds)
        while True:
            recording = self.get_recording()
            has_results = all(sampler.has_result for sampler in self._reported_samplers)
            if has_results and (time.monotonic() >= deadline or self._is_conclusive(recording)):
                return
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    def _is_conclusive(self, recording: Recording) -> bool:
        starting = any(server not in self._pool.samplers for server in self._pool.servers)
        pending = starting or self._pending_lookups or any(not s.window.errors for s in self._unanswered_samplers)
        windows = [window for window in recording.servers if window.dumps or window.scrapes]
        return not pending and all(
            len(window.probes) > 1 and diagnose_window(window, recording.fence_levels).is_conclusive
            for window in windows
        )


@asynccontextmanager
async def open_triage_session(
    options: ConnectionOptions, addresses: list[str], window_seconds: float
) -> AsyncIterator[TriageSession]:
    """If `addresses` is empty, the API servers are discovered."""
    async with AsyncExitStack() as stack:
        session = TriageSession(options, addresses, window_seconds)
        await session.start(stack)
        yield session
