"""The events that the kopf thread sends to the operator's event loop."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from tenantlane.apf.meta import Json
from tenantlane.runtime.cache import CachedObject
from tenantlane.runtime.scheme import Scheme, WatchedResource


class ListEvent(NamedTuple):
    resource: WatchedResource
    objects: list[CachedObject]
    version: int


class ObjectEvent(NamedTuple):
    obj: CachedObject
    is_deleted: bool


class ConnectionEvent(NamedTuple):
    resource: WatchedResource
    error: str
    """Empty when a watch has started."""


class RestartEvent(NamedTuple):
    reason: str


WatchEvent = ListEvent | ObjectEvent | ConnectionEvent | RestartEvent


class WatchEventQueue:
    """Each run of kopf has its own, so late events from a stopped run are discarded."""

    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme
        self.events: asyncio.Queue[WatchEvent] = asyncio.Queue()
        self._loop = asyncio.get_running_loop()

    def put(self, event: WatchEvent) -> None:
        """Thread-safe."""
        with suppress(RuntimeError):  # the operator's event loop is closed
            self._loop.call_soon_threadsafe(self.events.put_nowait, event)

    def put_manifest(self, kind: str, manifest: Json, *, is_deleted: bool) -> None:
        try:
            self.put(ObjectEvent(self.scheme.parse_object(kind, manifest), is_deleted))
        except Exception as error:  # kopf would drop the event and leave the cache stale
            self.put(RestartEvent(f"cannot parse a {kind}: {error!r}"))
