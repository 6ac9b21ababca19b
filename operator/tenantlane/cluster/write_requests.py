"""Builds write requests. Each fails with 409 Conflict if the object has changed since it was read."""

from typing import Any, NamedTuple

from tenantlane.apf.codec import dump_manifest, dump_spec
from tenantlane.apf.meta import Json
from tenantlane.apf.moved_limit import MOVED_LIMIT_ANNOTATION, format_moved_limit
from tenantlane.apf.objects import Level, MovedLimit
from tenantlane.client.transport import MergePatch
from tenantlane.cluster.resources import RESOURCES_BY_KIND
from tenantlane.lanes.diff import Change
from tenantlane.lanes.snapshot import Object

_REMOVE_MOVED_LIMIT = {"op": "remove", "path": f"/metadata/annotations/{MOVED_LIMIT_ANNOTATION.replace('/', '~1')}"}


class WriteRequest(NamedTuple):
    method: str
    path: str
    body: Any


def get_object_path(obj: Object) -> str:
    return f"{RESOURCES_BY_KIND[obj.kind].path}/{obj.name}"


def build_change_request(change: Change) -> WriteRequest:
    old, new, _ = change
    if old is None:
        return WriteRequest("POST", RESOURCES_BY_KIND[change.child.kind].path, dump_manifest(change.child))
    if new is None:
        return build_delete_request(old)
    # The spec is replaced whole: an apply or a merge would keep a field that someone else added.
    fields = {
        "/spec": dump_spec(new.spec),
        "/metadata/labels": dict(new.meta.labels),
        "/metadata/ownerReferences": new.meta.owners,
    }
    request = build_patch_request(old, fields)
    if MOVED_LIMIT_ANNOTATION in old.meta.annotations:  # the new spec has the resting limit
        request.body.append(_REMOVE_MOVED_LIMIT)
    return request


def build_limit_request(level: Level, moved_limit: MovedLimit | None) -> WriteRequest:
    """Set the borrowing limit and its annotation, and nothing else. None returns the level to its resting limit."""
    percent = moved_limit.borrowing_percent if moved_limit else level.spec.borrowing_percent
    annotation = format_moved_limit(level.spec.borrowing_percent or 0, moved_limit) if moved_limit else None
    metadata = {
        "resourceVersion": str(level.meta.resource_version),
        "annotations": {MOVED_LIMIT_ANNOTATION: annotation},
    }
    patch = MergePatch(metadata=metadata, spec={"limited": {"borrowingLimitPercent": percent}})
    return WriteRequest("PATCH", get_object_path(level), patch)


def build_delete_request(obj: Object) -> WriteRequest:
    return WriteRequest(
        "DELETE",
        get_object_path(obj),
        {"preconditions": {"uid": obj.meta.uid, "resourceVersion": str(obj.meta.resource_version)}},
    )


def build_status_request(obj: Object, status: Json) -> WriteRequest:
    return WriteRequest("PATCH", f"{get_object_path(obj)}/status", _build_json_patch(obj, {"/status": status}))


def build_patch_request(obj: Object, fields: Json) -> WriteRequest:
    """`fields` maps JSON pointers to their new values."""
    return WriteRequest("PATCH", get_object_path(obj), _build_json_patch(obj, fields))


def _build_json_patch(obj: Object, fields: Json) -> list[Json]:
    fields = {"/metadata/resourceVersion": str(obj.meta.resource_version), **fields}
    return [{"op": "add", "path": path, "value": value} for path, value in fields.items()]
