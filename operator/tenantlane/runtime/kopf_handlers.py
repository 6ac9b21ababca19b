"""The kopf handlers. They only forward watch events to the cache.

All are `on.event` handlers, because every other handler type annotates or finalizes the objects that it watches.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import kopf

from tenantlane.client.transport import PAGE_SIZE, get_backoff_seconds
from tenantlane.runtime.scheme import WatchedResource
from tenantlane.runtime.watch_middleware import INACTIVITY_TIMEOUT_SECONDS, WATCH_TIMEOUT_SECONDS


def build_handler_registry(resources: Iterable[WatchedResource]) -> kopf.OperatorRegistry:
    registry = kopf.OperatorRegistry()
    kopf.on.startup(registry=registry)(_configure_kopf)
    kopf.on.login(registry=registry)(_get_session)
    for resource in resources:
        group, _, version = resource.api_version.rpartition("/")
        register = kopf.on.event(group, version, resource.plural, id=resource.plural, param=resource, registry=registry)
        register(_forward_event)
    return registry


async def _configure_kopf(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False
    settings.scanning.disabled = True  # scanning needs permission to watch every CRD
    settings.process.ultimate_exiting_timeout = None
    settings.networking.error_backoffs = _InfiniteBackoffs()
    settings.networking.request_timeout = 60
    settings.watching.chunk_size = PAGE_SIZE
    settings.watching.server_timeout = WATCH_TIMEOUT_SECONDS
    settings.watching.inactivity_timeout = INACTIVITY_TIMEOUT_SECONDS
    settings.queueing.idle_timeout = 0.1
    # With the default name, kopf removes other kopf operators' finalizers from watched objects.
    settings.persistence.finalizer = "tenantlane.io/unused"
    settings.persistence.diffbase_storage = _NoDiffBase()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])


async def _get_session(memo: Any, **_: Any) -> kopf.AiohttpSession:
    return kopf.AiohttpSession(server=memo.server, aiohttp_session=memo.session)


async def _forward_event(event: Any, memo: Any, param: Any = None, **_: Any) -> None:
    """An event with no type comes from a list, which the middleware has already forwarded."""
    if event["type"]:
        memo.queue.put_manifest(param.kind, event["object"], is_deleted=event["type"] == "DELETED")


class _InfiniteBackoffs:
    def __iter__(self) -> Iterator[float]:
        return (get_backoff_seconds(attempt, 3.0) for attempt in itertools.count(1))


class _NoDiffBase(kopf.DiffBaseStorage):
    """By default kopf parses an annotation that anyone may have written, and drops the event if that fails."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None

    def store(self, **_: Any) -> None:
        return None
