"""The side effects of a fence, which are shown before it is created."""

from collections.abc import Iterator

from tenantlane.analysis.routing_diff import RoutingChange
from tenantlane.apf.objects import FlowSchema, Subject
from tenantlane.containment.plan import ContainmentPlan
from tenantlane.detection.subjects import format_subject
from tenantlane.guardrails.rules.autoupdate import get_bootstrap_object
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.desired_state import FENCE_PRECEDENCE
from tenantlane.lanes.snapshot import Snapshot

_GITOPS_NAMESPACES = ("argocd", "argo-cd", "flux-system", "cattle-fleet-system", "config-management-system")
_GITOPS_ACCOUNTS = ("argocd-", "kustomize-controller", "helm-controller", "fleet-agent", "kapp-controller")


def get_containment_warnings(plan: ContainmentPlan, before: Snapshot, moves: list[RoutingChange]) -> Iterator[str]:
    subject, name = plan.subject, format_subject(plan.subject)
    outranked = dict.fromkeys(move.source.name for move in moves if _is_hand_written(move.source, before))
    if outranked:
        yield f"The fence outranks the hand-written FlowSchema {', '.join(outranked)}, which matches {name} now."
    if subject.kind == "User" and (by_group := sorted(_get_group_schemas(before))):
        yield f"If {name} is in a group of the hand-written FlowSchema {', '.join(by_group)}, the fence outranks that."
    if can_be_in_protected_group(subject, before):
        groups = ", ".join(before.policy.protected_subjects.groups)
        yield f"Only the authenticator knows who is in the protected groups ({groups}): make sure that {name} is not."
    if plan.existing and plan.existing.settings.automatic and not plan.settings.automatic:
        yield "The automatic fence becomes manual: its limit is fixed at the resting one, and it is no longer extended."
    if plan.exceeds_reserve:
        yield "budget.incidentShares is exhausted, so the fence's share counts against budget.maxShares."
    if subject.namespace in _GITOPS_NAMESPACES or any(part in subject.name for part in _GITOPS_ACCOUNTS):
        yield f"{name} looks like a GitOps controller. The fence can also slow any fix that you deliver through it."


def can_be_in_protected_group(subject: Subject, snapshot: Snapshot) -> bool:
    """The groups of a ServiceAccount are known, and those of a user are not."""
    groups = snapshot.policy.protected_subjects.groups
    return not subject.namespace and any(not name.startswith("system:serviceaccounts") for name in groups)


def _is_hand_written(schema: FlowSchema, snapshot: Snapshot) -> bool:
    return not get_owner_lane(schema) and not get_bootstrap_object(schema, snapshot)


def _get_group_schemas(snapshot: Snapshot) -> set[str]:
    return {
        schema.name
        for schema in snapshot.schemas.values()
        if schema.spec.precedence >= FENCE_PRECEDENCE and _is_hand_written(schema, snapshot)
        for rule in schema.spec.rules
        if any(subject.kind == "Group" and not subject.name.startswith("system:") for subject in rule.subjects)
    }
