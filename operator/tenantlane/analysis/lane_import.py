"""Convert a hand-written FlowSchema and its level to a TenantLane, and report every difference."""

from dataclasses import dataclass, field

from tenantlane.analysis.lane_conversion import convert_level_spec, convert_schema_spec
from tenantlane.analysis.routing_diff import RoutingChange, diff_routing
from tenantlane.analysis.seat_comparison import compare_seats
from tenantlane.apf.meta import Json
from tenantlane.apf.names import find_closest_name
from tenantlane.apf.objects import FlowSchema, Level, Subject
from tenantlane.errors import ToolError
from tenantlane.guardrails.evaluator import Evaluator
from tenantlane.guardrails.overlay import simulate_apply, simulate_delete
from tenantlane.guardrails.rules.autoupdate import get_bootstrap_object
from tenantlane.guardrails.rules.finding import Finding
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.desired_state import LEASES_SUFFIX, REVIEWS_SUFFIX, get_child_name, get_desired_state
from tenantlane.lanes.lane import Lane, parse_lane
from tenantlane.lanes.manifests import build_lane_manifest, slugify
from tenantlane.lanes.protected_subjects import SubjectProtection
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.lanes.validation import validate_custom_resource

_NOTE_BY_SCHEMA_SUFFIX = {
    LEASES_SUFFIX: "Lease renewals go to the level that all lanes share, where a flood cannot delay them.",
    REVIEWS_SUFFIX: "Access and token reviews go to the level that all lanes share, and not to the lane's queues.",
}
_ADAPTIVE_NOTE = (
    "The lane adapts: the operator raises its limit while it queues and the API server has spare capacity, so its "
    "borrowing limits hold only at rest. To keep them fixed, set adaptive: false."
)


@dataclass(frozen=True)
class ImportResult:
    lane: Json | None = None
    """None if no lane can express the schema. The field names of this class are the keys of `import -o json`."""
    refusal: str | None = None
    differences: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    seats: Json | None = None
    """This field and the following ones are set only if the lane's levels would be created."""
    moves: list[RoutingChange] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """The findings that the lane inherits from the schema."""


def import_schema(name: str, snapshot: Snapshot, lane_name: str | None = None) -> ImportResult:
    if (schema := snapshot.schemas.get(name)) is None:
        suggestion = find_closest_name(name, sorted(snapshot.schemas))
        raise ToolError(f"there is no FlowSchema {name}" + (f"; did you mean {suggestion}?" if suggestion else ""))
    lane_name = lane_name or slugify(name, 63)
    if error := _get_import_error(schema, lane_name, snapshot):
        return ImportResult(refusal=error)
    level, notes = snapshot.levels.get(schema.spec.level), list[str]()
    if level and get_bootstrap_object(level, snapshot):
        level = None
    spec = (convert_level_spec(level.spec, notes) if level else {}) | convert_schema_spec(schema, notes)
    manifest = build_lane_manifest(lane_name, _select_subjects(schema, snapshot, notes), spec)
    if problems := validate_custom_resource(manifest):
        return ImportResult(refusal=f"a lane cannot express FlowSchema {name}: {problems[0]}")
    others = sorted(s.name for s in snapshot.schemas.values() if s.spec.level == schema.spec.level and s is not schema)
    if level and others:
        notes.append(f"The level {level.name} stays for {', '.join(others[:5])}, and the lane has its own.")
    replaced: list[FlowSchema | Level] = [schema, level] if level and not others else [schema]
    return _simulate_import(manifest, schema, replaced, simulate_reconcile(snapshot), notes)


def _get_import_error(schema: FlowSchema, lane_name: str, snapshot: Snapshot) -> str | None:
    if get_bootstrap_object(schema, snapshot):
        return f"FlowSchema {schema.name} is one of the server's own, and cannot become a lane"
    if (lane := get_owner_lane(schema)) == DEFAULT_LANE:
        return f"FlowSchema {schema.name} is the default lane's, which defaultLane in the GuardrailPolicy controls"
    if lane in snapshot.lanes:
        return f"FlowSchema {schema.name} belongs to TenantLane {lane} already"
    if lane_name in snapshot.lanes:
        return f"there is a TenantLane {lane_name} already: give another name with --name"
    return None


def _select_subjects(schema: FlowSchema, snapshot: Snapshot, notes: list[str]) -> list[Subject]:
    """Omit protected subjects, unless all are protected: admission then reports how to allow them."""
    subjects = dict.fromkeys(subject for rule in schema.spec.rules for subject in rule.subjects)
    problems = dict(zip(subjects, map(SubjectProtection(snapshot).check_subject, subjects), strict=True))
    if allowed := [subject for subject, problem in problems.items() if not problem]:
        notes += [f"Left out: {cause}. {fix}" for cause, fix in filter(None, problems.values())]
    return allowed or list(subjects)


def _simulate_import(
    manifest: Json, schema: FlowSchema, replaced: list[FlowSchema | Level], before: Snapshot, notes: list[str]
) -> ImportResult:
    """Simulate replacing the objects in `replaced` with the lane. `before` must be reconciled."""
    lane = parse_lane(manifest)
    after = simulate_reconcile(simulate_apply(simulate_delete(before, replaced), [lane]))
    evaluation = Evaluator().evaluate(after)
    result, steps = evaluation.admission_results[lane.name], _get_migration_steps(lane.name, replaced)
    refusal = None
    if result.reason.is_stalled:
        refusal = f"the lane would not be Ready: {result.reason}: {result.cause}. {result.fix}"
        steps = [f"The lane would be refused as {result.reason}, so fix that first. {result.fix}", *steps]
    if result.resolved_spec is None:
        return ImportResult(manifest, refusal, notes, steps)
    seats, seat_notes = compare_seats(schema.spec.level, before, result.resolved_spec, after)
    if after.policy.adaptive.enabled:
        seat_notes.append(_ADAPTIVE_NOTE)
    schemas = get_desired_state(result.resolved_spec).schemas
    notes += [note for suffix, note in _NOTE_BY_SCHEMA_SUFFIX.items() if get_child_name(lane.name, suffix) in schemas]
    intended = schema.name, get_child_name(lane.name)
    unintended = [move for move in diff_routing(before, after) if (move.source.name, move.destination) != intended]
    lane_objects = {(Lane.kind, lane.name), (FlowSchema.kind, get_child_name(lane.name))}
    findings = [f for f in evaluation.findings if (f.kind, f.name) in lane_objects and f.rule != "lane-refused"]
    return ImportResult(manifest, refusal, [*seat_notes, *notes], steps, seats, unintended, findings)


def _get_migration_steps(lane: str, replaced: list[FlowSchema | Level]) -> list[str]:
    schema, *levels = replaced
    return [
        f"Apply the lane, and wait until `kubectl get tenantlane {lane}` says Applied, or Shadowed by {schema.name}.",
        f"Delete FlowSchema {schema.name}. Its traffic moves to the lane at once.",
        *(f"Delete {level.kind} {level.name} last, so that the schema never dangles." for level in levels),
    ]
