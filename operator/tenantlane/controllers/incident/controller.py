"""The incident controller: after each sample it calls `plan_remediation` and applies the result.

Every replica samples, so a new leader starts with full windows. Only the leader or an observe-only replica plans.
"""

import asyncio
import logging
from contextlib import suppress

from tenantlane.apf.objects import Subject
from tenantlane.client.transport import Client
from tenantlane.cluster.containment_writer import FenceChangedError, FenceWriter
from tenantlane.containment.plan import ContainmentPlan
from tenantlane.containment.remediation import plan_remediation
from tenantlane.containment.remediation_types import DetectorState, FenceUpdate, RemediationState
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.controllers.incident.incident_recorder import IncidentRecorder
from tenantlane.controllers.incident.server_monitor import ServerMonitor
from tenantlane.controllers.writer import NotWritableError, Writer
from tenantlane.errors import ToolError
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.runtime.clock import Clock

log = logging.getLogger(__name__)

_RESYNC_SECONDS = 2.0
_IDLE_TO_WORK_RATIO = 2.0
_RETRY_SECONDS = 10.0
_MAX_GAP_SECONDS = 20.0
"""After a longer gap between reconciles the detector state is reset, so that unobserved time resolves no incident."""
_PATCH_RETENTION_SECONDS = 60.0
"""Leadership that is lost in a flood is usually regained, so pending patches are kept for this long."""


class IncidentController:
    def __init__(
        self,
        client: Client,
        cache: ClusterCache,
        writer: Writer,
        servers: ServerMonitor,
        records: IncidentRecorder,
        clock: Clock,
    ) -> None:
        self.servers, self.records = servers, records
        self._cache, self._writer, self._clock = cache, writer, clock
        self._fence_writer = FenceWriter(client, writer.send_write)
        self._sampled = asyncio.Event()
        servers.pool.subscribe(lambda _: self._sampled.set())
        self._detector_state: DetectorState = {}
        self._failures: dict[Subject, tuple[float, str]] = {}

    async def run(self, *, observe_only: bool) -> None:
        last_reconcile = self._clock.now()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._sampled.wait(), _RESYNC_SECONDS)
            self._sampled.clear()
            if not self._cache.has_synced:
                continue
            self.records.emit_events()
            try:
                if observe_only or self._writer.can_write:
                    if self._clock.now() - last_reconcile > _MAX_GAP_SECONDS:
                        self._detector_state = {}
                    last_reconcile = self._clock.now()
                    await self._reconcile(observe_only=observe_only)
                elif self._clock.now() - last_reconcile > _PATCH_RETENTION_SECONDS:
                    self.records.discard_pending()
            except (NotWritableError, FenceChangedError):
                continue
            except Exception as error:  # no content of a window may stop the lane controller
                log.warning("Cannot reconcile incidents: %s", error, exc_info=not isinstance(error, ToolError))
                await self._clock.sleep(_RETRY_SECONDS)

    async def _reconcile(self, *, observe_only: bool) -> None:
        started, snapshot = self._clock.now(), self._cache.get_snapshot()
        self._failures = {s: failure for s, failure in self._failures.items() if started - failure[0] < _RETRY_SECONDS}
        failures = {subject: message for subject, (_, message) in self._failures.items()}
        state = RemediationState(snapshot, self.records.incidents, self._detector_state, observe_only, failures)
        actions = await asyncio.to_thread(
            plan_remediation, self.servers.windows, state, self._clock.get_wall_time().timestamp()
        )
        elapsed, self._detector_state = self._clock.now() - started, actions.detector_state
        self.records.add_patches(actions.incident_log.patches)
        self.records.prune_incidents(actions.pruned)
        self.records.emit_events()
        if actions.fences:
            await self._create_fences(actions.fences, snapshot)
        for update in actions.fence_updates:
            await self._update_fence(update, snapshot)
        await self._clock.sleep(elapsed * _IDLE_TO_WORK_RATIO)

    async def _create_fences(self, plans: list[ContainmentPlan], before: Snapshot) -> None:
        """Write all objects concurrently. The lane controller then sets the owner references of the children."""
        try:
            after = await self._fence_writer.create_fences(plans, before, single_step=True)
        except ToolError as error:
            self._failures |= dict.fromkeys((plan.subject for plan in plans), (self._clock.now(), str(error)))
            return
        for plan in plans:
            for desired in (*plan.children, plan.lane):
                if written := after.find_object(desired.kind, desired.name):
                    self._cache.put(written)
        self._sampled.set()

    async def _update_fence(self, update: FenceUpdate, snapshot: Snapshot) -> None:
        if update.settings:
            self._cache.put(await self._fence_writer.update_fence(update.fence, update.settings))
        else:
            for obj in await self._fence_writer.delete_fences([update.fence], snapshot):
                self._cache.remove(obj)
        self.records.add_patches(update.patches)
