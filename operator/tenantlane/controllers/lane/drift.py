"""Records repaired drift, and repairs the Lease level, which no single lane owns."""

from collections import Counter
from collections.abc import Sequence

from tenantlane.client.transport import FIELD_MANAGER
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.controllers.lane.reconcile_result import ReconcileResult
from tenantlane.controllers.writer import StaleObjectError, Writer
from tenantlane.lanes.diff import Change, diff_lease_level
from tenantlane.lanes.snapshot import Object
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.event_recorder import EventRecorder
from tenantlane.runtime.rate_limiters import RepairRateLimiter


class DriftRepairer:
    def __init__(self, cache: ClusterCache, writer: Writer, recorder: EventRecorder, clock: Clock) -> None:
        self.repair_counts: Counter[str] = Counter(FlowSchema=0, PriorityLevelConfiguration=0)
        self._cache, self._writer, self._recorder, self._clock = cache, writer, recorder, clock
        self._lease_level_limiter = RepairRateLimiter()
        self._was_in_sync = False
        """Until then, a Lease level that we wrote last differs because an earlier release wrote it."""

    def record_repairs(self, owner: Object, repairs: Sequence[Change], limiter: RepairRateLimiter) -> None:
        for change in repairs:
            old, child = change.old, change.child
            self.repair_counts[child.kind] += 1
            drift = (
                "was deleted" if old is None else f"was changed by {old.meta.last_field_manager or 'another client'}"
            )
            message = f"{child.kind} {child.name} {drift}, and is restored."
            self._recorder.record_event(owner, "Warning", "Repaired", message)
        if repairs:
            limiter.record_repair(self._clock.now(), repairs[0].old.meta.last_field_manager if repairs[0].old else "")

    async def repair_lease_level(self) -> ReconcileResult:
        change, limiter = diff_lease_level(self._cache.get_snapshot()), self._lease_level_limiter
        if change is None:
            self._was_in_sync = True
            limiter.record_no_drift(self._clock.now())
        elif not limiter.get_delay(self._clock.now()):
            result = await self._writer.apply_changes([change])
            if result.failure:
                raise result.failure[1]
            if result.stale:
                raise StaleObjectError
            is_upgrade = change.old and change.old.meta.last_field_manager == FIELD_MANAGER and not self._was_in_sync
            self.record_repairs(result.present[0], () if is_upgrade else result.applied, limiter)
        return ReconcileResult(requeue_after=limiter.get_delay(self._clock.now()) or None)
