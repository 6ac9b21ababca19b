"""Which FlowSchema matches a request, and why the others do not."""

import shlex
from collections.abc import Iterator, Sequence

from tenantlane.analysis.default_lane import DEFAULT_LANE_VERBS, DEFAULT_LEVEL, SOURCE_LEVEL_BY_SCHEMA, get_limit_notes
from tenantlane.analysis.routing_diff import get_destination_lane
from tenantlane.analysis.user_group_rules import is_external_subject
from tenantlane.apf.identity import User
from tenantlane.apf.match import get_applicable_parts, get_unmatched_fields, matches_request, matches_user
from tenantlane.apf.meta import Json
from tenantlane.apf.objects import FlowSchema, Level, make_user
from tenantlane.apf.request import Request
from tenantlane.apf.routing import Routing
from tenantlane.apf.seats import compute_collision_probability, compute_seats, sum_shares
from tenantlane.guardrails.rules.autoupdate import is_unedited_bootstrap
from tenantlane.guardrails.rules.providers import is_default_lane_schema
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.snapshot import Snapshot

HEAVY_FLOW_COUNTS = (1, 4, 16)


def explain_request(client: User, request: Request, snapshot: Snapshot, *, has_all_groups: bool = False) -> Json:
    """`all_groups` means that the server reported the user's groups, so the list is complete."""
    result: Json = {"user": client.name, "groups": list(client.groups), "request": _get_request_attributes(request)}
    if request.bypasses_apf:
        return result | {"flowSchema": None, "priorityLevel": None, "nearMisses": [], "otherGroups": []}
    matched = Routing(snapshot.schemas, snapshot.levels).classify(client, request)
    flow = {"ByUser": client.name, "ByNamespace": request.namespace}.get(matched.spec.distinguisher or "", "")
    result |= {
        "flowSchema": matched.name,
        "priorityLevel": matched.spec.level,
        "lane": get_destination_lane(matched),
        "defaultLane": _explain_default_lane(request, matched, snapshot),
        "precedence": matched.spec.precedence,
        "flow": {"by": matched.spec.distinguisher, "distinguisher": flow},
        "nearMisses": list(_find_near_misses(client, request, matched, snapshot)),
        "otherGroups": [] if has_all_groups else _find_other_groups(client, request, matched, snapshot),
    }
    return result | _get_capacity(snapshot.levels[matched.spec.level], snapshot)


def _get_request_attributes(request: Request) -> Json:
    if request.path:
        return {"verb": request.verb, "path": request.path}
    verb, api_group, resource, namespace, _ = request
    return {"verb": verb, "apiGroup": api_group, "resource": resource, "namespace": namespace}


def _explain_default_lane(request: Request, matched: FlowSchema, snapshot: Snapshot) -> str | None:
    """Say why the default lane takes the request, or why it leaves it in a bootstrap level."""
    if get_destination_lane(matched) == DEFAULT_LANE:
        reason = "No lane or earlier schema matches this LIST or watch start, so the default lane takes it."
        return " ".join([reason, *get_limit_notes(snapshot)])
    if get_owner_lane(matched) == DEFAULT_LANE:
        return f"The user is protected, so the default lane leaves this request in {matched.spec.level}."
    is_other_verb = request.path or request.verb not in DEFAULT_LANE_VERBS
    if is_other_verb and matched.name in SOURCE_LEVEL_BY_SCHEMA and DEFAULT_LEVEL in snapshot.levels:
        return "The default lane takes only LISTs and watch starts."
    return None


def _get_capacity(level: Level, snapshot: Snapshot) -> Json:
    server, queuing = snapshot.server, level.spec.queuing
    seats = (
        None if level.spec.exempt else compute_seats(level.spec, sum_shares(snapshot.levels), server.seats)._asdict()
    )
    return {
        "seats": seats,
        "serverSeats": {"total": server.seats, "source": server.seats_source},
        "queuing": queuing and dict(zip(("queues", "handSize", "queueLengthLimit"), queuing, strict=True)),
        "collisions": [
            {"heavyFlows": n, "chance": compute_collision_probability(queuing, n)} for n in HEAVY_FLOW_COUNTS if queuing
        ],
    }


