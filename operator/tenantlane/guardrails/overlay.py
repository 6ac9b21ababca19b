"""Simulate applying objects to a snapshot, or deleting them from it."""

from collections.abc import Iterable
from dataclasses import replace

from tenantlane.apf import bootstrap
from tenantlane.apf.meta import Meta
from tenantlane.apf.objects import FlowSchema, Level
from tenantlane.guardrails.rules.autoupdate import get_bootstrap_object
from tenantlane.lanes.children import find_by_child_names, get_owner_lane
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.snapshot import Object, Snapshot


def simulate_apply(base: Snapshot, objects: Iterable[Object]) -> Snapshot:
    return base.with_changes(
        _update_object(old, obj, base) if (old := base.find_object(obj.kind, obj.name)) else _create_object(obj)
        for obj in objects
    )


def _create_object(new: Object) -> Object:
    """The server drops the status, UID and creation time of a copied lane, so it does not count as admitted."""
    if not isinstance(new, Lane):
        return new
    meta = Meta(new.name, labels=new.meta.labels, annotations=new.meta.annotations)
    return replace(new, meta=meta, applied=None, status={})


def _update_object(old: Object, new: Object, base: Snapshot) -> Object:
    """An apply keeps the stored object's identity, its status, and the server's autoupdate annotation."""
    annotations = dict(new.meta.annotations)
    if (
        isinstance(old, FlowSchema | Level)
        and get_bootstrap_object(old, base)
        and bootstrap.AUTOUPDATE_ANNOTATION in old.meta.annotations
    ):
        annotations.setdefault(bootstrap.AUTOUPDATE_ANNOTATION, old.meta.annotations[bootstrap.AUTOUPDATE_ANNOTATION])
    meta = replace(old.meta, labels=new.meta.labels, annotations=annotations)
    if isinstance(old, Lane) and isinstance(new, Lane):
        meta = replace(meta, generation=meta.generation + (old.desired != new.desired))
        return replace(new, meta=meta, applied=old.applied, status=old.status)
    return replace(new, meta=meta)


def simulate_delete(base: Snapshot, objects: Iterable[Object]) -> Snapshot:
    """Deletion cascades from a lane to its children, and the server recreates a deleted bootstrap object."""
    objects = list(objects)
    lanes = [obj.name for obj in objects if isinstance(obj, Lane)]
    children = [child for lane in lanes for child in find_by_child_names(lane, base) if get_owner_lane(child) == lane]
    originals = (get_bootstrap_object(obj, base) for obj in objects if isinstance(obj, FlowSchema | Level))
    return base.with_changes(filter(None, originals), [*objects, *children])
