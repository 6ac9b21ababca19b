"""Simulate the operator's reconciliation of a snapshot, with no cluster."""

from dataclasses import replace

from tenantlane.lanes.admission import Admission
from tenantlane.lanes.children import find_by_child_names, get_owner_lane
from tenantlane.lanes.default_lane import (
    BY_FLAG,
    BY_POLICY,
    ENABLED_BY_LABEL,
    build_default_lane,
    is_managed_default_lane,
)
from tenantlane.lanes.diff import Change, compute_changes
from tenantlane.lanes.lane import parse_lane
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.snapshot import Object, Snapshot


def simulate_reconcile(snapshot: Snapshot) -> Snapshot:
    """Return the snapshot after reconciliation has converged."""
    while True:  # a lane that shrinks or releases a subject can unblock another
        snapshot = _reconcile_default_lane(snapshot)  # its spec depends on the other levels' shares
        writes: list[Change] = []
        lanes: list[Object] = []
        for name, result in Admission(snapshot).results.items():
            if result.resolved_spec:
                writes += compute_changes(snapshot.lanes[name], result.resolved_spec, snapshot) or ()
                lanes.append(replace(snapshot.lanes[name], applied=result.resolved_spec))
        written = [change.new for change in writes if change.new]
        snapshot = snapshot.with_changes([*lanes, *written], [change.child for change in writes if not change.new])
        if not writes:
            return snapshot


def is_enabled_by_flag(snapshot: Snapshot) -> bool:
    """Whether the operator runs with `--default-lane`, which only the stored lane's label shows."""
    stored = snapshot.lanes.get(DEFAULT_LANE)
    return stored is not None and stored.meta.labels.get(ENABLED_BY_LABEL) == BY_FLAG


def _reconcile_default_lane(snapshot: Snapshot) -> Snapshot:
    """Create, update or delete its TenantLane, as controllers/default_lane.py does."""
    stored, by_flag = snapshot.lanes.get(DEFAULT_LANE), is_enabled_by_flag(snapshot)
    if stored and (stored.meta.is_deleting or not is_managed_default_lane(stored)):
        return snapshot
    if by_flag or snapshot.policy.default_lane.enabled:
        lane = parse_lane(build_default_lane(snapshot, BY_FLAG if by_flag else BY_POLICY))
        return snapshot.with_changes([replace(stored, desired=lane.desired) if stored else lane])
    if stored is None:
        return snapshot
    children = (child for child in find_by_child_names(DEFAULT_LANE, snapshot) if get_owner_lane(child) == DEFAULT_LANE)
    return snapshot.with_changes(drop=[stored, *children])
