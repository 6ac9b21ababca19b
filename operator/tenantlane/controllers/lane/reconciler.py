"""Reconciles a lane: fetch it, compute the desired spec, write the children, then write the status once."""

from collections import Counter, defaultdict

from tenantlane.apf.meta import find_condition
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.controllers.lane.applier import LaneApplier
from tenantlane.controllers.lane.drift import DriftRepairer
from tenantlane.controllers.lane.reconcile_result import (
    ReconcileResult,
    check_schemas_observed,
    describe_conflict,
    describe_write_failure,
    get_batch_seconds,
)
from tenantlane.controllers.status_writer import StatusWriter
from tenantlane.controllers.writer import NotWritableError, Writer
from tenantlane.lanes.admission_result import AdmissionResult, Reason
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.resolved_spec import ResolvedSpec
from tenantlane.lanes.status import build_lane_status
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.event_recorder import EventRecorder

# An idle API server sets Dangling within milliseconds, so Pending is written only after one of these delays.
_READY_PENDING_DELAY_SECONDS = 2.0
_UNREADY_PENDING_DELAY_SECONDS = 30.0


class LaneReconciler:
    def __init__(
        self, cache: ClusterCache, writer: Writer, recorder: EventRecorder, repairer: DriftRepairer, clock: Clock
    ) -> None:
        self.result_counts: Counter[str] = Counter(ok=0, error=0)
        self.appliers: dict[str, LaneApplier] = {}
        self.deferred_lanes: set[str] = set()
        """To be requeued when the running evaluation finishes."""
        self._cache, self._writer, self._recorder = cache, writer, recorder
        self._repairer, self._clock = repairer, clock
        self._status_writers: defaultdict[str, StatusWriter] = defaultdict(lambda: StatusWriter(writer, clock))

    async def reconcile(self, name: str) -> ReconcileResult:
        if not (fetched := self._fetch_lane(name)):
            return ReconcileResult()
        lane, admission_result, all_shares = fetched
        applier = self._get_applier(lane)

        desired_spec, batch_delay = self._get_desired_spec(lane, admission_result.resolved_spec, applier)

        has_failed, restored_spec = False, None
        if desired_spec:
            has_failed = await applier.apply_spec(lane, desired_spec)
            restored_spec = await applier.restore_spec(lane, admission_result.fallback)

        result = self._compute_result(
            lane, admission_result._replace(resolved_spec=desired_spec), restored_spec, applier
        )
        status_delay = await self._write_status(lane, result, all_shares, applier)

        self.result_counts["error" if has_failed else "ok"] += 1
        requeue_after = min(batch_delay, result.requeue_after or batch_delay) if batch_delay else result.requeue_after
        return result._replace(requeue_after=status_delay or requeue_after)

    def _fetch_lane(self, name: str) -> tuple[Lane, AdmissionResult, int] | None:
        """Return the lane, its admission result and the sum of all shares, or None if there is nothing to do yet."""
        snapshot, evaluation = self._cache.get_snapshot(), self._cache.evaluation
        lane = snapshot.lanes.get(name)
        if lane is None or lane.meta.is_deleting:
            self.appliers.pop(name, None)
            self._status_writers.pop(name, None)
            return None
        if not (self._writer.can_write and evaluation):
            raise NotWritableError
        evaluated_lane, admission_result = evaluation.lanes.get(name), evaluation.admission_results.get(name)
        if not admission_result or not evaluated_lane or evaluated_lane.generation_key != lane.generation_key:
            return None  # the next evaluation requeues it
        is_new_spec = admission_result.resolved_spec not in (None, lane.applied, snapshot.pending.get(lane.meta.uid))
        if is_new_spec and self._cache.is_evaluating:
            self.deferred_lanes.add(name)
            return None
        return lane, admission_result, evaluation.budget_usage.all_shares

    def _get_applier(self, lane: Lane) -> LaneApplier:
        if lane.name not in self.appliers or self.appliers[lane.name].generation_key != lane.generation_key:
            self.appliers[lane.name] = LaneApplier(lane, self._cache, self._writer, self._repairer, self._clock)
        return self.appliers[lane.name]

    def _get_desired_spec(
        self, lane: Lane, admitted: ResolvedSpec | None, applier: LaneApplier
    ) -> tuple[ResolvedSpec | None, float]:
        """While changes of the selected namespaces are batched, return the applied spec and the remaining seconds."""
        delay = applier.written_at + get_batch_seconds(lane, admitted) - self._clock.now() if admitted else 0.0
        is_batching = delay > 0 and lane.meta.uid not in self._cache.get_snapshot().pending
        return (lane.applied, delay) if is_batching else (admitted, 0.0)

    def _compute_result(
        self, lane: Lane, admission_result: AdmissionResult, restored_spec: ResolvedSpec | None, applier: LaneApplier
    ) -> ReconcileResult:
        desired_spec, snapshot, now = admission_result.resolved_spec, self._cache.get_snapshot(), self._clock.now()
        if desired_spec is None:
            result = ReconcileResult(admission_result, snapshot.pending.get(lane.meta.uid) or lane.applied)
        elif failure := applier.failure:
            reported = None if failure[1].status == 429 else describe_write_failure(*failure, restored_spec)
            result = ReconcileResult(reported, restored_spec or lane.applied, applier.backoff.get_delay(now))
        elif field_manager := applier.repair_limiter.conflicting_manager:
            reported = describe_conflict(desired_spec, field_manager)
            result = ReconcileResult(reported, desired_spec, applier.repair_limiter.get_delay(now))
        elif admission_result.reason is Reason.APPLIED and (pending := check_schemas_observed(desired_spec, snapshot)):
            applier.pending_since = applier.pending_since or now
            delay = _READY_PENDING_DELAY_SECONDS if lane.is_ready else _UNREADY_PENDING_DELAY_SECONDS
            remaining = applier.pending_since + delay - now
            should_wait = remaining > 0 and lane.ready_condition.get("reason") != Reason.PENDING
            result = ReconcileResult(requeue_after=remaining) if should_wait else ReconcileResult(pending, desired_spec)
        else:
            applier.pending_since = None
            result = ReconcileResult(admission_result, desired_spec)
        return result

    async def _write_status(self, lane: Lane, result: ReconcileResult, all_shares: int, applier: LaneApplier) -> float:
        """Return 0, or the delay until the rate limit allows the write."""
        if result.admission_result is None:
            return 0.0
        snapshot, now, reason = self._cache.get_snapshot(), self._clock.get_timestamp(), result.admission_result.reason
        status = build_lane_status(lane, result.admission_result, result.applied_spec, snapshot, all_shares, now)
        if not (delay := await self._status_writers[lane.name].write_status(lane, status)):
            if reason is not Reason.PENDING and reason != lane.ready_condition.get("reason"):
                event_type = "Normal" if reason in (Reason.APPLIED, Reason.SUSPENDED) else "Warning"
                self._recorder.record_event(lane, event_type, reason.value, find_condition(status, "Ready")["message"])
            if not (reason is Reason.PENDING and applier.failure):  # a write that timed out may still be committed
                self._cache.clear_pending_spec(lane)
        return delay
