"""A lane's child levels and schemas: ownership, and rendering of the desired objects."""

from dataclasses import replace

from tenantlane.apf.meta import Json, Meta
from tenantlane.apf.objects import FlowSchema, Level, LevelSpec
from tenantlane.apf.seats import is_valid_hand_size
from tenantlane.api.base import API_VERSION, GROUP
from tenantlane.lanes.desired_state import (
    LEASE_LEVEL,
    LEASE_LEVEL_SPEC,
    get_desired_state,
    get_level_names,
    get_schema_names,
)
from tenantlane.lanes.lane import INCIDENT_LABEL, LANE_LABEL, Lane
from tenantlane.lanes.resolved_spec import ResolvedSpec
from tenantlane.lanes.snapshot import Snapshot

Child = FlowSchema | Level

SHARED_LABEL = "tenantlane.io/shared"


def get_owner_lane(child: Child) -> str | None:
    """Return the name of the lane that owns `child`, whether or not that lane exists."""
    meta = child.meta
    if owner := meta.controller:
        is_lane = owner.get("kind") == Lane.kind and str(owner.get("apiVersion")).startswith(f"{GROUP}/")
        lane = owner.get("name") if is_lane else None
    else:
        lane = meta.labels.get(LANE_LABEL)
    if lane is None:
        return None
    return (
        lane if meta.name in (get_level_names(lane) if isinstance(child, Level) else get_schema_names(lane)) else None
    )


def find_by_child_names(lane: str, snapshot: Snapshot) -> list[Child]:
    """Return the objects that have the names of `lane`'s children, regardless of owner. Levels come first."""
    children = [
        *map(snapshot.levels.get, get_level_names(lane)),
        *map(snapshot.schemas.get, get_schema_names(lane)),
    ]
    return [child for child in children if child]


def is_lease_level_in_use(snapshot: Snapshot) -> bool:
    return any(schema.spec.level == LEASE_LEVEL and get_owner_lane(schema) for schema in snapshot.schemas.values())


def find_foreign_lease_level(snapshot: Snapshot) -> Level | None:
    """Return the Lease level if it is not ours. It has no owner, so use by a lane counts like the shared label."""
    level = snapshot.levels.get(LEASE_LEVEL)
    if level and (level.meta.controller or not (SHARED_LABEL in level.meta.labels or is_lease_level_in_use(snapshot))):
        return level
    return None


def preserve_queue_count(desired: LevelSpec, current: Level | None) -> LevelSpec:
    """Return `desired` with at least `current`'s queues: removing a queue from a busy level can crash the server."""
    old, new = current and current.spec.queuing, desired.queuing
    if not old or not new or old.queues <= new.queues:
        return desired
    hand_size = next(size for size in range(new.hand_size, 0, -1) if is_valid_hand_size(old.queues, size))
    return desired._replace(queuing=new._replace(queues=old.queues, hand_size=hand_size))


def render_lease_level(snapshot: Snapshot) -> Level:
    """It has no owner, so that it outlives each lane and the operator."""
    spec = preserve_queue_count(LEASE_LEVEL_SPEC, snapshot.levels.get(LEASE_LEVEL))
    return Level(Meta(LEASE_LEVEL, labels={SHARED_LABEL: "leases"}), spec)


def render_children(lane: Lane, resolved_spec: ResolvedSpec, snapshot: Snapshot) -> list[Child]:
    """Render the Lease level if the lane needs it, then the lane's levels, then its schemas.

    A lane that is not yet in a cluster has no UID, so its children get no owner reference.
    """
    labels = {LANE_LABEL: lane.name}
    if resolved_spec.is_fence:
        labels[INCIDENT_LABEL] = "true"
    meta = Meta("", labels=labels, owners=(_make_owner_reference(lane),) if lane.meta.uid else ())
    desired = get_desired_state(resolved_spec)
    return [
        *([render_lease_level(snapshot)] if desired.uses_lease_level else []),
        *(
            Level(replace(meta, name=n), preserve_queue_count(s, snapshot.levels.get(n)))
            for n, s in desired.levels.items()
        ),
        *(FlowSchema(replace(meta, name=name), spec) for name, spec in desired.schemas.items()),
    ]


def _make_owner_reference(lane: Lane) -> Json:
    return {
        "apiVersion": API_VERSION,
        "kind": Lane.kind,
        "name": lane.name,
        "uid": lane.meta.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }
