"""The default lane: one level for the LISTs and watch starts of everyone who has no lane.

It is a TenantLane that the operator keeps, so it shares a lane's admission, repair, status and adaptive limit.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from tenantlane.apf.meta import Json, find_condition
from tenantlane.apf.objects import LevelSpec, Subject, make_account, make_group, make_user, parse_subject
from tenantlane.apf.seats import compute_borrowing_percent, compute_seats, sum_shares
from tenantlane.api.lane import MAX_BORROWING_PERCENT, MAX_PRECEDENCE, LaneResourceRule
from tenantlane.lanes import providers
from tenantlane.lanes.admission_result import Reason
from tenantlane.lanes.default_routes import get_bootstrap_routes
from tenantlane.lanes.desired_state import get_child_name
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.manifests import build_lane_manifest
from tenantlane.lanes.resolved_spec import DEFAULT_LANE, ResolvedSpec
from tenantlane.lanes.snapshot import Snapshot

ENABLED_BY_LABEL = "tenantlane.io/default-lane"
"""Marks the lane as the operator's. Its value is what turned it on."""
BY_POLICY, BY_FLAG = "policy", "flag"
DEFAULT_LANE_GROUP = "system:authenticated"
SEATS_PER_CPU = 1.5
"""Enough LISTs at once to keep every CPU busy. More only add to every other request's latency."""
MAX_SHARES = 4
_CPUS_PER_SHARE = 16
"""One share, with all that a lane may borrow, has the seats for this many CPUs."""
_QUEUING = {"queues": 512, "handSize": 2, "queueLengthLimit": 1000}
"""Fairness is between queues, so a small hand favours the light client. Long queues are back-pressure, not 429s."""
_LIST_RULE = {"verbs": ["list", "watch"]}


class DefaultLaneState(NamedTuple):
    """The GuardrailPolicy's DefaultLane condition."""

    is_in_force: bool
    reason: str
    message: str


def is_managed_default_lane(lane: Lane) -> bool:
    return lane.name == DEFAULT_LANE and ENABLED_BY_LABEL in lane.meta.labels


def is_valid_default_spec(resolved_spec: ResolvedSpec) -> bool:
    """It matches every client and is outside the budget, so an edit that widens it must never be applied."""
    spec = resolved_spec.spec
    has_list_rule = spec.resource_rules == [LaneResourceRule.model_validate(_LIST_RULE)]
    return has_list_rule and spec.shares <= MAX_SHARES and not (spec.non_resource_rules or resolved_spec.is_fence)


def resolve_default_spec(resolved_spec: ResolvedSpec, snapshot: Snapshot) -> ResolvedSpec:
    return replace(
        resolved_spec,
        excluded_subjects=tuple(map(str, get_excluded_subjects(snapshot))),
        bootstrap_routes=get_bootstrap_routes(snapshot.schemas, snapshot.levels),
    )


def build_default_lane(snapshot: Snapshot, enabled_by: str) -> Json:
    """Return its manifest. Where the server's CPU count is unknown, it keeps the limit that it has."""
    stored, cpu_count = snapshot.lanes.get(DEFAULT_LANE), snapshot.server.cpu_count
    shares, borrowing_percent = 1, 0
    if cpu_count:
        shares = min(MAX_SHARES, math.ceil(cpu_count / _CPUS_PER_SHARE))
        other_levels = {name: level for name, level in snapshot.levels.items() if name != get_child_name(DEFAULT_LANE)}
        nominal = compute_seats(LevelSpec(shares), sum_shares(other_levels) + shares, snapshot.server.seats).nominal
        resting = max(nominal, math.ceil(cpu_count * SEATS_PER_CPU))
        borrowing_percent = min(MAX_BORROWING_PERCENT, compute_borrowing_percent(nominal, resting))
    elif stored and stored.desired:
        spec = stored.desired.spec
        shares, borrowing_percent = min(MAX_SHARES, spec.shares), spec.borrowing_limit_percent
    fields = {
        "shares": shares,
        "precedence": MAX_PRECEDENCE,
        "borrowingLimitPercent": borrowing_percent,
        "queuing": _QUEUING,
        "resourceRules": [_LIST_RULE],
    }
    manifest = build_lane_manifest(DEFAULT_LANE, [], fields, {ENABLED_BY_LABEL: enabled_by})
    manifest["spec"]["subjects"] = {"groups": [DEFAULT_LANE_GROUP]}
    return manifest


def get_excluded_subjects(snapshot: Snapshot) -> list[Subject]:
    """The protected identities that a FlowSchema can name. A prefix stands for the namespaces that exist."""
    listed = snapshot.policy.protected_subjects
    namespaces, stored = set(snapshot.namespaces), snapshot.lanes.get(DEFAULT_LANE)
    if stored and stored.applied and not snapshot.has_all_namespaces:
        namespaces.update(parse_subject(text).namespace for text in stored.applied.excluded_subjects)
    by_prefix = (name for name in namespaces if name.startswith(providers.NAMESPACE_PREFIXES))
    subjects = {
        snapshot.operator,
        *map(make_account, (*providers.NAMESPACES, *by_prefix, *listed.namespaces)),
        *map(make_user, (*providers.USERS, *providers.PREFIXED_USERS, *listed.users)),
        *map(make_group, (*providers.PREFIXED_GROUPS, *listed.groups)),
    }
    return sorted(subjects)


def get_default_lane_state(snapshot: Snapshot, *, is_enabled: bool, write_error: str = "") -> DefaultLaneState:
    """`write_error` is why the operator cannot create, update or delete the TenantLane."""
    stored = snapshot.lanes.get(DEFAULT_LANE)
    ready = find_condition(stored.status, "Ready") if stored and not stored.meta.is_deleting else {}
    is_in_force = bool(stored and is_managed_default_lane(stored) and ready.get("status") == "True")
    if write_error:
        return DefaultLaneState(is_in_force, Reason.REFUSED, f"Cannot write TenantLane {DEFAULT_LANE}: {write_error}")
    if not (is_enabled or is_in_force):
        message = "Clients with no lane are not limited. To turn the default lane on, set spec.defaultLane.enabled."
        return DefaultLaneState(False, "Disabled", message)
    if not ready:
        return DefaultLaneState(False, Reason.PENDING, f"TenantLane {DEFAULT_LANE} is not created yet.")
    return DefaultLaneState(is_in_force, ready["reason"], f"TenantLane {DEFAULT_LANE}: {ready['message']}")
