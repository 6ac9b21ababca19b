"""Rules for the admission results of TenantLanes."""

from collections.abc import Iterator, Mapping

from tenantlane.api.policy import POLICY_NAME, Policy
from tenantlane.guardrails.rules.finding import NO_POLICY_HINT, Finding, create_finding
from tenantlane.lanes.admission_result import AdmissionResult, Reason
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.rejections import CONFLICT_FIX, format_conflicts
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.text import pluralize


def check_lane_admission(
    results: Mapping[str, AdmissionResult], snapshot: Snapshot, order_known: bool
) -> Iterator[Finding]:
    over_budget = set() if order_known else set(_find_jointly_over_budget(results, snapshot))
    if over_budget:
        yield _create_budget_finding(results, over_budget, snapshot)
    for name, result in results.items():
        if name in over_budget:
            continue
        if result.reason is not Reason.APPLIED and result.reason.is_stalled:
            by_policy = result.reason in (Reason.OVER_BUDGET, Reason.PROTECTED_SUBJECT)
            fix = result.fix + (NO_POLICY_HINT if by_policy and snapshot.lacks_policy else "")
            yield create_finding("lane-refused", Lane.kind, name, f"{result.reason}: {result.cause}.", fix, "spec")
        elif (ready := snapshot.lanes[name].ready_condition).get("reason") in (Reason.REFUSED, Reason.CONTESTED):
            fix = "Resolve the reported cause; the operator keeps retrying."
            yield create_finding(
                "lane-refused", Lane.kind, name, f"{ready['reason']}: {ready.get('message')}", fix, "spec"
            )
        if result.conflicts and result.resolved_spec:
            message = (
                "Left out of the lane: "
                f"{format_conflicts(dict(result.conflicts), result.resolved_spec.spec.precedence)}."
            )
            yield create_finding("subject-taken", Lane.kind, name, message, CONFLICT_FIX, "spec", "subjects")


def _find_jointly_over_budget(results: Mapping[str, AdmissionResult], snapshot: Snapshot) -> Iterator[str]:
    for name, result in results.items():
        desired = snapshot.lanes[name].desired
        if result.reason is Reason.OVER_BUDGET and desired and desired.spec.shares <= snapshot.policy.budget.max_shares:
            yield name


def _create_budget_finding(results: Mapping[str, AdmissionResult], rejected: set[str], snapshot: Snapshot) -> Finding:
    """On a cluster the newest lanes are rejected, and files do not give the creation order."""
    budget, limit = snapshot.policy.budget, snapshot.policy.budget.max_shares
    lanes = (snapshot.lanes[name] for name, result in results.items() if result.resolved_spec or name in rejected)
    specs = [lane.desired for lane in lanes if lane.desired and not lane.desired.is_default]
    reserved = min(budget.incident_shares, sum(resolved.spec.shares for resolved in specs if resolved.is_fence))
    required = sum(resolved.spec.shares for resolved in specs) - reserved
    message = (
        f"OverBudget: {pluralize(len(specs), 'lane')} ask for {required} shares, and the budget is {limit}. "
        "Those that reach the cluster last are refused; --live tells which."
    )
    fix = f"Raise budget.maxShares to {required}, or take {pluralize(required - limit, 'share')} from the lanes."
    fix += NO_POLICY_HINT if snapshot.lacks_policy else ""
    return create_finding("lane-refused", Policy.kind, POLICY_NAME, message, fix, "spec", "budget", "maxShares")
