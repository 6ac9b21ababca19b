"""Admission: decide which lanes get their children, and which subjects each one gets.

One synchronous pass decides for all lanes, oldest first, after reserving the admitted lanes' allocations. So a burst
cannot race past the budget, and since all inputs are stored in the cluster, the result is the same after a restart.

An admitted lane immediately releases the subjects that it no longer requests, which lets two lanes swap subjects. If
its update is then rejected it needs them again, so the pass is repeated with those subjects reserved.
"""

from dataclasses import replace
from functools import cached_property

from tenantlane.apf.identity import Identity
from tenantlane.apf.objects import make_account
from tenantlane.apf.request_set import build_request_set
from tenantlane.lanes import rejections
from tenantlane.lanes.admission_result import AdmissionResult, Reason
from tenantlane.lanes.budget import BudgetUsage
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.claims import IdentityClaims
from tenantlane.lanes.default_lane import is_managed_default_lane, is_valid_default_spec, resolve_default_spec
from tenantlane.lanes.desired_state import get_child_name, get_precedence
from tenantlane.lanes.diff import find_name_conflict
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.namespace_selector import NamespaceIndex
from tenantlane.lanes.protected_subjects import get_protection
from tenantlane.lanes.resolved_spec import DEFAULT_LANE, DESIRED_STATE_VERSION, ResolvedSpec
from tenantlane.lanes.snapshot import Snapshot

_NO_TIMESTAMP = "~"  # sorts after every timestamp: a lane that is only in a file has none
_UNRESOLVED_NOTE = (
    "Its namespaceSelector is unresolved: no Namespace among the inputs matches it. "
    "Add the Namespaces to the inputs, or use --live."
)


