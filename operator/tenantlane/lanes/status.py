"""A lane's status, in the form that kstatus, Flux and Argo CD read."""

from tenantlane.apf.meta import Json, find_condition
from tenantlane.apf.seats import compute_seats
from tenantlane.api.status import LaneStatus
from tenantlane.lanes.admission_result import AdmissionResult, Reason
from tenantlane.lanes.children import preserve_queue_count
from tenantlane.lanes.default_routes import UNEDITED_ROUTES
from tenantlane.lanes.desired_state import get_child_name, get_desired_state
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.resolved_spec import ResolvedSpec
from tenantlane.lanes.snapshot import Snapshot

MAX_MESSAGE_LENGTH = 4096
_MAX_SHOWN_SUBJECTS = 2
_UNROUTED = (Reason.SHADOWED, Reason.NEVER_MATCHES)
"""The children match the spec, but no request is routed to them."""


def build_lane_status(
    lane: Lane, result: AdmissionResult, applied: ResolvedSpec | None, snapshot: Snapshot, all_shares: int, now: str
) -> Json:
    """`applied` is the last ResolvedSpec whose children were all written."""
    reason, generation = result.reason, lane.meta.generation
    ready = reason is Reason.APPLIED
    if reason is Reason.SUSPENDED:
        ready = find_condition(lane.status, "Ready").get("status") == "True"
    states = {"Ready": ready}
    if reason.is_stalled or reason.is_retried:
        states["Stalled" if reason.is_stalled else "Reconciling"] = True
    message = _format_message(lane, result, applied, snapshot)[:MAX_MESSAGE_LENGTH]
    conditions = [
        build_condition(lane.status, kind, is_true, reason.value, message, generation, now)
        for kind, is_true in states.items()
    ]
    status: Json = {"observedGeneration": generation, "conditions": conditions}
    if applied:
        levels = get_desired_state(applied).levels.values()
        status |= {
            "priorityLevel": get_child_name(lane.name),
            "seats": sum(compute_seats(level, all_shares, snapshot.server.seats).nominal for level in levels),
            "subjects": _summarize_subjects(applied),
            "applied": _dump_applied_spec(applied, lane),
            "desiredStateVersion": applied.desired_state_version or None,
            "incident": applied.is_fence or None,
            "selectedNamespaces": list(applied.selected_namespaces) or None,
            "leftOut": list(applied.excluded_subjects) or None,
            "bootstrapRoutes": _dump_bootstrap_routes(applied),
        }
    elif "applied" in lane.status:  # a later version wrote it, and will need it
        return lane.status | status
    return LaneStatus.model_validate(status).dump()


def _dump_applied_spec(resolved_spec: ResolvedSpec, lane: Lane) -> Json:
    """Return the spec as it was applied, without the defaults of fields that a later CRD adds."""
    if lane.desired and lane.desired.spec == resolved_spec.spec:
        return lane.desired.spec.dump(defaults=False)
    if lane.applied and lane.applied.spec == resolved_spec.spec:
        return dict(lane.status["applied"])
    return resolved_spec.spec.dump(defaults=False)


def _dump_bootstrap_routes(resolved_spec: ResolvedSpec) -> list[Json] | None:
    routes = resolved_spec.bootstrap_routes
    entries = [{"flowSchema": r.schema, "priorityLevel": r.level, "precedence": r.precedence} for r in routes]
    return None if routes == UNEDITED_ROUTES else entries


def _summarize_subjects(resolved_spec: ResolvedSpec) -> str:
    if resolved_spec.is_default:
        return "clients with no lane"
    shown = [f"{s.namespace}/{s.name}" if s.namespace else s.name for s in resolved_spec.subjects[:_MAX_SHOWN_SUBJECTS]]
    omitted_count = len(resolved_spec.subjects) - len(shown)
    return ", ".join(shown) + (f" +{omitted_count:,}" if omitted_count else "")


def build_condition(old: Json, kind: str, is_true: bool, reason: str, message: str, generation: int, now: str) -> Json:
    previous, status = find_condition(old, kind), str(is_true)
    return {
        "type": kind,
        "status": status,
        "reason": reason,
        "message": message,
        "observedGeneration": generation,
        "lastTransitionTime": previous.get("lastTransitionTime", now) if previous.get("status") == status else now,
    }


def _format_message(lane: Lane, result: AdmissionResult, applied: ResolvedSpec | None, snapshot: Snapshot) -> str:
    if result.reason is Reason.SUSPENDED:
        return "The levels and schemas are not reconciled until spec.suspend is false."
    if result.reason is Reason.APPLIED:
        notes = [*result.notes, *(get_queue_count_notes(applied, snapshot) if applied else ())]
        levels = " and ".join(get_desired_state(applied).levels) if applied else get_child_name(lane.name)
        requests = "the lane's requests"
        if applied and applied.is_default:
            requests = "the LISTs and watch starts of unprotected clients that have no lane or FlowSchema"
        return " ".join([f"The API server routes {requests} to {levels}.", *notes])
    sentences = [f"{result.cause[0].upper()}{result.cause[1:].rstrip('.')}.", result.fix]
    is_rejected = result.reason is Reason.REFUSED or (result.reason.is_stalled and result.reason not in _UNROUTED)
    if is_rejected and result.resolved_spec and result.resolved_spec.subjects:
        exclusions = (
            f", without {', '.join(result.resolved_spec.excluded_subjects)}"
            if result.resolved_spec.excluded_subjects and not result.resolved_spec.is_default
            else ""
        )
        sentences.append(f"The last applied levels and schemas stay in effect{exclusions}.")
    return " ".join(filter(None, sentences))


def get_queue_count_notes(resolved_spec: ResolvedSpec, snapshot: Snapshot) -> list[str]:
    """Return a note for each level that keeps more queues than `spec.queuing.queues`."""
    requested = resolved_spec.spec.queuing.queues
    return [
        f"The level {name} keeps {actual.queues} queues (handSize {actual.hand_size}), not {requested}, "
        "because lowering queues in place can crash the API server; to lower them, delete it when the lane is idle."
        for name, desired in get_desired_state(resolved_spec).levels.items()
        if (actual := preserve_queue_count(desired, snapshot.levels.get(name)).queuing) and actual != desired.queuing
    ]
