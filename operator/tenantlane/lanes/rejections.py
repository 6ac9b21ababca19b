"""The admission results that reject a lane, each with its cause and its fix."""

import orjson

from tenantlane.apf.objects import Subject
from tenantlane.lanes.admission_result import AdmissionResult, Reason
from tenantlane.lanes.budget import BudgetUsage
from tenantlane.lanes.children import SHARED_LABEL, Child
from tenantlane.lanes.desired_state import LEASE_LEVEL
from tenantlane.lanes.lane import LANE_LABEL, Lane
from tenantlane.lanes.resolved_spec import ResolvedSpec

MAX_STORED_BYTES = 1_300_000
"""etcd's default limit for one object is 1.5 MB."""
_BYTES_PER_SUBJECT = 40
_MAX_LISTED = 3


def reject_invalid(lane: Lane) -> AdmissionResult:
    cause = f"this operator cannot read the lane ({lane.parse_error})"
    return AdmissionResult(Reason.INVALID, None, cause, "Fix the spec, or run the operator that matches the CRD.")


def reject_name_taken(lane: Lane, other: Child) -> AdmissionResult:
    if other.name == LEASE_LEVEL:
        cause = f"{other.kind} {other.name} exists and is not the one that lanes share"
        fix = f"Delete that object, or label it {SHARED_LABEL}=leases to have it adopted."
    else:
        cause = f"{other.kind} {other.name} exists and is not this lane's"
        fix = f"Rename the lane, delete that object, or label it {LANE_LABEL}={lane.name} to have it adopted."
    if owner := other.meta.controller:
        cause += f": {owner.get('kind')} {owner.get('name')} controls it"
        fix = "Make that controller use another name." if other.name == LEASE_LEVEL else "Rename the lane."
    return AdmissionResult(Reason.NAME_TAKEN, None, cause, fix)


def reject_no_subjects() -> AdmissionResult:
    cause = "its namespaceSelector matches no unprotected namespace"
    return AdmissionResult(Reason.NO_SUBJECTS, None, cause, "Label a namespace, or fix the selector.")


def check_stored_size(resolved_spec: ResolvedSpec) -> AdmissionResult | None:
    """A schema stores every subject, and the lane stores its spec twice: in `spec` and in `status.applied`."""
    selection_bytes = sum(len(name) + _BYTES_PER_SUBJECT for name in resolved_spec.selected_namespaces)
    size_bytes = 2 * len(orjson.dumps(resolved_spec.spec.dump())) + selection_bytes
    if size_bytes <= MAX_STORED_BYTES:
        return None
    cause = (
        f"with {len(resolved_spec.subjects):,} subjects and its rules it would take about {size_bytes / 1e6:.1f} MB "
        f"to store, and the limit is {MAX_STORED_BYTES / 1e6} MB"
    )
    return AdmissionResult(Reason.TOO_LARGE, None, cause, "Split it into several lanes.")


def format_conflicts(conflicts: dict[Subject, str], precedence: int) -> str:
    listed = [f"TenantLane {conflicts[s]} already matches requests of {s}" for s in list(conflicts)[:_MAX_LISTED]]
    omitted_count = len(conflicts) - len(listed)
    suffix = f" (and other lanes {omitted_count:,} more subjects)" if omitted_count else ""
    return f"{', and '.join(listed)}{suffix} at precedence {precedence}"


CONFLICT_FIX = "Remove the subject from one lane, or give the lane that should match it a lower precedence."


def reject_conflict(conflicts: dict[Subject, str], precedence: int) -> AdmissionResult:
    return AdmissionResult(Reason.CONFLICT, None, format_conflicts(conflicts, precedence), CONFLICT_FIX)


def reject_over_budget(lane: Lane, shares: int, budget_usage: BudgetUsage) -> AdmissionResult:
    # The message omits the available shares: they change with every other lane, which would rewrite this status.
    cause = f"its {shares} {'share does' if shares == 1 else 'shares do'} not fit beside the other lanes"
    cause += f" in the budget of {budget_usage.limit}"
    fix = "Lower shares, shrink or delete another lane, or raise budget.maxShares in GuardrailPolicy default."
    if lane.is_fence:
        cause += f" and the incident reserve of {budget_usage.reserve}"
        fix = "Release a contained client, or raise budget.incidentShares in GuardrailPolicy default."
    return AdmissionResult(Reason.OVER_BUDGET, None, cause, fix)


def reject_reserved_name() -> AdmissionResult:
    cause = "its name is reserved for the default lane, which the operator creates"
    fix = "Rename or delete it. For the default lane, set defaultLane.enabled in GuardrailPolicy default."
    return AdmissionResult(Reason.NAME_TAKEN, None, cause, fix)


def reject_edited_default_lane() -> AdmissionResult:
    cause = "its rules, shares or labels are not those of the default lane"
    return AdmissionResult(Reason.INVALID, None, cause, "Do not edit it: the operator restores it.")
