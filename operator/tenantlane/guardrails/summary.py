"""The GuardrailPolicy's status: the findings and the budget usage, for clusters without Prometheus."""

from collections import Counter

from tenantlane.apf.meta import Json
from tenantlane.apf.objects import Subject
from tenantlane.api.policy import Policy
from tenantlane.api.status import DEFAULT_LANE_CONDITION, MAX_STATUS_FINDINGS, PolicyStatus
from tenantlane.guardrails.rules.finding import SEVERITIES, Finding
from tenantlane.lanes.budget import BudgetUsage
from tenantlane.lanes.default_lane import DefaultLaneState
from tenantlane.lanes.status import MAX_MESSAGE_LENGTH, build_condition


def build_policy_status(
    policy: Policy,
    findings: list[Finding],
    budget_usage: BudgetUsage,
    operator: Subject,
    lease_namespace: str,
    blind_spots: list[str],
    default_lane: DefaultLaneState,
    now: str,
) -> Json:
    counts, generation = Counter(found.severity for found in findings), policy.meta.generation
    notes = "".join(f" This version of tenantlane does not know spec.{name}." for name in policy.unknown_fields)
    states = {"Ready": (True, "Applied", f"The policy is in force.{notes}"), DEFAULT_LANE_CONDITION: default_lane}
    conditions = [
        build_condition(policy.status, kind, is_true, str(reason), message[:MAX_MESSAGE_LENGTH], generation, now)
        for kind, (is_true, reason, message) in states.items()
    ]
    status = {
        "observedGeneration": generation,
        "conditions": conditions,
        "sharesUsed": budget_usage.used,
        "incidentSharesUsed": budget_usage.reserve_used,
        "operatorAccount": f"{operator.namespace}/{operator.name}",
        "leaseNamespace": lease_namespace,
        **{f"{severity}s": counts[severity] for severity in SEVERITIES},
        "findings": [found.to_dict() for found in findings[:MAX_STATUS_FINDINGS]],
        "blindSpots": blind_spots or None,
    }
    return PolicyStatus.model_validate(status).dump()
