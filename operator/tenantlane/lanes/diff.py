"""The ordered writes that bring a lane's children to the desired state."""

from dataclasses import replace
from enum import IntEnum, auto
from typing import NamedTuple

from tenantlane.apf.meta import Meta
from tenantlane.apf.objects import FlowSchema, Level
from tenantlane.lanes.children import (
    Child,
    find_by_child_names,
    find_foreign_lease_level,
    get_owner_lane,
    is_lease_level_in_use,
    render_children,
    render_lease_level,
)
from tenantlane.lanes.default_routes import EXCLUSION_SCHEMA_NAMES
from tenantlane.lanes.desired_state import LEASE_LEVEL, get_desired_state
from tenantlane.lanes.lane import INCIDENT_LABEL, Lane
from tenantlane.lanes.resolved_spec import ResolvedSpec
from tenantlane.lanes.snapshot import Snapshot


class WriteStep(IntEnum):
    """In this order no schema dangles, and a lane's levels never exceed both its old and its new shares.

    The writes of one step are sent concurrently, because during a flood each takes seconds.
    """

    SHRINK_LEVEL = auto()
    PREPARE = auto()
    """New and growing levels; and the schemas of the Lease level if it exists, so that they precede a flood.

    Also the default lane's exclusions, so that it takes no protected subject even if their write fails.
    """
    ROUTE = auto()
    DELETE_SCHEMA = auto()
    DELETE_LEVEL = auto()
    TRANSFER_SHARES = auto()
    """A level that grows by the shares of one that is deleted."""


class Change(NamedTuple):
    """One write: a creation has no `old`, a deletion no `new`."""

    old: Child | None
    new: Child | None
    step: WriteStep

    @property
    def child(self) -> Child:
        child = self.new or self.old
        assert child
        return child


def find_name_conflict(resolved_spec: ResolvedSpec, snapshot: Snapshot) -> Child | None:
    """Return an object that the lane does not own and whose name its desired state needs."""
    foreign = [
        child
        for child in find_by_child_names(resolved_spec.lane, snapshot)
        if get_owner_lane(child) != resolved_spec.lane
    ]
    shared = find_foreign_lease_level(snapshot)
    if not (foreign or shared):
        return None
    desired = get_desired_state(resolved_spec)
    conflicting = (
        child for child in foreign if child.name in (desired.levels if isinstance(child, Level) else desired.schemas)
    )
    return next(conflicting, shared if desired.uses_lease_level else None)


def compute_changes(lane: Lane, resolved_spec: ResolvedSpec, snapshot: Snapshot) -> list[Change] | None:
    """Return the changes sorted by step, or None on a name conflict."""
    if find_name_conflict(resolved_spec, snapshot):
        return None
    desired = render_children(lane, resolved_spec, snapshot)
    desired_keys = {(child.kind, child.name) for child in desired}
    owned = (old for old in find_by_child_names(lane.name, snapshot) if get_owner_lane(old) == lane.name)
    deletions = [
        Change(old, None, WriteStep.DELETE_LEVEL if isinstance(old, Level) else WriteStep.DELETE_SCHEMA)
        for old in owned
        if (old.kind, old.name) not in desired_keys
    ]
    deletes_level = any(change.step is WriteStep.DELETE_LEVEL for change in deletions)
    growth_step = WriteStep.TRANSFER_SHARES if deletes_level else WriteStep.PREPARE
    writes = [change for child in desired if (change := _diff_child(child, snapshot, growth_step))]
    return sorted([*writes, *deletions], key=lambda change: change.step)


def merge_steps(writes: list[Change]) -> list[Change]:
    """Merge all steps, for a server with seconds of latency. A schema may then dangle briefly, or be rejected."""
    return [change._replace(step=WriteStep.ROUTE) for change in writes]


def diff_lease_level(snapshot: Snapshot) -> Change | None:
    """Return the change that repairs the Lease level, while any lane's schema references it."""
    change = _diff_child(render_lease_level(snapshot), snapshot)
    return change if change and is_lease_level_in_use(snapshot) and not find_foreign_lease_level(snapshot) else None


def _diff_child(desired: Child, snapshot: Snapshot, growth_step: WriteStep = WriteStep.PREPARE) -> Change | None:
    old: Child | None = snapshot.get_objects(desired.kind).get(desired.name)
    if old:
        meta = _merge_meta(old.meta, desired.meta)
        if meta is old.meta and old.spec == desired.spec:
            return None
        desired = replace(desired, meta=meta)
    if isinstance(desired, FlowSchema):
        is_early = desired.name in EXCLUSION_SCHEMA_NAMES or (
            desired.spec.level == LEASE_LEVEL and LEASE_LEVEL in snapshot.levels
        )
        return Change(old, desired, WriteStep.PREPARE if is_early else WriteStep.ROUTE)
    if not isinstance(old, Level):
        return Change(None, desired, WriteStep.PREPARE)
    return Change(old, desired, growth_step if desired.spec.shares > old.spec.shares else WriteStep.SHRINK_LEVEL)


def _merge_meta(old: Meta, desired: Meta) -> Meta:
    """Merge our labels and owner into `old`, keeping those of others. Return `old` itself if nothing differs."""
    labels = {key: value for key, value in old.labels.items() if key != INCIDENT_LABEL} | dict(desired.labels)
    owners = old.owners
    if desired.owners and old.controller != desired.owners[0]:
        reference = desired.owners[0]
        owners = (*(o for o in owners if not o.get("controller") and o.get("uid") != reference["uid"]), reference)
    return old if labels == old.labels and owners is old.owners else replace(old, labels=labels, owners=owners)
