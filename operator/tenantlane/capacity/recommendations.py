"""Recommend manifests from an audit log: new lanes, lane shares, the budget, and a reduction of `workload-low`."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from tenantlane.analysis.default_lane import DEFAULT_LANE_VERBS, SOURCE_LEVEL_BY_SCHEMA, is_default_lane_enabled
from tenantlane.apf.meta import Json, Meta
from tenantlane.apf.objects import Subject
from tenantlane.api.base import API_VERSION, Model
from tenantlane.api.lane import LaneSpec
from tenantlane.api.policy import POLICY_NAME, Policy, parse_policy
from tenantlane.capacity.audit.coverage import get_missing_verbs, has_durations
from tenantlane.capacity.audit.routing import get_destinations
from tenantlane.capacity.peak_intervals import PeakIntervals
from tenantlane.capacity.simulation.adaptive_limit import ADAPTIVE_LIMITS_NOTE
from tenantlane.capacity.simulation.replay import LevelReplayResult
from tenantlane.capacity.sizing import MAX_LANE_SHARES, LaneSize, get_lane_size, resize_manifest, size_lanes
from tenantlane.capacity.unassigned_clients import build_new_lanes, get_unassigned_tenant, is_namespace_deleted
from tenantlane.capacity.usage import Usage
from tenantlane.lanes.admission import Admission
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.lanes.workload_low import WORKLOAD_LOW, reduce_workload_low

_HEADROOM_FACTOR = 1.5
_DEFAULT_SHARES: int = LaneSpec.model_fields["shares"].default
_SMALL_TENANT_SEATS = 0.25
"""A tenant whose peak second needs fewer seats shares a lane with others."""
_UNLIMITED_SHARES = 100_000
_COSTLY_RATIO, _COSTLY_SEAT_SECONDS = 0.25, 10.0
"""LISTs are costly at this part of all seat-seconds. The minimum excludes an idle cluster, where any LIST is."""


@dataclass
class Suggestion:
    shares: dict[str, int] = field(default_factory=dict)
    """By lane, new or existing, where the log has enough data."""
    manifests: list[tuple[str, Json]] = field(default_factory=list)
    """Pairs of reason and manifest."""
    budget: int = 0
    """The total shares of all lanes after the changes."""
    notes: list[str] = field(default_factory=list)


def compute_suggestion(usage: Usage) -> Suggestion:
    log, snapshot = usage.log, usage.snapshot
    base = simulate_reconcile(snapshot.with_changes([parse_policy(_build_policy(snapshot, _UNLIMITED_SHARES))]))
    owners = _get_owners(usage, base)
    peaks = PeakIntervals(usage, owners)
    tenants = {owner for owner in owners.values() if isinstance(owner, Subject)}
    looping = {owners.get(activity) for activity in usage.loops.by_activity}
    small = {tenant for tenant in tenants - looping if peaks.get_peak_seats(tenant) < _SMALL_TENANT_SEATS}
    new, old, result = build_new_lanes(tenants, small, base), {}, Suggestion()
    if is_timed := has_durations(usage.estimator):
        for name in sorted(base.lanes.keys() & owners.values()):
            if (lane := base.lanes[name]).desired and not (lane.is_fence or lane.desired.spec.suspend):
                old[name] = _build_manifest(lane.kind, lane.meta, lane.desired.spec)
    else:
        result.notes.append("Sizing requires durations: new lanes get the default, and others are unchanged.")
    records, lanes = peaks.merge_records(_HEADROOM_FACTOR) if is_timed else [], old | new
    current = {name: get_lane_size(manifest) for name, manifest in lanes.items()}

    initial = {name: size._replace(shares=min(size.shares, _DEFAULT_SHARES)) for name, size in current.items()}
    required = size_lanes(lanes, initial, base, log, records)
    for name in sorted(required.undersized):
        del lanes[name]
        result.notes.append(f"Nothing is suggested for {name}: its traffic queues even with {MAX_LANE_SHARES} shares.")
    can_shrink = not get_missing_verbs(log)
    sizes = {name: _apply_margin(current[name], required.sizes[name], can_shrink) for name in lanes}
    final = size_lanes(lanes, sizes, base, log, records)
    if is_timed and final.has_adaptive_levels:
        result.notes.append(ADAPTIVE_LIMITS_NOTE)

    result.budget = Admission(final.snapshot).budget_usage.used
    if result.budget > (limit := snapshot.policy.budget.max_shares):
        reason = f"The lanes need {result.budget} shares, and the budget is {limit}."
        result.manifests.append((reason, _build_policy(snapshot, result.budget)))
    for name, size in final.sizes.items():
        result.shares[name] = size.shares
        if name in new or size != current[name]:
            reason = _format_reason(current[name] if name in old else None, size)
            result.manifests.append((reason, resize_manifest(lanes[name], size)))
    remaining_demand = final.results.get(WORKLOAD_LOW, LevelReplayResult()).peak_demand
    if is_timed and (reduction := reduce_workload_low(final.snapshot, remaining_demand)):
        result.manifests.append((reduction.recommendation, reduction.manifest))
    result.notes += _recommend_default_lane(usage)
    return result


def _recommend_default_lane(usage: Usage) -> Iterator[str]:
    if is_default_lane_enabled(usage.snapshot):
        return
    seat_seconds = sum(
        entry.seat_seconds
        for activity_id, entry in usage.by_activity.items()
        if entry.activity.request.verb in DEFAULT_LANE_VERBS
        and (schema := usage.estimator.destinations[activity_id].schema) in SOURCE_LEVEL_BY_SCHEMA
        and get_unassigned_tenant(entry.key.user, schema, usage.snapshot)
    )
    total = sum(entry.seat_seconds for entry in usage.by_activity.values())
    if seat_seconds >= max(_COSTLY_SEAT_SECONDS, _COSTLY_RATIO * total):
        yield (
            f"LISTs and watch starts of clients without a lane held {seat_seconds / total:.0%} of the seat-seconds. "
            "The default lane limits those, also for clients that are not in this log: "
            "set defaultLane.enabled: true in GuardrailPolicy default."
        )


def _get_owners(usage: Usage, base: Snapshot) -> dict[int, Hashable]:
    """Map each activity ID to its lane name, to a tenant that needs a lane, or to None for `workload-low`."""
    owners: dict[int, Hashable] = {}
    routes = get_destinations(usage.log, base)
    for activity_id, entry in usage.by_activity.items():
        schema, level, _ = routes[activity_id]
        tenant = get_unassigned_tenant(entry.key.user, schema, base)
        lane = get_owner_lane(base.schemas[schema]) if schema and schema in base.schemas else None
        if lane and lane != DEFAULT_LANE:
            owners[activity_id] = lane
        elif tenant and not is_namespace_deleted(tenant.namespace, base):
            owners[activity_id] = tenant
        elif level == WORKLOAD_LOW:
            owners[activity_id] = None
    return owners


def _apply_margin(current: LaneSize, required: LaneSize, can_shrink: bool) -> LaneSize:
    """A lane shrinks to no less than twice its required shares, in case the log shows unusually low traffic."""
    if required.shares >= current.shares:
        return required
    return current._replace(shares=min(current.shares, 2 * required.shares)) if can_shrink else current


def _format_reason(current: LaneSize | None, size: LaneSize) -> str:
    if current is None:
        return "These subjects have no lane."
    if size.shares < current.shares:
        return f"It has {current.shares} shares, and half of {size.shares} would serve its peak traffic."
    constraint = f"{current.shares} shares" if size.shares > current.shares else f"queues of {current.queue_length}"
    return f"With its {constraint}, its peak traffic risks long queue waits or 429s."


def _build_policy(snapshot: Snapshot, max_shares: int) -> Json:
    stored = snapshot.policies.get(POLICY_NAME)
    manifest = _build_manifest(Policy.kind, stored.meta if stored else Meta(POLICY_NAME), snapshot.policy)
    manifest["spec"].setdefault("budget", {})["maxShares"] = max_shares
    return manifest


def _build_manifest(kind: str, meta: Meta, spec: Model) -> Json:
    metadata = {"name": meta.name, "labels": dict(meta.labels), "annotations": dict(meta.annotations)}
    return {
        "apiVersion": API_VERSION,
        "kind": kind,
        "metadata": {key: value for key, value in metadata.items() if value},
        "spec": spec.model_dump(mode="json", by_alias=True, exclude_defaults=True),
    }
