"""Writes the operator's incident patches in the background, and emits a log line and Events for each new entry.

A patch takes effect as soon as it is added, so metrics and the log do not wait for a slow server. With --observe-only
or without the CRD, the incidents are kept in memory.
"""

import logging
from collections.abc import Mapping, Sequence

from tenantlane.api.incident import Incident, IncidentStatus, TimelineEntry
from tenantlane.client.transport import Client, get_backoff_seconds
from tenantlane.cluster.containment_writer import suppress_statuses
from tenantlane.cluster.incident_store import write_incident_patches
from tenantlane.cluster.resources import INCIDENTS
from tenantlane.cluster.write_requests import build_delete_request
from tenantlane.containment.incident_records import IncidentLog, IncidentPatch, get_subject
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.controllers.writer import NotWritableError, Writer
from tenantlane.errors import ToolError
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.event_recorder import EventRecorder
from tenantlane.runtime.watches import WatchManager

log = logging.getLogger(__name__)

_FLUSH_INTERVAL_SECONDS = 0.25
_TENANT_EVENTS = {
    "Opened": ("Warning", "RequestLoop", "{summary} Watch instead of polling, and back off on errors."),
    "Reopened": ("Warning", "RequestLoop", "{summary} Watch instead of polling, and back off on errors."),
    "Fenced": ("Warning", "Fenced", "The API server now runs only a few requests of {subject} at a time. {summary}"),
    "Expired": ("Normal", "Released", "The API server no longer throttles the requests of {subject}."),
    "Released": ("Normal", "Released", "The API server no longer throttles the requests of {subject}."),
}


class IncidentRecorder:
    def __init__(
        self,
        client: Client,
        cache: ClusterCache,
        writer: Writer,
        watches: WatchManager,
        events: EventRecorder,
        clock: Clock,
    ):
        self._client, self._cache, self._writer, self._watches = client, cache, writer, watches
        self._events, self._clock = events, clock
        self._pending: list[IncidentPatch] = []
        self._pruned: Sequence[Incident] = ()
        self._emitted: Mapping[str, Incident] | None = None

    @property
    def incidents(self) -> Mapping[str, Incident]:
        return IncidentLog(self._cache.get_snapshot().incidents, self._pending).records

    def add_patches(self, patches: Sequence[IncidentPatch]) -> None:
        self._pending += patches

    def prune_incidents(self, prunable: Sequence[Incident]) -> None:
        names = {incident.name for incident in prunable}
        self._pending = [patch for patch in self._pending if patch.incident not in names]
        self._pruned = [incident for incident in prunable if incident.meta.uid]

    def discard_pending(self) -> None:
        """Another replica is the leader, and records incidents from its own samples."""
        self._pending, self._pruned = [], ()

    async def run(self) -> None:
        failures = 0
        while True:
            await self._clock.sleep(_FLUSH_INTERVAL_SECONDS)
            try:
                if self._writer.can_write and INCIDENTS not in self._watches.missing_resources:
                    await self._flush_pending()
                failures = 0
            except NotWritableError:
                continue
            except ToolError as error:
                failures += 1
                log.warning("Cannot write a FlowIncident: %s", error)
                await self._clock.sleep(get_backoff_seconds(failures, 60.0, error))

    async def _flush_pending(self) -> None:
        patches, prunable, self._pruned = list(self._pending), self._pruned, ()
        for incident in await write_incident_patches(
            self._client, self._writer.send_write, self._cache.get_snapshot().incidents, patches
        ):
            self._cache.put(incident)
        self._pending = [patch for patch in self._pending if patch not in patches]
        for incident in prunable:
            with suppress_statuses(409):  # it has been updated, so it stays in the cache
                with suppress_statuses(404):
                    await self._writer.send_write(build_delete_request(incident))
                self._cache.remove(incident)

    def emit_events(self) -> None:
        """Covers the entries of `contain` and `release` too, but not those that existed when this replica started."""
        records = self.incidents
        emitted, self._emitted = records if self._emitted is None else self._emitted, records
        for name, record in records.items():
            known = emitted[name].status.timeline if name in emitted else []
            for entry in [] if emitted.get(name) is record else (e for e in record.status.timeline if e not in known):
                fields = {"kind": Incident.kind, "name": name, "reason": entry.action}
                log.warning("FlowIncident %s: %s: %s", name, entry.action, entry.message, extra={"fields": fields})
                if self._writer.is_leader:
                    self._emit_tenant_event(record.status, entry)

    def _emit_tenant_event(self, status: IncidentStatus, entry: TimelineEntry) -> None:
        """Events are all that a tenant can read. The --reason of a manual fence is not included."""
        subject = get_subject(status)
        if subject and subject.namespace and entry.action in _TENANT_EVENTS:
            kind, reason, message = _TENANT_EVENTS[entry.action]
            target = ("Namespace", subject.namespace) if subject.name == "*" else ("ServiceAccount", subject.name)
            involved_object = {"apiVersion": "v1", "kind": target[0], "name": target[1], "namespace": subject.namespace}
            text = message.format(subject=status.subject, summary=status.summary if status.evidence else "")
            self._events.enqueue_event(involved_object, kind, reason, text.strip(), {})
