"""Writes the children of one lane that differ from a resolved spec, with backoff and drift rate limiting."""

import logging

from tenantlane.apf.objects import FlowSchema
from tenantlane.client.transport import FIELD_MANAGER
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.controllers.lane.drift import DriftRepairer
from tenantlane.controllers.lane.reconcile_result import TRANSIENT_STATUSES
from tenantlane.controllers.writer import StaleObjectError, WriteFailure, Writer
from tenantlane.lanes.desired_state import LEASE_LEVEL
from tenantlane.lanes.diff import Change, compute_changes, merge_steps
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.resolved_spec import ResolvedSpec
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.rate_limiters import ExponentialBackoff, RepairRateLimiter

log = logging.getLogger(__name__)


class LaneApplier:
    """One for each generation of a lane, so that an edit never inherits a backoff."""

    def __init__(self, lane: Lane, cache: ClusterCache, writer: Writer, repairer: DriftRepairer, clock: Clock) -> None:
        self.generation_key = lane.generation_key
        self.backoff, self.repair_limiter = ExponentialBackoff(), RepairRateLimiter()
        self.failure: WriteFailure | None = None
        self.written_at = float("-inf")
        self.pending_since: float | None = None
        self._cache, self._writer, self._repairer, self._clock = cache, writer, repairer, clock
        self._is_in_sync = False
        """The children have matched the spec, so any later difference is drift."""

    async def apply_spec(self, lane: Lane, resolved_spec: ResolvedSpec) -> bool:
        """Do nothing during a backoff. Return whether a write was attempted and failed."""
        if self.backoff.get_delay(self._clock.now()):
            return False
        if resolved_spec != lane.applied:
            self._cache.set_pending_spec(lane, resolved_spec)
        self.failure = await self._dry_run_failure(lane, resolved_spec) or await self._write_spec(lane, resolved_spec)
        if self.failure:
            log.warning("TenantLane %s: %s", lane.name, self.failure[1])
            self.backoff.record_failure(self._clock.now(), self.failure[1])
        else:
            self.backoff = ExponentialBackoff()
        return self.failure is not None

    async def restore_spec(self, lane: Lane, fallback_spec: ResolvedSpec | None) -> ResolvedSpec | None:
        """While the API server rejects an edit, apply and repair `fallback_spec`. Return it if it is applied."""
        is_rejected = self.failure and self.failure[1].status not in TRANSIENT_STATUSES
        is_restored = is_rejected and fallback_spec and not await self._write_spec(lane, fallback_spec)
        return fallback_spec if is_restored else None

    def _diff_children(self, lane: Lane, resolved_spec: ResolvedSpec) -> list[Change]:
        diff = compute_changes(lane, resolved_spec, self._cache.get_snapshot())
        if diff is None:
            raise StaleObjectError  # a child's name was taken after the evaluation; the next one reports NameTaken
        return [change for change in diff if not (change.old and change.old.name == LEASE_LEVEL)]

    async def _dry_run_failure(self, lane: Lane, resolved_spec: ResolvedSpec) -> WriteFailure | None:
        """Dry-run the write that failed last, so that a retry does not partially apply the edit again."""
        if self.failure:
            failed, levels = self.failure[0].child, self._cache.get_snapshot().levels
            for change in self._diff_children(lane, resolved_spec):
                child = change.child
                would_dangle = isinstance(child, FlowSchema) and child.spec.level not in levels
                if (child.kind, child.name) == (failed.kind, failed.name) and not would_dangle:
                    return await self._writer.dry_run_change(change)
        return None

    async def _write_spec(self, lane: Lane, resolved_spec: ResolvedSpec) -> WriteFailure | None:
        diff = self._diff_children(lane, resolved_spec)
        if not diff:
            self._is_in_sync = True
            self.repair_limiter.record_no_drift(self._clock.now())
        if not diff or self.repair_limiter.get_delay(self._clock.now()):
            return None
        is_repair, existing = resolved_spec == lane.applied, [change.old.meta for change in diff if change.old]
        is_adoption = any((meta.controller or {}).get("uid") != lane.meta.uid for meta in existing)
        # The garbage collector may be ahead of the lane watch, and reverting its writes would delete orphans.
        if (is_repair or is_adoption) and await self._writer.refresh_object(lane):
            raise StaleObjectError
        needs_ordering = lane.applied or is_adoption or self.failure or resolved_spec.is_default
        use_one_step = self._writer.is_server_slow and not needs_ordering
        result = await self._writer.apply_changes(merge_steps(diff) if use_one_step else diff)
        if not is_repair:
            self.written_at = self._clock.now()
        # An operator's partial write, or an earlier release's desired state, is not drift.
        elif self._is_in_sync or all(meta.last_field_manager != FIELD_MANAGER for meta in existing):
            self._repairer.record_repairs(lane, result.applied, self.repair_limiter)
        self._is_in_sync = not result.failure and (self._is_in_sync or not result.stale)
        if result.stale and not result.failure:
            raise StaleObjectError
        return result.failure
