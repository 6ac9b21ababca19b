"""Evaluate a snapshot into admission results and findings. The operator and every command use this module."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain

from tenantlane.apf.identity import Identity, get_ancestry, get_named_kind
from tenantlane.apf.objects import EXEMPT, FlowSchema, Level
from tenantlane.apf.request_set import build_request_set
from tenantlane.apf.routing import Routing
from tenantlane.apf.schema_index import SchemaIndex
from tenantlane.guardrails.rules.autoupdate import is_unedited_bootstrap
from tenantlane.guardrails.rules.finding import Finding
from tenantlane.guardrails.rules.lanes import check_lane_admission
from tenantlane.guardrails.rules.levels import check_levels
from tenantlane.guardrails.rules.precedence_analysis import SharedContext
from tenantlane.guardrails.rules.providers import is_default_lane_schema
from tenantlane.guardrails.rules.schemas import check_schema
from tenantlane.guardrails.rules.subjects import UnknownSubjectChecker
from tenantlane.guardrails.rules.user_group_overlap import check_user_group_overlap
from tenantlane.guardrails.suppression import apply_policy
from tenantlane.lanes.admission import Admission
from tenantlane.lanes.admission_result import AdmissionResult, Reason
from tenantlane.lanes.budget import BudgetUsage
from tenantlane.lanes.desired_state import get_schema_names
from tenantlane.lanes.effective_routing import EffectiveRouting, get_effective_routing
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.resolved_spec import ResolvedSpec
from tenantlane.lanes.snapshot import Snapshot


@dataclass(frozen=True)
class Evaluation:
    lanes: Mapping[str, Lane]
    """The lanes of the evaluated snapshot."""
    admission_results: dict[str, AdmissionResult]
    budget_usage: BudgetUsage
    findings: list[Finding]
    dangling_schemas: dict[str, str]
    """The missing level of each dangling schema, even if its finding is suppressed."""
    exempt_routes: dict[str, bool]
    """Whether each route to exempt is allowed."""


class Evaluator:
    """Caches the last evaluation, and re-evaluates only what a change can affect. Not thread-safe."""

    def __init__(self) -> None:
        self.routing = Routing({}, ())
        self.checked_schema_count = 0
        """The number of schemas that the last evaluation checked."""
        self._previous = Snapshot()
        self._by_schema: dict[str, list[Finding]] = {}
        self._by_lane: dict[str, tuple[ResolvedSpec, EffectiveRouting]] = {}
        self._compared: set[str] = set()
        self._subject_checker = UnknownSubjectChecker()

    def evaluate(
        self, snapshot: Snapshot, extra: Iterable[Finding] = (), *, creation_order_known: bool = True
    ) -> Evaluation:
        """`extra` holds findings from outside the snapshot. Severity overrides and suppressions apply to them too.

        Without `creation_order_known`, lanes that only together exceed the budget get one finding, on the policy.
        """
        affected = self.routing.update(snapshot.schemas, snapshot.levels)
        edited = self._get_edited_schemas(snapshot)
        affected.update(*(self.routing.request_sets.get(name, ()) for name in edited))
        self._compared &= self.routing.active.keys()
        if self._compared:
            compared = (
                schema for schema in self.routing.get_overlapping_schemas(affected) if schema.name in self._compared
            )
            affected.update(*self.routing.get_request_sets(compared))
        self._check_schemas(self._get_stale_schemas(snapshot, edited, affected), snapshot)
        self._previous = snapshot

        admission = Admission(snapshot)
        results = self._apply_effective_routing(admission.results, affected)
        findings = list(chain.from_iterable(self._by_schema.values()))
        unlisted = {found.name for found in findings if found.rule == "exempt-route"}
        findings += chain(check_levels(snapshot), self._subject_checker.check_lanes(snapshot))
        findings += check_lane_admission(results, snapshot, creation_order_known)
        return Evaluation(
            snapshot.lanes,
            results,
            admission.budget_usage,
            apply_policy(_merge_file_findings(findings, list(extra), snapshot), snapshot),
            {name: snapshot.schemas[name].spec.level for name in snapshot.schemas.keys() - self.routing.active},
            {name: name not in unlisted for name, s in snapshot.schemas.items() if s.spec.level == EXEMPT},
        )

    def _get_edited_schemas(self, snapshot: Snapshot) -> set[str]:
        """Return the schemas that are new, or differ in more than their status."""
        previous = self._previous.schemas
        pairs = ((previous.get(name), schema) for name, schema in snapshot.schemas.items())
        return {
            new.name for old, new in pairs if old is not new and (old is None or _get_inputs(old) != _get_inputs(new))
        }

    def _get_stale_schemas(self, snapshot: Snapshot, edited: set[str], affected: set[Identity]) -> set[str]:
        previous, schemas = self._previous, snapshot.schemas
        if _get_global_inputs(previous) != _get_global_inputs(snapshot):
            return schemas.keys() | previous.schemas.keys()
        stale = (
            edited
            | (previous.schemas.keys() - schemas.keys())
            | {s.name for s in self.routing.get_overlapping_schemas(affected)}
        )
        if _has_subject_kind(affected, "Group"):  # any user may be a member of the group
            stale.update(
                schema.name
                for schema in self.routing.get_overlapping_schemas(self.routing.get_named_identities("User"))
            )
        stale.update(name for lane in previous.lanes.keys() ^ snapshot.lanes.keys() for name in get_schema_names(lane))
        levels = {name for name, level in snapshot.levels.items() if previous.levels.get(name) is not level}
        levels |= previous.levels.keys() - snapshot.levels.keys()
        stale.update(name for name, schema in schemas.items() if schema.spec.level in levels)
        if stale or levels:  # a dangling schema is in no index, and its message depends on other schemas
            stale |= schemas.keys() - self.routing.active
        return stale

    def _check_schemas(self, stale: set[str], snapshot: Snapshot) -> None:
        self.checked_schema_count, routing = len(stale), self.routing
        for name in stale:
            self._by_schema.pop(name, None)
        schemas = [snapshot.schemas[name] for name in stale & snapshot.schemas.keys()]
        schemas = [s for s in schemas if s.name not in routing.active or _needs_check(s, snapshot)]
        subjects = {i for s in schemas for i in routing.request_sets.get(s.name) or build_request_set(s.spec.rules)}
        with_users = [s.name for s in schemas if _has_subject_kind(routing.request_sets.get(s.name, ()), "User")]
        shared = SharedContext(
            snapshot, SchemaIndex(routing, [*subjects, *(routing.get_named_identities("Group") if with_users else ())])
        )
        self._by_schema |= {s.name: found for s in schemas if (found := check_schema(s, shared))}
        for overlap in check_user_group_overlap(with_users, shared, routing):
            self._by_schema.setdefault(overlap.name, []).append(overlap)
        self._compared |= shared.table.examined_schemas

    def _apply_effective_routing(
        self, results: dict[str, AdmissionResult], affected: set[Identity]
    ) -> dict[str, AdmissionResult]:
        ancestors = {node for identity in affected for node in get_ancestry(identity)}

        def is_current(old: ResolvedSpec, spec: ResolvedSpec | None) -> bool:
            if old is not spec and old != spec:
                return False
            return not affected or all(
                i not in ancestors and affected.isdisjoint(get_ancestry(i)) for i in old.identities
            )

        specs = {name: v.resolved_spec for name, v in results.items() if v.reason is Reason.APPLIED and v.resolved_spec}
        self._by_lane = {name: entry for name, entry in self._by_lane.items() if is_current(entry[0], specs.get(name))}
        stale = [specs[name] for name in specs.keys() - self._by_lane.keys()]
        # The default lane is not checked for shadowing, and its identities would put every schema in the index.
        table = SchemaIndex(self.routing, {i for spec in stale if not spec.is_default for i in spec.identities})
        self._by_lane |= {spec.lane: (spec, get_effective_routing(spec, table)) for spec in stale}
        self._compared |= table.examined_schemas
        return results | {name: routing.merge_into(results[name]) for name, (_, routing) in self._by_lane.items()}


def _needs_check(schema: FlowSchema, snapshot: Snapshot) -> bool:
    """The schemas that it skips overlap every lane, so a check of one would index all schemas on every change."""
    return not (is_unedited_bootstrap(schema, snapshot) or is_default_lane_schema(schema))


def _has_subject_kind(subjects: Iterable[Identity], kind: str) -> bool:
    return any(get_named_kind(identity) == kind for identity in subjects)


def _get_inputs(schema: FlowSchema) -> object:
    meta = schema.meta
    return meta.labels, meta.annotations, meta.owners, meta.generation, schema.spec


def _get_global_inputs(snapshot: Snapshot) -> object:
    return snapshot.policy, snapshot.lacks_policy, snapshot.server, snapshot.live, snapshot.operator


def _merge_file_findings(findings: list[Finding], extra: list[Finding], snapshot: Snapshot) -> list[Finding]:
    """Add `extra`, and drop the findings that arise only because an invalid object is not in the snapshot."""
    invalid = {(f.kind, f.name) for f in extra if f.rule == "invalid"}
    invalid_schemas = any(kind == FlowSchema.kind for kind, _ in invalid)

    def is_caused_by_invalid(f: Finding) -> bool:
        if f.rule == "dangling":
            return (Level.kind, snapshot.schemas[f.name].spec.level) in invalid
        return f.rule == "unused-level" and invalid_schemas

    return [f for f in findings if not is_caused_by_invalid(f)] + extra
