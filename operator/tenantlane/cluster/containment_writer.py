"""Creates, updates and deletes fences, for `contain`, `release` and the operator.

Under a flood each round trip takes seconds, so independent writes are sent concurrently.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from tenantlane.apf.meta import Json
from tenantlane.apf.objects import Level
from tenantlane.client.transport import ApiError, Client
from tenantlane.cluster.apply import ApplyResult, apply_changes
from tenantlane.cluster.resources import LANES
from tenantlane.cluster.write_requests import WriteRequest, build_delete_request, build_patch_request, get_object_path
from tenantlane.containment.containment_lanes import SETTINGS_ANNOTATIONS, Fence, FenceSettings, get_deletion_batches
from tenantlane.containment.plan import ContainmentPlan
from tenantlane.errors import ToolError
from tenantlane.lanes.children import Child
from tenantlane.lanes.desired_state import get_child_name
from tenantlane.lanes.diff import Change, compute_changes, merge_steps
from tenantlane.lanes.lane import INCIDENT_LABEL, Lane, parse_lane
from tenantlane.lanes.snapshot import Object, Snapshot, parse_object

SendWrite = Callable[[WriteRequest], Awaitable[Json]]

_MAX_ATTEMPTS = 6


class FenceChangedError(ToolError):
    """A fence changed after the decision to delete it. The caller must decide again from the current state."""


class FenceWriter:
    def __init__(self, client: Client, send: SendWrite | None = None) -> None:
        """The operator passes its leader-only `send`. The commands pass none, and write with retries."""
        self._client, self._is_operator = client, send is not None
        self._send = send or (lambda write: client.write_with_retries(*write))

    async def create_fences(
        self, plans: Sequence[ContainmentPlan], snapshot: Snapshot, *, single_step: bool
    ) -> Snapshot:
        """Create the lanes concurrently with their children, and return the updated snapshot. Owners are set later.

        With `single_step` the schemas do not wait for their levels: they may dangle briefly, which saves a round trip.
        The children contain the flood without a lane, so they take effect even if the server rejects the lane.
        """
        for plan in plans:
            if plan.existing:  # first, or a running operator could expire the fence under its old settings
                await self.update_fence(plan.existing, plan.settings)
        new_plans = [plan for plan in plans if not (plan.without_lane or plan.lane.meta.uid)]
        creations = asyncio.gather(*(self._create_lane(plan) for plan in new_plans))
        try:
            result = await self._apply_changes(plans, self._get_changes(plans, snapshot, single_step=single_step))
            snapshot = snapshot.with_changes(result.present, result.deleted)
            if result.stale or result.failure:  # for example, a provider rejected a schema whose level was missing
                snapshot = await self._write_missing(plans, snapshot)
        finally:
            lanes = await creations
        return snapshot.with_changes(lanes)

    async def adopt_children(self, plans: Sequence[ContainmentPlan], snapshot: Snapshot) -> None:
        """Make each new lane the owner of its children, in one round trip.

        The patch tests the UID, not the resourceVersion, which changes when the server sets the Dangling condition.
        """

        async def set_owner(child: Child) -> None:
            test = {"op": "test", "path": "/metadata/uid", "value": child.meta.uid}
            owners = {"op": "add", "path": "/metadata/ownerReferences", "value": child.meta.owners}
            await self._send(WriteRequest("PATCH", get_object_path(child), [test, owners]))

        await asyncio.gather(
            *(set_owner(change.child) for change in self._get_changes(plans, snapshot, single_step=True))
        )

    async def _write_missing(self, plans: Sequence[ContainmentPlan], snapshot: Snapshot) -> Snapshot:
        """Write the missing objects. The operator may do the same, so after a conflict the diff is recomputed."""
        for _ in range(_MAX_ATTEMPTS):
            result = await self._apply_changes(plans, self._get_changes(plans, snapshot, single_step=False))
            if result.failure:
                raise result.failure[1]
            snapshot = snapshot.with_changes(result.present, result.deleted)
            if not result.stale:
                return snapshot
        raise create_conflict_error(f"update the objects of {', '.join(plan.lane.name for plan in plans)}")

    async def update_fence(self, fence: Fence, settings: FenceSettings) -> Object:
        """Replace the fence settings, keep other annotations, and clear `spec.suspend`."""
        kind, path = fence.primary_object.kind, get_object_path(fence.primary_object)

        async def patch_settings() -> Object:
            stored = await self._client.get(path)
            others = {
                k: v for k, v in stored["metadata"].get("annotations", {}).items() if k not in SETTINGS_ANNOTATIONS
            }
            fields: Json = {"/metadata/annotations": others | settings.annotations}
            fields |= {"/spec/suspend": False} if fence.lane else {}
            return parse_object(kind, await self._send(build_patch_request(parse_object(kind, stored), fields)))

        for _ in range(_MAX_ATTEMPTS):
            with suppress_statuses(409):
                return await patch_settings()
        raise create_conflict_error(f"update {fence.primary_object.kind} {fence.primary_object.name}")

    async def delete_fences(self, fences: Sequence[Fence], snapshot: Snapshot) -> list[Object]:
        """Delete the fences' objects, and return them. Raises FenceChangedError if the decision is out of date."""

        async def delete_object(obj: Object) -> None:
            current = obj
            for _ in range(_MAX_ATTEMPTS):
                with suppress_statuses(409):
                    with suppress_statuses(404):  # the garbage collector deleted it first
                        await self._send(build_delete_request(current))
                    return
                if not (refreshed := await self._reread_unchanged(obj, fences)):
                    return
                current = refreshed
            raise create_conflict_error(f"delete {obj.kind} {obj.name}")

        for fence in fences:
            if self._is_operator and not fence.lane:  # its settings are on a level, which is deleted last
                await self._reread_unchanged(fence.primary_object, fences)
        batches = get_deletion_batches(fences, snapshot)
        for objects in batches:
            await asyncio.gather(*map(delete_object, objects))
        return [obj for objects in batches for obj in objects]

    async def _reread_unchanged(self, obj: Object, fences: Sequence[Fence]) -> Object | None:
        """Return the current version of `obj`, or None if it is gone. Raise if the decision to delete it is stale.

        A new status, or adoption by the fence's own lane, does not affect the decision. New fence settings or a new
        owner invalidate the operator's decision that a fence has expired, but not a user's request to release it.
        """
        if not (manifest := await self._client.get_or_none(get_object_path(obj))):
            return None
        current = parse_object(obj.kind, manifest)
        old, new = obj.meta, current.meta
        changed = new.uid != old.uid or new.labels.get(INCIDENT_LABEL) != old.labels.get(INCIDENT_LABEL)
        if self._is_operator:
            uids = {fence.lane.meta.uid for fence in fences if fence.lane}
            changed |= new.annotations != old.annotations or (
                obj.kind == Lane.kind and new.generation != old.generation
            )
            changed |= bool(new.controller and new.controller != old.controller and new.controller["uid"] not in uids)
        if changed:
            raise FenceChangedError(f"{obj.kind} {obj.name} was not deleted: it changed after it was read")
        return current

    async def _create_lane(self, plan: ContainmentPlan) -> Lane:
        with suppress_statuses(409):  # a user and the operator have fenced the same client
            return parse_lane(await self._send(WriteRequest("POST", LANES.path, plan.manifest)))
        return parse_lane(await self._client.get(get_object_path(plan.lane)))

    def _get_changes(self, plans: Sequence[ContainmentPlan], snapshot: Snapshot, *, single_step: bool) -> list[Change]:
        pending: dict[tuple[str, str], Change] = {}  # several fences can require the Lease level
        for plan in plans:
            lane_changes = compute_changes(snapshot.lanes.get(plan.lane.name, plan.lane), plan.resolved_spec, snapshot)
            if lane_changes is None:
                raise ToolError(f"an unmanaged object has the name of a child of TenantLane {plan.lane.name}")
            pending |= {
                (c.child.kind, c.child.name): c for c in (merge_steps(lane_changes) if single_step else lane_changes)
            }
        return sorted(pending.values(), key=lambda change: change.step)

    async def _apply_changes(self, plans: Sequence[ContainmentPlan], pending: list[Change]) -> ApplyResult:
        """A new main level is also annotated with the fence settings, in case the fence has no lane."""
        annotations = {get_child_name(plan.lane.name): plan.settings.annotations for plan in plans}

        def send(write: WriteRequest) -> Awaitable[Json]:
            if write.method == "POST" and write.body["kind"] == Level.kind:
                write.body["metadata"]["annotations"] = annotations.get(write.body["metadata"]["name"], {})
            return self._send(write)

        return await apply_changes(self._client, send, pending)


def create_conflict_error(action: str, attempt_count: int = _MAX_ATTEMPTS) -> ToolError:
    return ToolError(f"failed to {action}: 409 Conflict on {attempt_count} attempts")


@contextmanager
def suppress_statuses(*statuses: int) -> Iterator[None]:
    """Suppress an ApiError whose status is in `statuses`."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise
