"""Sends all of the operator's writes, except those to the Lease.

Every write has a precondition on the cached object. A write that a slow server commits after a failover therefore
cannot overwrite what the next leader wrote.
"""

from collections.abc import Sequence
from functools import partial

from tenantlane.apf.meta import Json
from tenantlane.client.transport import ApiError, Client
from tenantlane.cluster.apply import ApplyResult, apply_changes
from tenantlane.cluster.write_requests import WriteRequest, build_status_request, get_object_path
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.controllers.install_conflict import InstallConflictDetector
from tenantlane.lanes.diff import Change
from tenantlane.lanes.snapshot import Object, parse_object
from tenantlane.runtime.event_recorder import SinkUnavailableError
from tenantlane.runtime.leader_election import LeaderElector
from tenantlane.runtime.watches import WatchManager

_WRITE_TIMEOUT_SECONDS = 30.0

WriteFailure = tuple[Change, ApiError]


class NotWritableError(SinkUnavailableError):
    """This replica is not the leader, or its cache may be stale."""


class StaleObjectError(Exception):
    """The cached object was stale. The cache now has its current state."""


class Writer:
    def __init__(
        self,
        client: Client,
        cache: ClusterCache,
        elector: LeaderElector,
        watches: WatchManager,
        detector: InstallConflictDetector,
    ) -> None:
        self.in_flight_count = 0
        self.is_closed = False
        self._client, self._cache, self._elector = client, cache, elector
        self._watches, self._detector = watches, detector

    @property
    def is_leader(self) -> bool:
        return self._elector.is_leader and not self._detector.conflicting_namespace

    @property
    def is_server_slow(self) -> bool:
        return self._elector.is_server_slow

    @property
    def can_write(self) -> bool:
        """The previous leader's last writes may not have reached our watches, so each term starts with a relist."""
        is_synced = self._watches.term == self._elector.term and self._cache.has_current_evaluation
        return is_synced and self.is_leader and not self._watches.errors and not self.is_closed

    async def send_write(self, write: WriteRequest, *, dry_run: bool = False) -> Json:
        if not self.can_write:
            raise NotWritableError
        self.in_flight_count += 1
        try:
            return await self._client.write(*write, timeout=_WRITE_TIMEOUT_SECONDS, dry_run=dry_run)
        finally:
            self.in_flight_count -= 1

    async def apply_changes(self, diff: Sequence[Change]) -> ApplyResult:
        """Put the responses in the cache without waiting for the watch."""
        result = await apply_changes(self._client, self.send_write, diff)
        self._update_cache(result)
        return result

    async def dry_run_change(self, change: Change) -> WriteFailure | None:
        """Raise StaleError on a conflict: the server detects it before admission, so the dry run proved nothing."""
        result = await apply_changes(self._client, partial(self.send_write, dry_run=True), [change])
        if result.stale:
            self._update_cache(result)
            raise StaleObjectError
        return result.failure

    def _update_cache(self, result: ApplyResult) -> None:
        for obj in result.deleted:
            self._cache.remove(obj)
        for obj in result.present:
            self._cache.put(obj)

    async def patch_status(self, obj: Object, status: Json) -> int:
        """Return the new resourceVersion."""
        try:
            written = parse_object(obj.kind, await self.send_write(build_status_request(obj, status)))
        except ApiError as error:
            if error.status in (404, 409) and await self.refresh_object(obj):
                raise StaleObjectError from error
            raise
        self._cache.put(written, is_response=True)
        return written.meta.resource_version

    async def refresh_object(self, obj: Object) -> bool:
        """Read `obj` from the server into the cache. Return whether `obj` was stale."""
        manifest = await self._client.get_or_none(get_object_path(obj))
        if manifest is None:
            self._cache.remove(obj)
            return True
        current = parse_object(obj.kind, manifest)
        if current.meta.resource_version < obj.meta.resource_version:
            self._watches.request_restart(f"the resourceVersion of {obj.kind} {obj.name} has decreased")
        self._cache.put(current, is_response=True)
        return current.meta.resource_version != obj.meta.resource_version
