"""The effect of a change on seats, routing, the budget and the findings."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from tenantlane.analysis.default_lane import get_limit_notes
from tenantlane.analysis.routing_diff import RoutingChange, diff_routing
from tenantlane.analysis.settings_diff import SettingChange, diff_settings
from tenantlane.apf.identity import identity_to_subject
from tenantlane.apf.objects import Level
from tenantlane.apf.seats import Seats, compute_seats_by_level
from tenantlane.apf.server_info import ServerInfo
from tenantlane.guardrails.evaluator import Evaluation, Evaluator
from tenantlane.guardrails.rules.finding import Finding
from tenantlane.lanes.admission_result import Reason
from tenantlane.lanes.budget import BudgetUsage
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.simulate_reconcile import is_enabled_by_flag
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.lanes.status import get_queue_count_notes

_REJECTION_RULES = ("invalid", "removed-api", "lane-refused")


class LevelChange(NamedTuple):
    name: str
    lane: str | None
    before: Seats | None
    after: Seats | None


@dataclass(frozen=True)
class Plan:
    server: ServerInfo
    levels: list[LevelChange]
    """Every level, changed or not."""
    settings: list[SettingChange]
    routing_changes: list[RoutingChange]
    before: Evaluation
    after: Evaluation
    required_shares: int
    """The smallest budget at which no lane would be rejected as OverBudget."""
    added_findings: list[Finding]
    resolved_findings: list[Finding]
    warnings: list[str]
    """Each starts with its object's kind and name, and a colon."""

    @property
    def has_rejections(self) -> bool:
        return any(found.rule in _REJECTION_RULES for found in self.added_findings)

    @property
    def rejected_objects(self) -> list[str]:
        """The objects whose change would not take effect. A shadowed lane is rejected, but its levels are created."""
        reasons = {name: result.reason for name, result in self.after.admission_results.items()}
        names = []
        for found in self.added_findings:
            is_shadowed = reasons.get(found.name) is Reason.SHADOWED
            if found.rule == "lane-refused" and found.kind != Lane.kind:  # it covers all OverBudget lanes
                names += [f"{Lane.kind} {name}" for name, reason in reasons.items() if reason is Reason.OVER_BUDGET]
            elif found.rule in _REJECTION_RULES and not (found.rule == "lane-refused" and is_shadowed):
                names.append(f"{found.kind} {found.name}")
        return list(dict.fromkeys(names))


def make_plan(before: Snapshot, after: Snapshot, old: Iterable[Finding] = (), new: Iterable[Finding] = ()) -> Plan:
    """Both snapshots must be reconciled. `old` and `new` are the findings for their files."""
    old_result = Evaluator().evaluate(before, old)
    new_result = Evaluator().evaluate(
        after, new, creation_order_known=after.live or bool(before.lanes.keys() - {DEFAULT_LANE})
    )
    changes = diff_routing(before, after, between_flows=True)
    still_open = {found.key for found in new_result.findings}
    return Plan(
        after.server,
        _diff_levels(before, after),
        [*diff_settings(before, after), *_diff_flows(changes, after)],
        [change for change in changes if change.origin != change.destination],
        old_result,
        new_result,
        _get_required_budget(after, new_result),
        _subtract_findings(new_result, old_result),
        [found for found in old_result.findings if found.key not in still_open],
        list(_get_warnings(before, after, old_result, new_result)),
    )


def _diff_levels(before: Snapshot, after: Snapshot) -> list[LevelChange]:
    old, new = (compute_seats_by_level(snapshot.levels, after.server.seats) for snapshot in (before, after))
    levels = sorted({**before.levels, **after.levels}.items())
    return [LevelChange(name, get_owner_lane(level), old.get(name), new.get(name)) for name, level in levels]


def _diff_flows(changes: list[RoutingChange], after: Snapshot) -> Iterator[SettingChange]:
    """A flow ID includes the schema's name, so requests that change schema within a level change queues."""
    for change in changes:
        is_lane_change = get_owner_lane(change.target) in after.lanes or get_owner_lane(change.source) == DEFAULT_LANE
        if change.origin == change.destination and not is_lane_change:
            kind, _, name = str(identity_to_subject(change.identity)).partition(" ")
            yield SettingChange(kind, name, f"FlowSchema in {change.origin}", change.source.name, change.target.name)


def _get_required_budget(after: Snapshot, evaluation: Evaluation) -> int:
    budget_usage = BudgetUsage(after)
    for name, result in evaluation.admission_results.items():
        if result.reason is Reason.OVER_BUDGET and (desired := after.lanes[name].desired):
            budget_usage.allocate_shares(desired)
    return budget_usage.used


def _get_warnings(before: Snapshot, after: Snapshot, old: Evaluation, new: Evaluation) -> Iterator[str]:
    lowered = (_check_queue_reduction(level, after.levels.get(name)) for name, level in before.levels.items())
    yield from filter(None, lowered)
    deleted = {
        name: v for name, v in old.admission_results.items() if v.unresolved and name not in new.admission_results
    }
    changed = {name: v for name, v in new.admission_results.items() if v != old.admission_results.get(name)}
    for name, result in (deleted | changed).items():
        notes = [*result.notes, *(get_queue_count_notes(result.resolved_spec, after) if result.resolved_spec else ())]
        yield from (f"{Lane.kind} {name}: {note}" for note in notes)
    if DEFAULT_LANE not in before.lanes:
        yield from (f"{Lane.kind} {DEFAULT_LANE}: {note}" for note in get_limit_notes(after))
    elif is_enabled_by_flag(after) and before.policy.default_lane.enabled and not after.policy.default_lane.enabled:
        yield f"{Lane.kind} {DEFAULT_LANE}: It stays, because the operator runs with --default-lane."


def _subtract_findings(evaluation: Evaluation, other: Evaluation) -> list[Finding]:
    """A finding counts as new if its severity changed, or if it is a rejection with a different message."""

    def get_key(found: Finding) -> tuple[str, ...]:
        return *found.key, found.severity, found.message if found.rule in _REJECTION_RULES else ""

    known = set(map(get_key, other.findings))
    return [found for found in evaluation.findings if get_key(found) not in known]


def _check_queue_reduction(old: Level, new: Level | None) -> str | None:
    if new is None or old.spec.queuing is None:
        return None
    old_count, new_count = old.spec.queuing.queues, new.spec.queuing.queues if new.spec.queuing else 0
    if new_count >= old_count:
        return None
    return (
        f"{old.kind} {old.name}: It goes from {old_count} queues to {new_count or 'none'}, "
        "which can crash a busy API server: make a new level and point the schemas at it instead."
    )