def _find_other_groups(client: User, request: Request, matched: FlowSchema, snapshot: Snapshot) -> list[Json]:
    """Return the groups whose membership would route the request elsewhere, in matching order."""
    groups: dict[str, Json] = {}
    if is_external_subject(make_user(client.name)):
        earlier = (s for s in snapshot.schemas.values() if s.order < matched.order and s.spec.level in snapshot.levels)
        for schema in sorted(earlier, key=lambda schema: schema.order):
            subjects = (s for rule in schema.spec.rules if matches_request(rule, request) for s in rule.subjects)
            for name in (s.name for s in subjects if s.kind == "Group" and is_external_subject(s)):
                groups.setdefault(name, {"group": name, "flowSchema": schema.name, "priorityLevel": schema.spec.level})
    return list(groups.values())


def _find_near_misses(client: User, request: Request, matched: FlowSchema, snapshot: Snapshot) -> Iterator[Json]:
    """Yield the user's other schemas, except those of the matched or default lane and irrelevant bootstrap ones."""
    for schema in sorted(snapshot.schemas.values(), key=lambda s: s.order):
        rules = [rule for rule in schema.spec.rules if matches_user(rule, client)]
        if (
            schema.name == matched.name
            or not rules
            or (is_default_lane_schema(schema) and schema.spec.level in snapshot.levels)
            or (get_owner_lane(schema) and get_owner_lane(schema) == get_owner_lane(matched))
        ):
            continue
        misses = [get_unmatched_fields(part, request) for rule in rules for part in get_applicable_parts(rule, request)]
        if is_unedited_bootstrap(schema, snapshot) and (
            schema.order > matched.order or min(map(len, misses), default=2) > 1
        ):
            continue
        if not misses:
            reason = f"has no {'nonResourceRules' if request.path else 'resourceRules'}"
        elif fields := min(misses, key=len):
            reason = "; ".join(_describe_mismatch(field, request) for field in fields)
        elif schema.spec.level not in snapshot.levels:
            reason = f"dangles: there is no level {schema.spec.level}"
        elif schema.spec.precedence == matched.spec.precedence:
            reason = f"matches too, and loses the tie with {matched.name} by its name"
        else:
            reason = f"matches too, but comes after {matched.name}"
        yield {"flowSchema": schema.name, "precedence": schema.spec.precedence, "reason": reason}


def _describe_mismatch(field: str, request: Request) -> str:
    values = {
        "verbs": request.verb,
        "apiGroups": request.api_group,
        "resources": request.resource,
        "namespaces": request.namespace,
        "nonResourceURLs": request.path,
    }
    return f'lacks "{values[field]}" in {field}' if field in values else f"lacks {field}"


def explain_uid(uid: str, snapshot: Snapshot, flags: Sequence[str]) -> Json | None:
    """Describe the object whose UID is in a 429's header. `flags` are appended to the suggested commands."""
    objects: list[FlowSchema | Level] = [*snapshot.schemas.values(), *snapshot.levels.values()]
    if (obj := next((obj for obj in objects if obj.meta.uid == uid.lower()), None)) is None:
        return None
    schema, name = (obj.name, obj.spec.level) if isinstance(obj, FlowSchema) else (None, obj.name)
    level = snapshot.levels.get(name)
    lane = level and get_owner_lane(level)
    result: Json = {"kind": obj.kind, "name": obj.name, "flowSchema": schema, "priorityLevel": name, "lane": lane}
    steps = [{"text": text, "command": shlex.join([*args, *flags])} for text, args in _get_next_steps(level, snapshot)]
    return result | (_get_capacity(level, snapshot) if level else {}) | {"next": steps}


def _get_next_steps(level: Level | None, snapshot: Snapshot) -> Iterator[tuple[str, list[str]]]:
    if level is None:
        yield "That level no longer exists. Check for other findings:", ["tenantlane", "lint"]
        return
    yield "While the 429s continue, see which clients saturate the level:", ["tenantlane", "triage"]
    sizing_command = ["tenantlane", "usage", "--suggest", "--audit-log", "FILE"]
    if (lane := snapshot.lanes.get(get_owner_lane(level) or "")) and lane.is_fence:
        yield f"TenantLane {lane.name} is a fence. See why it was created:", ["tenantlane", "incidents"]
    elif level.name == DEFAULT_LEVEL:
        yield "This is the default lane. If the traffic is legitimate, give its client a lane:", sizing_command
    elif lane:
        yield f"If the traffic is legitimate, raise shares in TenantLane {lane.name}. To size it:", sizing_command
    else:
        yield "Afterwards, find in an audit log the most expensive clients, and which need a lane:", sizing_command