class Admission:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._protection = snapshot, get_protection(snapshot)
        active = (lane for lane in snapshot.lanes.values() if not lane.meta.is_deleting)
        self._lanes = sorted(active, key=lambda lane: (lane.meta.creation_timestamp or _NO_TIMESTAMP, lane.name))
        self._desired = {lane.name: self._resolve_subjects(lane.desired, lane) for lane in self._lanes if lane.desired}
        self._prechecked = {lane.name: result for lane in self._lanes if (result := self._precheck(lane))}
        refused = (lane.name for lane in self._lanes if lane.ready_condition.get("reason") == Reason.REFUSED)
        retaining = {*self._prechecked, *refused}
        while True:
            self.budget_usage, self._claims = BudgetUsage(snapshot), self._collect_claims(retaining)
            self.results = {lane.name: self._decide_lane(lane) for lane in self._lanes}
            rejected = {x.name for x in self._lanes if self._get_current(x) and self.results[x.name].reason.is_stalled}
            if rejected <= retaining:
                return
            retaining |= rejected

    def _get_current(self, lane: Lane) -> ResolvedSpec | None:
        return self._snapshot.pending.get(lane.meta.uid) or lane.applied

    def _reuse_current(self, resolved_spec: ResolvedSpec, lane: Lane) -> ResolvedSpec:
        """Return the lane's current ResolvedSpec if it is equal, to reuse its cached subjects and desired state."""
        current = self._get_current(lane)
        return current if current and (current is resolved_spec or current == resolved_spec) else resolved_spec

    def _resolve_subjects(self, resolved_spec: ResolvedSpec, lane: Lane) -> ResolvedSpec:
        if resolved_spec.is_default:
            resolved_spec = resolve_default_spec(resolved_spec, self._snapshot)
        elif selector := resolved_spec.spec.subjects.namespace_selector:
            resolved_spec = replace(resolved_spec, selected_namespaces=self._namespaces.select(selector))
        return self._reuse_current(resolved_spec, lane)

    def _precheck(self, lane: Lane) -> AdmissionResult | None:
        """Return the rejection or suspension that applies to `lane` regardless of other lanes."""
        desired = self._desired.get(lane.name)
        if lane.name == DEFAULT_LANE and not is_managed_default_lane(lane):
            return rejections.reject_reserved_name()
        if desired is None:
            return rejections.reject_invalid(lane)
        if desired.spec.suspend:
            return AdmissionResult(Reason.SUSPENDED)
        if foreign := find_name_conflict(desired, self._snapshot):
            return rejections.reject_name_taken(lane, foreign)
        if desired.is_default:
            return None if is_valid_default_spec(desired) else rejections.reject_edited_default_lane()
        if violation := next(filter(None, map(self._protection.check_subject, desired.explicit_subjects)), None):
            return AdmissionResult(Reason.PROTECTED_SUBJECT, None, *violation)
        if not desired.subjects and self._snapshot.live:
            return rejections.reject_no_subjects()
        return None if desired is self._get_current(lane) else rejections.check_stored_size(desired)

    def _collect_claims(self, retaining: set[str]) -> IdentityClaims:
        """Collect the claims that admitted lanes keep. The lanes in `retaining` keep all of their current claims."""
        claims = IdentityClaims()
        for lane in self._lanes:
            for spec in filter(None, (lane.applied, self._snapshot.pending.get(lane.meta.uid))):
                claims.add(spec, spec.identities if lane.name in retaining else self._get_retained_identities(spec))
        for lane in self._lanes:
            # Schemas that no applied spec records: adopted, or written just before a crash.
            desired, schema = self._desired.get(lane.name), self._snapshot.schemas.get(get_child_name(lane.name))
            if not (desired and schema) or desired is self._get_current(lane) or get_owner_lane(schema) != lane.name:
                continue
            if schema.spec.precedence == get_precedence(desired):
                routed = build_request_set(schema.spec.rules)
                claims.add(desired, [identity for identity in desired.identities if identity in routed])
        return claims

    def _get_retained_identities(self, current: ResolvedSpec) -> tuple[Identity, ...]:
        desired = self._desired[current.lane]
        if desired is current:
            return current.identities
        retained = set(desired.identities if get_precedence(desired) == get_precedence(current) else ())
        return tuple(identity for identity in current.identities if identity in retained)

    def _decide_lane(self, lane: Lane) -> AdmissionResult:
        result = self._prechecked.get(lane.name) or self._admit_lane(lane, self._desired[lane.name])
        if result.reason is Reason.SUSPENDED or (result.resolved_spec and result.resolved_spec is lane.applied):
            return result
        fallback = self._get_fallback(lane, result)
        if result.resolved_spec:
            return result._replace(fallback=fallback)
        if fallback is None or find_name_conflict(fallback, self._snapshot):
            return result
        self._claims.add(fallback, fallback.identities)
        return result._replace(resolved_spec=fallback)

    def _admit_lane(self, lane: Lane, desired: ResolvedSpec) -> AdmissionResult:
        """Reject `desired` on a subject conflict or an exhausted budget; otherwise allocate its shares and subjects."""
        conflicts, spec = self._claims.find_conflicts(desired), desired.spec
        resolved_spec = self._reuse_current(desired.exclude_subjects(set(conflicts)), lane)
        if conflicts and not resolved_spec.subjects:
            return rejections.reject_conflict(conflicts, spec.precedence)
        if resolved_spec is not self._get_current(lane):
            usage = self.budget_usage
            is_within_budget = spec.shares <= usage.get_guaranteed_shares(
                lane
            ) or spec.shares <= usage.get_available_shares(lane)
            if not (is_within_budget or desired.is_default):
                return rejections.reject_over_budget(lane, spec.shares, self.budget_usage)
            self.budget_usage.allocate_shares(resolved_spec)
            self._claims.add(resolved_spec, resolved_spec.identities)
        notes = (
            [f"Left out of the lane: {rejections.format_conflicts(conflicts, spec.precedence)}."] if conflicts else []
        )
        unmatched = bool(spec.subjects.namespace_selector and not desired.selected_namespaces)
        if unmatched and self._snapshot.live:
            notes.append("Its namespaceSelector matches no unprotected namespace.")
        elif unmatched:
            notes.append(_UNRESOLVED_NOTE)
        if lane.unknown_fields:
            notes.append(f"This version of tenantlane does not know spec.{', spec.'.join(lane.unknown_fields)}.")
        unresolved = unmatched and not self._snapshot.live
        return AdmissionResult(
            Reason.APPLIED, resolved_spec, notes=tuple(notes), unresolved=unresolved, conflicts=tuple(conflicts.items())
        )

    def _get_fallback(self, lane: Lane, result: AdmissionResult) -> ResolvedSpec | None:
        """Return the last applied spec without protected or conflicting subjects.

        Its selector is resolved again, unless the selection is the only change.
        """
        applied = lane.applied or self._get_current(lane)
        if applied is None:
            return None
        if applied.is_default:  # an earlier release may have applied an ordinary lane of that name
            is_valid = is_managed_default_lane(lane) and is_valid_default_spec(applied)
            return self._resolve_subjects(applied, lane) if is_valid else None
        if applied.desired_state_version != DESIRED_STATE_VERSION:
            applied = replace(applied, desired_state_version=DESIRED_STATE_VERSION)
        same_spec = lane.desired is not None and lane.desired.spec == applied.spec
        if not (same_spec and result.reason in (Reason.APPLIED, Reason.TOO_LARGE)):
            refreshed = self._resolve_subjects(replace(applied, excluded_subjects=()), lane)
            applied = applied if rejections.check_stored_size(refreshed) else refreshed
        applied = applied.exclude_subjects(
            {subject for subject in applied.subjects if self._protection.check_subject(subject)}
        )
        return self._reuse_current(applied.exclude_subjects(set(self._claims.find_conflicts(applied))), lane)

    @cached_property
    def _namespaces(self) -> NamespaceIndex:
        namespaces = self._snapshot.namespaces
        return NamespaceIndex(
            namespaces, {name for name in namespaces if self._protection.check_subject(make_account(name))}
        )
