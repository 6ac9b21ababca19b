"""Plans the lane that fences a subject, or raises why none can. Shared by `contain`, triage and the operator."""

from collections import Counter
from dataclasses import dataclass, replace

from tenantlane.apf.identity import ACCOUNT_GROUP_PREFIX, MASTERS_GROUP, get_identities
from tenantlane.apf.meta import Json, Meta
from tenantlane.apf.objects import EXEMPT, FlowSchema, ResourceRule, Rule, Subject
from tenantlane.apf.request_set import build_request_set, find_example
from tenantlane.apf.routing import Routing
from tenantlane.api.base import AccountRef
from tenantlane.api.policy import POLICY_NAME, Policy
from tenantlane.containment.containment_lanes import Fence, FenceSettings, get_active_fences, get_fence_name
from tenantlane.detection.subjects import SYSTEM_READS_FLAG, format_subject, get_user_name, parse_subject
from tenantlane.errors import ToolError
from tenantlane.lanes.admission import Admission
from tenantlane.lanes.admission_result import Reason
from tenantlane.lanes.children import Child, render_children
from tenantlane.lanes.desired_state import FENCE_PRECEDENCE, LEASE_LEVEL, get_child_name
from tenantlane.lanes.lane import INCIDENT_LABEL, Lane, parse_lane
from tenantlane.lanes.manifests import build_lane_manifest
from tenantlane.lanes.protected_subjects import check_protected_subjects
from tenantlane.lanes.providers import SYSTEM_NAMESPACE
from tenantlane.lanes.resolved_spec import ResolvedSpec
from tenantlane.lanes.snapshot import Snapshot

_READS_SPEC = {
    "resourceRules": [{"verbs": ["get", "list", "watch"]}],
    "nonResourceRules": [{"verbs": ["get"]}],
    "protectLeases": False,  # the bootstrap schema system-leader-election matches kube-system's Leases first
}


class CannotContainError(ToolError):
    pass


@dataclass(frozen=True)
class ContainmentPlan:
    subject: Subject
    settings: FenceSettings
    manifest: Json
    lane: Lane
    resolved_spec: ResolvedSpec
    children: list[Child]
    existing: Fence | None
    without_lane: bool
    """No TenantLane is written: there is no CRD, or the operator would reject the lane."""
    exceeds_reserve: bool
    """budget.incidentShares is exhausted, so the fence's share counts against budget.maxShares."""
    after: Snapshot


def needs_system_reads(subject: Subject, snapshot: Snapshot) -> bool:
    """Whether `subject` is protected only by being a kube-system account, so that --system-reads may fence it."""
    protected_subjects = snapshot.policy.protected_subjects
    return (
        subject.namespace == SYSTEM_NAMESPACE
        and subject.name != "*"
        and subject != snapshot.operator
        and check_protected_subjects([subject], snapshot) is not None
        and SYSTEM_NAMESPACE not in protected_subjects.namespaces
        and get_user_name(subject) not in protected_subjects.users
        and ACCOUNT_GROUP_PREFIX + SYSTEM_NAMESPACE not in protected_subjects.groups
    )


def check_lease_level_loop(by_schema: Counter[str], snapshot: Snapshot) -> str | None:
    """Return why a fence is useless if most of a loop's requests, counted in `by_schema`, are in the Lease level."""
    schemas = filter(None, map(snapshot.schemas.get, by_schema))
    if 2 * sum(by_schema[schema.name] for schema in schemas if schema.spec.level == LEASE_LEVEL) <= by_schema.total():
        return None
    return f"Its Lease requests or reviews are limited by the level {LEASE_LEVEL}, and a fence routes them there too."


