"""Which of its requests a lane receives, given its unmatchable values and the schemas that precede it."""

from itertools import islice
from typing import NamedTuple

from tenantlane.apf.bootstrap import PROBES
from tenantlane.apf.dimensions import RuleComplexityError
from tenantlane.apf.objects import FlowSchema
from tenantlane.apf.request_set import RequestSet, build_request_set, has_request
from tenantlane.apf.schema_index import SchemaIndex
from tenantlane.apf.unmatchable_values import check_matchability
from tenantlane.api.lane import MIN_PRECEDENCE
from tenantlane.lanes.admission_result import AdmissionResult, Reason
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.default_routes import UNEDITED_ROUTES
from tenantlane.lanes.desired_state import get_child_name, get_desired_state, get_schema_names
from tenantlane.lanes.lane import INCIDENT_LABEL
from tenantlane.lanes.resolved_spec import ResolvedSpec

_MAX_REPORTED_SCHEMAS = 3
_HEALTH_CHECKS = build_request_set(PROBES.spec.rules)


class EffectiveRouting(NamedTuple):
    reason: Reason = Reason.APPLIED
    cause: str = ""
    fix: str = ""
    notes: tuple[str, ...] = ()

    def merge_into(self, result: AdmissionResult) -> AdmissionResult:
        if self == _UNSHADOWED:
            return result
        return result._replace(reason=self.reason, cause=self.cause, fix=self.fix, notes=result.notes + self.notes)


_UNSHADOWED = EffectiveRouting()


def get_effective_routing(resolved_spec: ResolvedSpec, index: SchemaIndex) -> EffectiveRouting:
    """`index` must contain the schemas for `resolved_spec.identities`."""
    if resolved_spec.is_default:
        return _check_bootstrap_routes(resolved_spec)
    name = get_child_name(resolved_spec.lane)
    spec = get_desired_state(resolved_spec).schemas.get(name)
    if spec is None:
        return _UNSHADOWED
    rules, errors = check_matchability(spec.rules)
    if not rules:
        message, fix = errors[0][1]
        return EffectiveRouting(Reason.NEVER_MATCHES, f"it can match no request. {message.removesuffix('.')}", fix)
    earlier = index.select_before(spec.precedence, name).subtract_boxes(
        index.select_names(*get_schema_names(resolved_spec.lane))
    )
    earlier = earlier.intersect_boxes(index.select_overlapping(resolved_spec.identities))
    if not earlier.subtract_boxes(index.select_where(_is_bootstrap_probes)).boxes and rules[0].resource_rules:
        return _UNSHADOWED
    try:
        return _check_shadowing(earlier, build_request_set(rules), resolved_spec, index)
    except RuleComplexityError:
        return EffectiveRouting(notes=("Its rules and the earlier schemas' are too complex to check for shadowing.",))


def _check_bootstrap_routes(resolved_spec: ResolvedSpec) -> EffectiveRouting:
    """Every other schema is meant to precede the default lane, so it is never reported as shadowed."""
    used = {route.schema for route in resolved_spec.bootstrap_routes}
    if not used:
        cause = "the levels of FlowSchemas service-accounts and global-default are exempt or missing"
        return EffectiveRouting(Reason.NEVER_MATCHES, cause, "Route them to limited levels.")
    notes = (
        f"It takes nothing from FlowSchema {route.schema}, whose level is exempt or missing."
        for route in UNEDITED_ROUTES
        if route.schema not in used
    )
    return EffectiveRouting(notes=tuple(notes))


def _check_shadowing(
    earlier: RequestSet, requests: RequestSet, resolved_spec: ResolvedSpec, index: SchemaIndex
) -> EffectiveRouting:
    # Do not report the health checks that `probes` matches for every user, or another lane's secondary schemas.
    reported = earlier.intersect_boxes(index.select_where(is_main_schema)).subtract_boxes(
        index.select_where(_is_bootstrap_probes)
    )
    matches = list(islice(index.iter_matching_schemas(requests, reported, [_HEALTH_CHECKS]), _MAX_REPORTED_SCHEMAS))
    earlier, reported = earlier.subtract_boxes(fences := index.select_where(is_fence)), reported.subtract_boxes(fences)
    if has_request([requests], [earlier]):
        return EffectiveRouting(
            notes=tuple(f"FlowSchema {s.name} matches some requests first, such as {e}." for s, e in matches)
        )
    matches = [match for match in matches if not is_fence(match[0])]
    schemas = [
        schema for schema, _ in matches or islice(index.iter_matching_schemas(requests, earlier), _MAX_REPORTED_SCHEMAS)
    ]
    cause = f"FlowSchema {' and '.join(schema.name for schema in schemas)} matches all of its requests first"
    first = schemas[0]
    precedence = (first.spec.precedence - 1) // 2 * 2
    is_allowed = precedence >= MIN_PRECEDENCE and not resolved_spec.is_fence
    if is_allowed and not any(index.iter_displaced_schemas(requests, reported, [index.select_before(precedence)])):
        fix = f"Give the lane a precedence of {precedence} or less."
    else:
        owner = f"TenantLane {lane}" if (lane := get_owner_lane(first)) else f"FlowSchema {first.name}"
        fix = f"Remove the lane's subjects from {owner}, or delete the lane."
    return EffectiveRouting(Reason.SHADOWED, cause, fix)


def _is_bootstrap_probes(schema: FlowSchema) -> bool:
    return schema.spec == PROBES.spec


def is_fence(schema: FlowSchema) -> bool:
    """A fence is temporary, so the schemas and lanes after it must not be reported as shadowed."""
    return INCIDENT_LABEL in schema.meta.labels and get_owner_lane(schema) is not None


def is_main_schema(schema: FlowSchema) -> bool:
    """False for a lane's secondary schemas, which match a subset of its main one, and for the default lane's."""
    lane = get_owner_lane(schema)
    return lane is None or schema.name == get_child_name(lane)
