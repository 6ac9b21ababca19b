"""The result of one reconcile of a lane, and the pure functions that compute it."""

from dataclasses import replace
from typing import NamedTuple

from tenantlane.client.transport import ApiError
from tenantlane.lanes.admission_result import AdmissionResult, Reason
from tenantlane.lanes.desired_state import get_desired_state
from tenantlane.lanes.diff import Change
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.resolved_spec import ResolvedSpec
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.runtime.rate_limiters import CONFLICT_COOLDOWN_SECONDS

TRANSIENT_STATUSES = (0, 429, 503, 504)
_NAMESPACES_PER_SECOND, _MAX_BATCH_SECONDS = 250, 30.0


class ReconcileResult(NamedTuple):
    admission_result: AdmissionResult | None = None
    """What the status reports. None leaves the status unchanged."""
    applied_spec: ResolvedSpec | None = None
    requeue_after: float | None = None
    """In seconds. None waits for the next change."""


def get_batch_seconds(lane: Lane, resolved_spec: ResolvedSpec) -> float:
    """Return the minimum interval between writes that change only the selected namespaces.

    Each schema lists every subject and is rewritten whole, so the interval grows with the lane to keep the cost flat.
    """
    applied = lane.applied
    if (
        applied is None
        or resolved_spec == applied
        or replace(resolved_spec, selected_namespaces=applied.selected_namespaces) != applied
    ):
        return 0.0
    return min(_MAX_BATCH_SECONDS, len(applied.selected_namespaces) / _NAMESPACES_PER_SECOND)


def describe_write_failure(
    change: Change, error: ApiError, restored_spec: ResolvedSpec | None = None
) -> AdmissionResult:
    child, fix = f"{change.child.kind} {change.child.name}", "The operator retries with backoff."
    if error.status in TRANSIENT_STATUSES:
        return AdmissionResult(Reason.PENDING, None, f"{child} could not be written: {error}", fix)
    return AdmissionResult(Reason.REFUSED, restored_spec, f"the API server refused {child}: {error}", fix)


def describe_conflict(resolved_spec: ResolvedSpec, field_manager: str) -> AdmissionResult:
    fix = f"Repairs are limited to one every {CONFLICT_COOLDOWN_SECONDS:.0f} s. Stop that client, or suspend the lane."
    return AdmissionResult(
        Reason.CONTESTED, resolved_spec, f"{field_manager} keeps changing the lane's levels or schemas", fix
    )


def check_schemas_observed(resolved_spec: ResolvedSpec, snapshot: Snapshot) -> AdmissionResult | None:
    """Return Pending unless the API server has set Dangling=False on every schema."""
    for name in get_desired_state(resolved_spec).schemas:
        if name not in snapshot.schemas or snapshot.schemas[name].dangling is not False:
            cause = f"the API server has not yet set the Dangling condition of FlowSchema {name} to False"
            return AdmissionResult(Reason.PENDING, resolved_spec, cause)
    return None
