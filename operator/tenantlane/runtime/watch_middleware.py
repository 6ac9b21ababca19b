"""An aiohttp middleware that intercepts kopf's list and watch requests.

kopf does not signal the end of a list, so it never reports an object that was deleted while a watch could not resume.
It also does not report whether a watch is connected, or detect an etcd restore.
"""

import asyncio
import logging
import time

import aiohttp
import orjson

from tenantlane.client.transport import ApiError, Client
from tenantlane.runtime.cache import CachedObject
from tenantlane.runtime.scheme import WatchedResource
from tenantlane.runtime.watch_events import ConnectionEvent, ListEvent, RestartEvent, WatchEventQueue

log = logging.getLogger(__name__)

WATCH_TIMEOUT_SECONDS = 20
"""The timeoutSeconds of each watch request."""
INACTIVITY_TIMEOUT_SECONDS = 30
"""After this long without data, kopf closes a watch and resumes it on a new connection."""
_MIN_WATCH_INTERVAL_SECONDS = 1.0


class WatchMiddleware:
    def __init__(self, client: Client, queue: WatchEventQueue) -> None:
        self._client, self._queue = client, queue
        self._pages: dict[WatchedResource, list[CachedObject]] = {}
        self._watch_started_at: dict[WatchedResource, float] = {}

    async def __call__(self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        resource = next((r for r in self._queue.scheme.resources if request.url.path.endswith(r.path)), None)
        query = request.url.query
        try:
            if resource and "watch" in query:
                await self._check_resume_version(resource, int(query["resourceVersion"]))
            response = await send(request)
            if response.status >= 300 and response.status != 410 and (resource or response.status != 404):
                raise await ApiError.from_response(response)
        except (ApiError, aiohttp.ClientError, OSError) as error:
            if resource and isinstance(error, ApiError) and error.status == 404:
                self._queue.put(RestartEvent(f"the {resource.kind} CRD was deleted"))
            elif resource:
                self._queue.put(ConnectionEvent(resource, str(error) or type(error).__name__))
            else:
                log.warning("Cannot read %s: %s", request.url.path, error)
            await asyncio.sleep(error.retry_after if isinstance(error, ApiError) else 0)
            raise aiohttp.ClientConnectionError(str(error)) from error  # which kopf retries, unlike a 401
        if resource and response.ok and "watch" in query:
            self._watch_started_at[resource] = time.monotonic()
            self._queue.put(ConnectionEvent(resource, ""))
        elif resource and response.ok:
            self._add_page(resource, await response.read(), is_first="continue" not in query)
        return response

    def _add_page(self, resource: WatchedResource, body: bytes, *, is_first: bool) -> None:
        page = orjson.loads(body)
        objects = self._pages[resource] = [] if is_first else self._pages[resource]
        objects += (self._queue.scheme.parse_object(resource.kind, item) for item in page["items"] or ())
        if not page["metadata"].get("continue"):
            self._watch_started_at.pop(resource, None)
            self._queue.put(ListEvent(resource, self._pages.pop(resource), int(page["metadata"]["resourceVersion"])))

    async def _check_resume_version(self, resource: WatchedResource, version: int) -> None:
        """Unless the last watch ended at its timeout, check that the server has not reverted to before `version`."""
        now = time.monotonic()
        duration = now - self._watch_started_at.get(resource, now - WATCH_TIMEOUT_SECONDS)
        self._watch_started_at[resource] = float("-inf")  # until the next watch starts
        if not WATCH_TIMEOUT_SECONDS * 0.8 < duration < WATCH_TIMEOUT_SECONDS * 1.3:
            await asyncio.sleep(max(0.0, _MIN_WATCH_INTERVAL_SECONDS - duration))
            page = await self._client.get(resource.path, limit="1")
            if int(page["metadata"]["resourceVersion"]) < version:
                self._queue.put(RestartEvent("the server's resourceVersion has decreased, as after an etcd restore"))
