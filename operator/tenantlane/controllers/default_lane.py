"""Creates, updates and deletes the default lane's TenantLane. The lane controller does the rest."""

import asyncio
import logging
from contextlib import suppress

from tenantlane.apf.meta import Json
from tenantlane.client.transport import ApiError, Client
from tenantlane.cluster.containment_writer import suppress_statuses
from tenantlane.cluster.resources import LANES
from tenantlane.cluster.write_requests import WriteRequest, build_delete_request, build_patch_request
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.controllers.writer import NotWritableError, Writer
from tenantlane.lanes.default_lane import (
    BY_FLAG,
    BY_POLICY,
    DefaultLaneState,
    build_default_lane,
    get_default_lane_state,
    is_managed_default_lane,
)
from tenantlane.lanes.lane import INCIDENT_LABEL, Lane, parse_lane
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.rate_limiters import BucketRateLimiter, ExponentialBackoff
from tenantlane.runtime.watches import WatchManager

log = logging.getLogger(__name__)

_RESYNC_SECONDS = 1.0
_MIN_INTERVAL_SECONDS = 0.2
"""So that a burst of changes to the cache costs little."""
_OWNER = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "name": "tenantlane"}
"""An object that every install has, so that an uninstall garbage-collects the lane."""


class DefaultLaneController:
    def __init__(
        self,
        client: Client,
        cache: ClusterCache,
        writer: Writer,
        watches: WatchManager,
        clock: Clock,
        *,
        is_forced: bool,
    ) -> None:
        """With `is_forced`, the lane is on regardless of the policy."""
        self._client, self._cache, self._writer, self._watches, self._clock = client, cache, writer, watches, clock
        self._is_forced = is_forced
        self._subscription = cache.subscribe()
        self._write_limiter = BucketRateLimiter()
        self._write_error = ""
        self._unowned_uid = ""
        """The UID of a lane for which no owner was found, so that the lookup is not repeated."""

    @property
    def _is_enabled(self) -> bool:
        return self._is_forced or self._cache.get_snapshot().policy.default_lane.enabled

    def get_state(self) -> DefaultLaneState:
        lacks_crd = self._is_enabled and LANES in self._watches.missing_resources
        error = "the TenantLane CRD is not installed." if lacks_crd else self._write_error
        return get_default_lane_state(self._cache.get_snapshot(), is_enabled=self._is_enabled, write_error=error)

    async def run(self) -> None:
        backoff = ExponentialBackoff()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._subscription.wait_for_changes(), _RESYNC_SECONDS)
            try:
                with suppress(NotWritableError), suppress_statuses(409):  # the watch brings the newer version
                    await self._reconcile()
                backoff, self._write_error = ExponentialBackoff(), ""
            except ApiError as error:
                if str(error) != self._write_error:
                    log.warning("Cannot write TenantLane %s: %s", DEFAULT_LANE, error)
                self._write_error = str(error)
                await self._clock.sleep(backoff.record_failure(self._clock.now(), error))
            await self._clock.sleep(_MIN_INTERVAL_SECONDS)

    async def _reconcile(self) -> None:
        if not self._writer.can_write or LANES in self._watches.missing_resources:
            return
        stored = self._cache.get_snapshot().lanes.get(DEFAULT_LANE)
        if stored is None:
            # Without the CPU count, the lane's limit would need a second write.
            if self._is_enabled and self._cache.has_tried_server_metrics:
                await self._create_lane()
        elif is_managed_default_lane(stored) and not stored.meta.is_deleting:
            await (self._update_lane(stored) if self._is_enabled else self._delete_lane(stored))

    async def _create_lane(self) -> None:
        manifest = self._build_manifest()
        manifest["metadata"]["ownerReferences"] = await self._get_owners()
        await self._write_lane(WriteRequest("POST", LANES.path, manifest))

    async def _update_lane(self, stored: Lane) -> None:
        manifest, fields = self._build_manifest(), dict[str, object]()
        labels = {k: v for k, v in stored.meta.labels.items() if k != INCIDENT_LABEL} | manifest["metadata"]["labels"]
        if (stored.desired, stored.meta.labels) != (parse_lane(manifest).desired, labels):
            fields = {"/spec": manifest["spec"], "/metadata/labels": labels}
        if not stored.meta.owners and stored.meta.uid != self._unowned_uid:  # it may predate the install
            if owners := await self._get_owners():
                fields["/metadata/ownerReferences"] = owners
            else:
                self._unowned_uid = stored.meta.uid
        if fields:
            await self._write_lane(build_patch_request(stored, fields))

    async def _delete_lane(self, stored: Lane) -> None:
        with suppress_statuses(404):
            await self._writer.send_write(build_delete_request(stored))
        self._cache.remove(stored)

    async def _write_lane(self, write: WriteRequest) -> None:
        """Rate-limited, because another client or a mutating webhook may revert every write."""
        while delay := self._write_limiter.take_token(self._clock.now()):
            await self._clock.sleep(delay)
        self._cache.put(parse_lane(await self._writer.send_write(write)), is_response=True)

    def _build_manifest(self) -> Json:
        return build_default_lane(self._cache.get_snapshot(), BY_FLAG if self._is_forced else BY_POLICY)

    async def _get_owners(self) -> list[Json]:
        """Empty outside an install."""
        with suppress_statuses(403, 404):
            role = await self._client.get(f"/apis/{_OWNER['apiVersion']}/clusterroles/{_OWNER['name']}")
            return [_OWNER | {"uid": role["metadata"]["uid"]}]
        return []
