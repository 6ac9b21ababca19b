"""After each probe the leader asks the planner for a limit to move, and writes it."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from tenantlane.apf.objects import Level, MovedLimit
from tenantlane.apf.seats import compute_borrowing_percent, sum_shares
from tenantlane.client.transport import ApiError
from tenantlane.cluster.sampler_pool import SamplerPool
from tenantlane.cluster.write_requests import build_limit_request
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.controllers.limit.limit_reporter import LimitReporter
from tenantlane.controllers.writer import NotWritableError, StaleObjectError, Writer
from tenantlane.lanes.adaptive_levels import get_adaptive_bounds, get_limit_seats
from tenantlane.lanes.snapshot import Snapshot, parse_object
from tenantlane.limiter.planner import LevelLimit, LimitChange, Planner
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.event_recorder import EventRecorder
from tenantlane.runtime.rate_limiters import ExponentialBackoff

log = logging.getLogger(__name__)

_RESYNC_SECONDS = 1.0
_SHUTDOWN_TIMEOUT_SECONDS = 5.0
"""Well within a pod's grace period."""


class LimitController:
    def __init__(
        self, cache: ClusterCache, writer: Writer, recorder: EventRecorder, pool: SamplerPool, clock: Clock
    ) -> None:
        self.change_counts: Counter[str] = Counter(up=0, down=0)
        self.planner, self.reporter = Planner(), LimitReporter(recorder)
        self._cache, self._writer, self._pool, self._clock = cache, writer, pool, clock
        self._sampled, self._reconciling = asyncio.Event(), asyncio.Lock()
        self._limits: tuple[Snapshot | None, dict[str, LevelLimit]] = None, {}
        self._backoff = ExponentialBackoff()
        pool.on_latency_sample = self._sampled.set

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._sampled.wait(), _RESYNC_SECONDS)
            self._sampled.clear()
            try:
                async with self._reconciling:
                    await self._reconcile()
            except (NotWritableError, StaleObjectError):
                continue
            except Exception as error:  # no response of a server may stop the lane controller
                log.warning("Cannot move a limit: %s", error, exc_info=not isinstance(error, ApiError))
                await self._clock.sleep(self._backoff.record_failure(self._clock.now(), error))

    async def restore_limits(self) -> None:
        """For a shutdown, after which nothing may move a limit back. `run` does nothing afterwards."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_TIMEOUT_SECONDS):
                await self._reconciling.acquire()
                moved = [level for level in self._cache.get_snapshot().levels.values() if level.moved_limit]
                await asyncio.gather(*(self._write_limit(level, None) for level in moved), return_exceptions=True)

    async def _reconcile(self) -> None:
        snapshot, now = self._cache.get_snapshot(), self._clock.now()
        limits = self._get_limits(snapshot) if self._writer.is_leader else {}
        histories = [list(prober.history) for prober in self._pool.probers.values()]
        target_latency = snapshot.policy.adaptive.target_latency_milliseconds / 1000
        change = self.planner.plan_change(limits, histories, target_latency, now)
        self._pool.should_probe, self._pool.is_busy = bool(limits), bool(self.planner.states)
        if not (self._writer.can_write and self.planner.can_write(now)):
            return
        has_counts = any(history and history[-1].counts for history in histories)
        if change:
            await self._apply_change(change, limits[change.level], snapshot)
        elif fixed := _find_fixed_level(snapshot, limits if has_counts or not self._pool.denied_urls else {}):
            self.planner.record_write(now)
            await self._write_limit(fixed, None)
        elif self.reporter.report_next(self.planner, limits, snapshot, now):
            self.planner.record_write(now)

    def _get_limits(self, snapshot: Snapshot) -> dict[str, LevelLimit]:
        if snapshot is not self._limits[0]:
            all_shares, levels = sum_shares(snapshot.levels), snapshot.levels
            limits = {
                name: LevelLimit(bounds, get_limit_seats(levels[name], all_shares, snapshot.server.seats))
                for name, bounds in get_adaptive_bounds(snapshot).items()
            }
            self._limits = snapshot, limits
        return self._limits[1]

    async def _apply_change(self, change: LimitChange, limit: LevelLimit, snapshot: Snapshot) -> None:
        level, seats = snapshot.levels[change.level], change.state.limit
        moved_limit = MovedLimit(compute_borrowing_percent(limit.bounds.floor, seats), str(change.state.reason))
        try:
            level = await self._write_limit(level, None if seats == limit.bounds.resting else moved_limit)
        finally:
            self.planner.record_write(self._clock.now())
        seats = get_limit_seats(level, sum_shares(snapshot.levels), snapshot.server.seats)
        change = change._replace(state=replace(change.state, limit=seats))
        self.planner.record_change(change, self._clock.now())
        self.reporter.add_change(change)
        self.change_counts["up" if change.state.limit > change.old_seats else "down"] += 1

    async def _write_limit(self, level: Level, moved_limit: MovedLimit | None) -> Level:
        try:
            written = parse_object(level.kind, await self._writer.send_write(build_limit_request(level, moved_limit)))
        except ApiError as error:
            if error.status in (404, 409) and await self._writer.refresh_object(level):
                raise StaleObjectError from error
            raise
        assert isinstance(written, Level)
        self._cache.put(written)
        self._backoff = ExponentialBackoff()
        return written


def _find_fixed_level(snapshot: Snapshot, limits: dict[str, LevelLimit]) -> Level | None:
    """Return a level whose limit is moved although it is no longer adaptive."""
    return next((level for name, level in snapshot.levels.items() if level.moved_limit and name not in limits), None)
