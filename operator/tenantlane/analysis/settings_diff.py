"""Behavior changes that appear neither in a level's seats nor as a routing change between levels."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tenantlane.analysis.user_group_rules import is_external_subject
from tenantlane.apf.meta import Json
from tenantlane.apf.objects import FlowSchema, Level
from tenantlane.api.policy import POLICY_NAME, Policy
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.desired_state import get_child_name, get_precedence
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.snapshot import Snapshot


class SettingChange(NamedTuple):
    kind: str
    name: str
    field: str
    before: Any
    after: Any


def diff_settings(before: Snapshot, after: Snapshot) -> Iterator[SettingChange]:
    """Diff the objects that exist in both snapshots. A new lane is reported only if it is suspended."""
    old = dict(_get_settings(before))
    for key, fields in _get_settings(after):
        previous = old.get(key, fields | {"suspend": False} if key[0] == Lane.kind else fields)
        for field in previous | fields:
            if previous.get(field) != fields.get(field):
                yield SettingChange(*key, field, previous.get(field), fields.get(field))


def _get_settings(snapshot: Snapshot) -> Iterator[tuple[tuple[str, str], Json]]:
    policy = snapshot.policy.model_dump(by_alias=True, exclude_none=True)
    yield (Policy.kind, POLICY_NAME), _flatten_dict(policy)
    for name, lane in snapshot.lanes.items():
        yield (Lane.kind, name), _get_lane_settings(lane, snapshot)
    for name, level in snapshot.levels.items():
        if get_owner_lane(level) not in snapshot.lanes:
            yield (Level.kind, name), _get_level_settings(level)
    for name, schema in snapshot.schemas.items():
        if get_owner_lane(schema) not in snapshot.lanes and schema.spec.level in snapshot.levels:
            yield (FlowSchema.kind, name), _get_schema_settings(schema)


def _get_lane_settings(lane: Lane, snapshot: Snapshot) -> Json:
    """Return the applied settings, which a rejected or suspended edit does not change."""
    fields: Json = {"suspend": bool(lane.desired and lane.desired.spec.suspend)}
    if level := snapshot.levels.get(get_child_name(lane.name)):
        fields |= _get_level_settings(level)
    if resolved := lane.applied:
        spec = resolved.spec
        fields |= {"distinguisher": spec.distinguisher, "protectLeases": spec.protect_leases, "adaptive": spec.adaptive}
        if spec.subjects.namespace_selector:  # it may select namespaces that are not in the snapshot
            dumped = spec.model_dump(by_alias=True, exclude_none=True)
            fields |= _flatten_dict({"namespaceSelector": spec.subjects.namespace_selector.dump(defaults=False)})
            fields |= _flatten_dict({key: dumped.get(key) for key in ("resourceRules", "nonResourceRules")})
        if spec.subjects.namespace_selector or any(map(is_external_subject, resolved.subjects)):
            fields["precedence"] = get_precedence(resolved)
    return fields


def _get_level_settings(level: Level) -> Json:
    if (queuing := level.spec.queuing) is None:
        return {"limitResponse": "Reject"}
    names = ("queuing.queues", "queuing.handSize", "queuing.queueLengthLimit")
    return {"limitResponse": "Queue", **dict(zip(names, queuing, strict=True))}


def _get_schema_settings(schema: FlowSchema) -> Json:
    """A precedence change appears as routing changes, except for users who may be in several groups."""
    external = any(is_external_subject(subject) for rule in schema.spec.rules for subject in rule.subjects)
    return {"distinguisher": schema.spec.distinguisher} | ({"precedence": schema.spec.precedence} if external else {})


def _flatten_dict(data: Json, prefix: str = "") -> Json:
    fields: Json = {}
    for key, value in data.items():
        path = prefix + key
        fields |= _flatten_dict(value, f"{path}.") if isinstance(value, dict) else {path: _sort_lists(value)}
    return fields


def _sort_lists(value: Any) -> Any:
    """Sort lists recursively: their order is never significant in these kinds."""
    if isinstance(value, dict):
        return {key: _sort_lists(inner) for key, inner in value.items()}
    return sorted(map(_sort_lists, value), key=repr) if isinstance(value, list) else value