def plan_containment(
    subject: Subject,
    snapshot: Snapshot,
    by_schema: Counter[str],
    settings: FenceSettings = FenceSettings(),  # noqa: B008 - it is immutable
    *,
    system_reads: bool = False,
    has_crd: bool = True,
) -> ContainmentPlan:
    """`by_schema` counts the subject's in-flight requests, which reveals routing by unknown groups."""
    reads_only = system_reads and needs_system_reads(subject, snapshot)
    effective = _allow_system_subject(subject, snapshot) if reads_only else snapshot
    fences = get_active_fences(snapshot)
    existing = next((fence for fence in fences if fence.subjects == (subject,)), None)
    name = existing.name if existing else get_fence_name(subject)
    _check_subject(subject, effective, by_schema)
    _check_routes(subject, name, snapshot, by_schema)

    spec = {"shares": 1} | (_READS_SPEC if reads_only else {})
    manifest = build_lane_manifest(name, [subject], spec, {INCIDENT_LABEL: "true"})
    if settings.annotations:
        manifest["metadata"]["annotations"] = settings.annotations
    lane = parse_lane(manifest)
    if stored := snapshot.lanes.get(name):
        if not (existing and stored.desired) or stored.meta.is_deleting:
            raise CannotContainError(f"TenantLane {name} exists, and is being deleted or is not this subject's fence.")
        stored_spec = stored.desired.spec.dump(defaults=False)
        manifest["spec"] = {key: value for key, value in stored_spec.items() if key != "suspend"}
        lane = replace(stored, desired=parse_lane(manifest).desired)

    admission = Admission(effective.with_changes([lane]))
    result = admission.results[name]
    if result.reason is not Reason.APPLIED or result.resolved_spec is None:
        contained = f" Contained now: {'; '.join(fence.formatted_subjects for fence in fences) or 'none'}."
        raise CannotContainError(
            f"{result.reason}: {result.cause}. {result.fix}{contained if result.reason is Reason.OVER_BUDGET else ''}"
        )
    children, plain = render_children(lane, result.resolved_spec, snapshot), not stored and (reads_only or not has_crd)
    after = snapshot.with_changes(children if plain else [lane, *children])
    over_reserve = not existing and Admission(snapshot).budget_usage.used < admission.budget_usage.used
    return ContainmentPlan(
        subject, settings, manifest, lane, result.resolved_spec, children, existing, plain, over_reserve, after
    )


def get_rejection(
    subject: Subject, snapshot: Snapshot, by_schema: Counter[str], *, system_reads: bool = False
) -> str | None:
    """The error with which `contain` would reject `subject`, or None."""
    try:
        plan_containment(subject, snapshot, by_schema, system_reads=system_reads)
    except ToolError as error:
        return str(error)
    return None


def _allow_system_subject(subject: Subject, snapshot: Snapshot) -> Snapshot:
    allowed = [*snapshot.policy.allowed_system_subjects, AccountRef(namespace=subject.namespace, name=subject.name)]
    spec = snapshot.policy.model_copy(update={"allowed_system_subjects": allowed})
    return snapshot.with_changes([Policy(Meta(POLICY_NAME), spec)])


def _check_subject(subject: Subject, snapshot: Snapshot, by_schema: Counter[str]) -> None:
    name = format_subject(subject)
    if subject.kind != "Group":
        parse_subject(get_user_name(subject), literal=True)  # a name from a dump may be invalid in a lane
    if subject.name == MASTERS_GROUP or by_schema[EXEMPT] * 2 > by_schema.total():
        raise CannotContainError(
            f"{name} is in {MASTERS_GROUP}, which the schema exempt matches at precedence 1, so no lane can "
            "precede it. "
            "Stop the client, and give it a less privileged credential."
        )
    if problem := check_protected_subjects([subject], snapshot):
        reads = f" Or fence only its reads, with {SYSTEM_READS_FLAG}." if needs_system_reads(subject, snapshot) else ""
        raise CannotContainError(f"{name} is protected: {problem[0]}. {problem[1]}{reads}")


def _check_routes(subject: Subject, lane: str, snapshot: Snapshot, by_schema: Counter[str]) -> None:
    """Raise if a schema that precedes the fence matches most of the subject's in-flight requests, or all its LISTs."""
    order = FENCE_PRECEDENCE, get_child_name(lane)
    preceding = {n: s for n, s in snapshot.schemas.items() if s.order < order and INCIDENT_LABEL not in s.meta.labels}
    routing = Routing(preceding, snapshot.levels)
    matching: list[FlowSchema] = [s for name, s in routing.active.items() if by_schema[name] * 2 > by_schema.total()]
    lists = build_request_set([Rule((subject,), (ResourceRule(verbs=("list",), cluster_scope=False),), ())])
    covering = routing.get_covering_schemas(get_identities(subject))
    if not find_example([lists], routing.get_request_sets(covering)):
        matching += [schema for schema in covering if find_example([lists, routing.request_sets[schema.name]])]
    if matching:
        first = matching[0]
        raise CannotContainError(
            f"FlowSchema {first.name} routes {format_subject(subject)} to the level {first.spec.level} at precedence "
            f"{first.spec.precedence}, and a fence's is {FENCE_PRECEDENCE}, so no lane can precede it. "
            "Remove the client from that schema, or delete the schema, and run contain again."
        )
