"""The lane controller: enqueues each lane that a change may affect, and runs the reconcile workers."""

import asyncio
import logging

from tenantlane.apf.objects import FlowSchema, Level
from tenantlane.client.transport import ApiError
from tenantlane.controllers.cluster_cache import EVALUATION_KEY, ClusterCache
from tenantlane.controllers.lane.drift import DriftRepairer
from tenantlane.controllers.lane.reconciler import LaneReconciler
from tenantlane.controllers.writer import NotWritableError, StaleObjectError, Writer
from tenantlane.guardrails.evaluator import Evaluation
from tenantlane.lanes.desired_state import LEASE_LEVEL, parse_lane_name
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.event_recorder import EventRecorder
from tenantlane.runtime.rate_limiters import ExponentialBackoff
from tenantlane.runtime.workqueue import WorkQueue

log = logging.getLogger(__name__)

_WORKER_COUNT = 16
_LEASE_LEVEL_KEY = f"/{LEASE_LEVEL}"  # not a valid lane name
_MAX_IMMEDIATE_STALE_RETRIES = 4
_POLL_INTERVAL_SECONDS = 0.1
_SEATS_RESYNC_INTERVAL_SECONDS = 10.0
_BACKLOG_LANE_COUNT, _BACKLOG_TIMEOUT_SECONDS = 100, 1.0


class LaneController:
    def __init__(self, cache: ClusterCache, writer: Writer, recorder: EventRecorder, clock: Clock) -> None:
        self.queue = WorkQueue(clock)
        self.repairer = DriftRepairer(cache, writer, recorder, clock)
        self.reconciler = LaneReconciler(cache, writer, recorder, self.repairer, clock)
        self._cache, self._writer, self._clock = cache, writer, clock
        self._subscription = cache.subscribe()
        self._backoffs: dict[str, ExponentialBackoff] = {}
        self._needs_resync = True
        """Keys were dropped because this replica could not write."""

    @property
    def _backlog_size(self) -> int:
        return len(self.queue) + len(self._cache.get_snapshot().pending)

    async def run(self) -> None:
        workers = [self.queue.run_worker(self._process_key) for _ in range(_WORKER_COUNT)]
        await asyncio.gather(self._enqueue_changes(), self._resync_when_writable(), self._resync_seats(), *workers)

    async def wait_for_backlog(self) -> None:
        """Delay the caller while many lanes are queued or pending: evaluations and Events compete with them for CPU."""
        deadline = self._clock.now() + _BACKLOG_TIMEOUT_SECONDS
        while self._backlog_size > _BACKLOG_LANE_COUNT and self._clock.now() < deadline:
            await self._clock.sleep(_POLL_INTERVAL_SECONDS)

    def _enqueue_all(self) -> None:
        for key in (_LEASE_LEVEL_KEY, *self._cache.get_snapshot().lanes, *self.reconciler.appliers):
            self.queue.add(key)

    async def _enqueue_changes(self) -> None:
        previous: Evaluation | None = None
        while True:
            keys = await self._subscription.wait_for_changes()
            for kind, name in keys:
                if kind in (FlowSchema.kind, Level.kind) and (lane := parse_lane_name(name)):
                    self.queue.add(lane)
                elif (kind, name) == (Level.kind, LEASE_LEVEL):
                    self.queue.add(_LEASE_LEVEL_KEY)
                elif kind in (FlowSchema.kind, Level.kind) and not name:
                    self._enqueue_all()
            if EVALUATION_KEY in keys and (evaluation := self._cache.evaluation):
                for name in (*sorted(self.reconciler.deferred_lanes), *_get_changed_lanes(previous, evaluation)):
                    self.queue.add(name)
                previous, self.reconciler.deferred_lanes = evaluation, set()

    async def _resync_when_writable(self) -> None:
        while True:
            if self._needs_resync and self._writer.can_write:
                self._needs_resync = False
                self._enqueue_all()
            await self._clock.sleep(_POLL_INTERVAL_SECONDS)

    async def _resync_seats(self) -> None:
        """Any level's shares change every lane's status.seats, so that field is updated only periodically."""
        synced = None
        while True:
            await self._clock.sleep(_SEATS_RESYNC_INTERVAL_SECONDS)
            if evaluation := self._cache.evaluation:
                current = evaluation.budget_usage.all_shares, self._cache.get_snapshot().server.seats
                if current != synced and not self.queue:
                    synced = current
                    self._enqueue_all()

    async def _process_key(self, key: str) -> float | None:
        """Return the seconds after which to requeue `key`, if any."""
        reconcile = self.repairer.repair_lease_level() if key == _LEASE_LEVEL_KEY else self.reconciler.reconcile(key)
        try:
            result = await reconcile
        except NotWritableError:
            self._needs_resync = True
            return None
        except StaleObjectError:
            delay = self._backoffs.setdefault(key, ExponentialBackoff()).record_failure(self._clock.now())
            return delay if self._backoffs[key].failure_count > _MAX_IMMEDIATE_STALE_RETRIES else 0.0
        except Exception as error:  # one failing lane must not stop a worker
            self.reconciler.result_counts["error"] += 1
            log.warning("Cannot reconcile %s: %s", key.strip("/"), error, exc_info=not isinstance(error, ApiError))
            return self._backoffs.setdefault(key, ExponentialBackoff()).record_failure(self._clock.now(), error)
        self._backoffs.pop(key, None)
        return result.requeue_after


def _get_changed_lanes(old: Evaluation | None, new: Evaluation) -> list[str]:
    if old is None:
        return list(new.admission_results)
    changed = (
        name
        for name, admission_result in new.admission_results.items()
        if old.lanes.get(name) is not new.lanes[name] or old.admission_results.get(name) != admission_result
    )
    return [*changed, *(old.admission_results.keys() - new.admission_results.keys())]
