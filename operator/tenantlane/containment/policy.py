"""The conditions under which the operator does not fence a loop that `contain` could fence."""

from collections.abc import Sequence

from tenantlane.analysis.routing_diff import diff_routing
from tenantlane.apf.objects import Subject
from tenantlane.api.timestamps import format_timestamp
from tenantlane.containment.containment_lanes import FenceSettings, get_active_fences
from tenantlane.containment.incident_records import matches_incident
from tenantlane.containment.plan import ContainmentPlan, check_lease_level_loop, plan_containment
from tenantlane.containment.remediation_types import RemediationState
from tenantlane.containment.warnings import can_be_in_protected_group, get_containment_warnings
from tenantlane.detection.anomalies import Anomaly
from tenantlane.detection.subjects import format_command
from tenantlane.errors import ToolError
from tenantlane.lanes.budget import BudgetUsage

RELEASE_COOLDOWN_SECONDS = 3600.0
"""After a manual release, the operator does not fence that subject for this long."""


def plan_automatic_fence(
    subject: Subject, anomaly: Anomaly, planned: Sequence[ContainmentPlan], state: RemediationState, now: float
) -> ContainmentPlan | str:
    """The fence to create, or the reason for creating none. `planned` has the fences that are not written yet."""
    snapshot = planned[-1].after if planned else state.snapshot
    policy = snapshot.policy.incidents
    if not anomaly.evidence.slowing:
        return "Not contained: no other client is affected."
    if problem := check_lease_level_loop(anomaly.schemas, snapshot):
        return f"Not contained. {problem}"
    if released := _get_release_time(subject, state, now):
        return (
            f"Not contained: released manually; cooldown ends {format_timestamp(released + RELEASE_COOLDOWN_SECONDS)}."
        )
    settings = FenceSettings(state.operator, "", now + policy.fence_seconds, automatic=True)
    try:
        plan = plan_containment(subject, snapshot, anomaly.schemas, settings)
    except ToolError as error:
        return str(error)
    hint = f"To fence it manually: {format_command('contain', subject)}"
    if can_be_in_protected_group(subject, snapshot):
        return f"Not contained: the user may be in a group under protectedSubjects. {hint}"
    if sum(fence.settings.automatic for fence in get_active_fences(snapshot)) >= policy.max_fences:
        return f"Not contained: incidents.maxFences ({policy.max_fences}) is reached. {hint}"
    if plan.exceeds_reserve:
        usage = BudgetUsage(snapshot)
        return f"Not contained: budget.incidentShares is exhausted ({usage.reserve_used} of {usage.reserve}). {hint}"
    if state.observe_only or policy.mode != "Contain":
        cause = "the operator runs with --observe-only" if state.observe_only else f"incidents.mode is {policy.mode}"
        return f"It would have been fenced, but {cause}. {hint}"
    if subject in state.failures:
        return f"Not contained: failed to write the fence: {state.failures[subject]}"
    reason = " ".join([anomaly.summary, *get_containment_warnings(plan, snapshot, diff_routing(snapshot, plan.after))])
    return plan_containment(subject, snapshot, anomaly.schemas, settings._replace(reason=reason))


def _get_release_time(subject: Subject, state: RemediationState, now: float) -> float | None:
    records = (record.status for record in state.records.values() if matches_incident(record.status, subject, "loop"))
    times = [entry.at for status in records for entry in status.timeline if entry.action == "Released" and entry.at]
    return max((at for at in times if now - at < RELEASE_COOLDOWN_SECONDS), default=None)
