"""A stored TenantLane: its desired spec and its last applied spec."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

from pydantic import ValidationError

from tenantlane.apf.meta import Json, Meta, find_condition, parse_meta
from tenantlane.apf.schema_errors import to_field_errors
from tenantlane.api.lane import LANE_KIND, LaneSpec
from tenantlane.api.lenient_parsing import parse_lenient
from tenantlane.lanes.default_routes import UNEDITED_ROUTES, BootstrapRoute
from tenantlane.lanes.resolved_spec import ResolvedSpec

LANE_LABEL = "tenantlane.io/lane"
INCIDENT_LABEL = "tenantlane.io/incident"
AUTOMATIC_ANNOTATION = "tenantlane.io/automatic"


@dataclass(frozen=True, slots=True)
class Lane:
    kind: ClassVar[str] = LANE_KIND
    meta: Meta
    desired: ResolvedSpec | None
    """The spec with its selector unresolved. None if it cannot be parsed; see `parse_error`."""
    applied: ResolvedSpec | None = None
    """The last spec whose children were all written, from the status. If set, the lane is admitted."""
    status: Json = field(default_factory=dict)
    parse_error: str = ""
    unknown_fields: tuple[str, ...] = ()
    """The spec fields from a newer CRD, which this version skips."""

    @property
    def name(self) -> str:
        return self.meta.name

    @property
    def is_fence(self) -> bool:
        return INCIDENT_LABEL in self.meta.labels

    @property
    def generation_key(self) -> tuple[str, int, bool]:
        """Changes whenever `desired` does."""
        return self.meta.uid, self.meta.generation, self.is_fence

    @property
    def has_selector(self) -> bool:
        return any(resolved and resolved.spec.subjects.namespace_selector for resolved in (self.desired, self.applied))

    @property
    def ready_condition(self) -> Json:
        """The Ready condition if it is for the current generation, else empty."""
        is_current = self.status.get("observedGeneration") == self.meta.generation
        return find_condition(self.status, "Ready") if is_current else {}

    @property
    def is_ready(self) -> bool:
        return self.ready_condition.get("status") == "True"


def parse_lane(manifest: Json) -> Lane:
    meta, status = parse_meta(manifest), manifest.get("status") or {}
    lane = Lane(meta, None, None, status)
    try:
        spec, unknown = parse_lenient(LaneSpec, manifest.get("spec") or {})
    except ValidationError as error:
        return replace(
            lane, applied=_parse_applied(lane, None), parse_error=str(to_field_errors(error, LaneSpec, "spec")[0])
        )
    desired = ResolvedSpec(meta.name, spec, (), lane.is_fence)
    applied = _parse_applied(lane, desired if status.get("applied") == manifest["spec"] else None)
    return Lane(meta, desired, applied, status, unknown_fields=unknown)


def _parse_applied(lane: Lane, unchanged: ResolvedSpec | None) -> ResolvedSpec | None:
    status = lane.status
    if not (applied := status.get("applied")):
        return None
    try:
        spec = unchanged.spec if unchanged else parse_lenient(LaneSpec, applied)[0]
    except ValidationError:
        return None  # the children alone then determine the lane's allocation
    selected, excluded = (tuple(status.get(key) or ()) for key in ("selectedNamespaces", "leftOut"))
    version = status.get("desiredStateVersion") or 0
    resolved_spec = ResolvedSpec(lane.name, spec, selected, bool(status.get("incident")), excluded, version)
    if (stored_routes := status.get("bootstrapRoutes")) is not None:
        routes = (BootstrapRoute(r["flowSchema"], r["priorityLevel"], r["precedence"]) for r in stored_routes)
        known = {route.schema for route in UNEDITED_ROUTES}
        resolved_spec = replace(resolved_spec, bootstrap_routes=tuple(r for r in routes if r.schema in known))
    return unchanged if resolved_spec == unchanged else resolved_spec
