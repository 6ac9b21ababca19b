"""Fills the cache from one long-lived run of kopf, and reports whether the cache is current.

kopf retries errors and broken connections itself. It is restarted only to relist: on becoming the leader, after an
etcd restore, when a CRD is installed or deleted, and when kopf itself fails.
"""

import asyncio
import logging
from collections import Counter
from typing import Any

from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import ApiError, Client, get_backoff_seconds
from tenantlane.runtime.cache import Cache
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.kopf_thread import run_kopf
from tenantlane.runtime.leader_election import LeaderElector
from tenantlane.runtime.scheme import Scheme, WatchedResource
from tenantlane.runtime.watch_events import ConnectionEvent, ListEvent, ObjectEvent, RestartEvent, WatchEventQueue

log = logging.getLogger(__name__)

_STALE_SECONDS = 60.0
_NOT_LISTED = "not listed yet"
_TERM_POLL_INTERVAL_SECONDS = 0.1
_POLL_INTERVAL_SECONDS = 2.0


class WatchManager:
    def __init__(
        self,
        options: ConnectionOptions,
        client: Client,
        scheme: Scheme,
        cache: Cache[Any],
        elector: LeaderElector,
        clock: Clock,
    ) -> None:
        self.term = -1
        """The elector's term at the last relist."""
        self.disconnect_count = 0
        self.list_counts = Counter(dict.fromkeys(scheme.resources, 0))
        self.missing_resources: set[WatchedResource] = set()
        """The resources whose CRD is not installed."""
        self._options, self._client, self._scheme, self._cache = options, client, scheme, cache
        self._elector, self._clock = elector, clock
        self._connected_at = dict.fromkeys(scheme.resources, clock.now())
        self._errors = dict.fromkeys(scheme.resources, _NOT_LISTED)
        self._reported_at = dict(self._connected_at)
        self._queue: WatchEventQueue | None = None

    @property
    def ages(self) -> dict[WatchedResource, float]:
        """Seconds since each resource's last successful list or watch request."""
        return {resource: self._clock.now() - connected_at for resource, connected_at in self._connected_at.items()}

    @property
    def errors(self) -> dict[WatchedResource, str]:
        """Why the cache may be stale; empty while it is current."""
        stalled = {resource: "the watch has stalled" for resource, age in self.ages.items() if age > _STALE_SECONDS}
        return stalled | self._errors

    def request_restart(self, reason: str) -> None:
        if self._queue:
            self._queue.events.put_nowait(RestartEvent(reason))

    async def run(self) -> None:
        failure_count = 0
        while True:
            started_at = self._clock.now()
            self.term, self._errors = self._elector.term, dict.fromkeys(self._scheme.resources, _NOT_LISTED)
            self._cache.reset()
            with run_kopf(self._options, self._scheme) as self._queue:
                tasks = [asyncio.create_task(poll()) for poll in (self._poll_term, self._poll_crds, self._poll_kopf)]
                try:
                    reason = await self._process_events(self._queue)
                finally:
                    for task in tasks:
                        task.cancel()
            log.info("Relisting all resources: %s", reason)
            self._errors = dict.fromkeys(self._scheme.resources, reason)
            failure_count = failure_count + 1 if self._clock.now() - started_at < _STALE_SECONDS else 0
            await self._clock.sleep(get_backoff_seconds(failure_count, 4.0))

    async def _process_events(self, queue: WatchEventQueue) -> str:
        """Return the reason of the first RestartEvent."""
        while True:
            match await queue.events.get():
                case ObjectEvent(obj, is_deleted):
                    (self._cache.remove if is_deleted else self._cache.put)(obj)
                case ListEvent(resource, objects, version):
                    self.list_counts[resource] += 1
                    self._cache.replace(resource.kind, objects, version)
                    self._record_connection(resource, "")
                case ConnectionEvent(resource, error):
                    self._record_connection(resource, error)
                case RestartEvent(reason):
                    return reason

    def _record_connection(self, resource: WatchedResource, error: str) -> None:
        self._reported_at[resource] = self._clock.now()
        if not error:
            self._connected_at[resource] = self._clock.now()
            self._errors.pop(resource, None)
        elif error != self._errors.get(resource):
            log.warning("Cannot watch %s: %s", resource.plural, error)
            self._errors[resource] = error
            self.disconnect_count += 1

    async def _poll_term(self) -> None:
        while self.term == self._elector.term:
            await self._clock.sleep(_TERM_POLL_INTERVAL_SECONDS)
        self.request_restart("this replica became the leader")

    async def _poll_kopf(self) -> None:
        """Each resource reports a watch or an error periodically, unless kopf has hung or never discovered it."""
        self._reported_at = dict.fromkeys(self._scheme.resources, self._clock.now())
        while self._clock.now() - min(self._reported_at.values()) < _STALE_SECONDS:
            await self._clock.sleep(_POLL_INTERVAL_SECONDS)
        self.request_restart(f"a watch has stalled for {_STALE_SECONDS:.0f} s")

    async def _poll_crds(self) -> None:
        """kopf runs discovery once, at startup. The CRD of an unlisted resource is missing, or was installed since."""
        self.missing_resources, api_version = set(), self._scheme.custom_api_version
        custom = [resource for resource in self._scheme.resources if resource.api_version == api_version]
        while unlisted := self.missing_resources | {
            resource for resource in custom if self._errors.get(resource) == _NOT_LISTED
        }:
            started_at = self._clock.now()
            try:
                group = await self._client.get_or_none(f"/apis/{api_version}") or {}
                served = {entry["name"] for entry in group.get("resources", ())}
                for resource in unlisted:
                    self._update_crd_state(resource, is_served=resource.plural in served)
            except ApiError:
                pass  # the watches report it
            await self._clock.sleep(max(0.0, started_at + _POLL_INTERVAL_SECONDS - self._clock.now()))

    def _update_crd_state(self, resource: WatchedResource, *, is_served: bool) -> None:
        if is_served and resource in self.missing_resources:
            self.request_restart(f"the {resource.kind} CRD is installed")
        elif not is_served:
            if resource not in self.missing_resources:
                log.warning("The %s CRD is not installed; waiting for it", resource.kind)
                self.missing_resources.add(resource)
                self._cache.replace(resource.kind, (), 0)
            self._record_connection(resource, "")
