"""Records Kubernetes Events. They are sent one at a time in the background, so they never block a reconcile."""

import asyncio
import itertools
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping

from tenantlane.apf.meta import Json
from tenantlane.client.transport import FIELD_MANAGER, ApiError, get_backoff_seconds
from tenantlane.runtime.cache import CachedObject
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.scheme import WatchedResource

log = logging.getLogger(__name__)

EventSink = Callable[[str, Json], Awaitable[object]]
"""Takes a collection path and an Event, and creates it."""

_MAX_QUEUED_EVENTS = 10_000
_MAX_ATTEMPTS = 8


class SinkUnavailableError(Exception):
    """The sink cannot write now. The recorder retries."""


def get_events_path(namespace: str | None = None) -> str:
    """Events of cluster-scoped objects must be in the namespace `default`."""
    return f"/api/v1/namespaces/{namespace or 'default'}/events"


class EventRecorder:
    def __init__(self, sink: EventSink, resources: Iterable[WatchedResource], clock: Clock) -> None:
        self._sink, self._clock = sink, clock
        self._api_versions = {resource.kind: resource.api_version for resource in resources}
        self._queue: asyncio.Queue[Json] = asyncio.Queue(_MAX_QUEUED_EVENTS)
        self._sequence = 0

    def get_reference(self, obj: CachedObject) -> Json:
        kind, meta = obj.kind, obj.meta
        return {"apiVersion": self._api_versions[kind], "kind": kind, "name": meta.name, "uid": meta.uid}

    def record_event(self, obj: CachedObject, event_type: str, reason: str, message: str) -> None:
        """Log the Event, and enqueue it."""
        level = logging.INFO if event_type == "Normal" else logging.WARNING
        fields = {"kind": obj.kind, "name": obj.meta.name, "reason": reason}
        log.log(level, "%s %s: %s: %s", obj.kind, obj.meta.name, reason, message, extra={"fields": fields})
        self.enqueue_event(self.get_reference(obj), event_type, reason, message, {})

    def enqueue_event(
        self, reference: Json, event_type: str, reason: str, message: str, labels: Mapping[str, str]
    ) -> None:
        """The Event is created in the namespace of `reference`. Event names sort by object, then by time."""
        self._sequence = max(self._sequence + 1, int(self._clock.get_wall_time().timestamp() * 1e9))
        now = self._clock.get_timestamp()
        event = {
            "metadata": {"name": f"{reference['name'][:200].rstrip('.-')}.{self._sequence:x}", "labels": labels},
            "involvedObject": reference,
            "type": event_type,
            "reason": reason,
            "message": message[:1024],
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        if not self._queue.full():
            self._queue.put_nowait(event)

    async def run(self) -> None:
        while True:
            await self._write_event(await self._queue.get())

    async def _write_event(self, event: Json) -> None:
        reference = event["involvedObject"]
        for attempt in itertools.count(1):
            try:
                await self._sink(get_events_path(reference.get("namespace")), event)
            except (ApiError, SinkUnavailableError) as error:
                is_permanent = isinstance(error, ApiError) and error.is_client_error and error.status != 429
                if not is_permanent and attempt < _MAX_ATTEMPTS:
                    await self._clock.sleep(get_backoff_seconds(attempt, 5.0, error))
                    continue
                log.warning("Dropped an Event for %s: %s", reference["name"], error)
            return
