"""What a schema matches at its current precedence, and what it would match at another.

A fix that moves or widens a schema is simulated here first, so that applying it causes no other finding.
"""

from collections.abc import Iterable
from functools import cache, cached_property
from typing import NamedTuple

from tenantlane.apf import bootstrap
from tenantlane.apf.identity import Identity, get_identities, identity_to_subject
from tenantlane.apf.objects import EXEMPT, FlowSchema, Rule
from tenantlane.apf.request_set import ExampleRequest, RequestSet, build_request_set, find_example, has_request
from tenantlane.apf.routing import Routing
from tenantlane.apf.schema_index import SchemaIndex
from tenantlane.apf.unmatchable_values import check_matchability
from tenantlane.api.rule_ids import RuleId
from tenantlane.guardrails.rules.autoupdate import is_unedited_bootstrap
from tenantlane.guardrails.rules.finding import Finding, create_finding
from tenantlane.guardrails.rules.providers import is_default_lane_schema, is_provider_managed
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.desired_state import get_schema_names
from tenantlane.lanes.effective_routing import is_fence, is_main_schema
from tenantlane.lanes.protected_subjects import get_allowed_system_accounts
from tenantlane.lanes.snapshot import Snapshot

LAST_SYSTEM_PRECEDENCE = 900


class Capture(NamedTuple):
    example: ExampleRequest
    level: str
    """The bootstrap level that would otherwise receive the request."""


class SharedContext:
    """The state that all SchemaContexts of one evaluation share."""

    def __init__(self, snapshot: Snapshot, table: SchemaIndex) -> None:
        self.snapshot, self.table = snapshot, table

    def is_hand_written(self, schema: FlowSchema) -> bool:
        snapshot = self.snapshot
        return not (
            get_owner_lane(schema) or is_unedited_bootstrap(schema, snapshot) or is_provider_managed(schema, snapshot)
        )

    @cached_property
    def reroutable_requests(self) -> RequestSet:
        """The requests of the system accounts that may be routed to another level."""
        return get_requests(
            [*get_allowed_system_accounts(self.snapshot.policy), *get_identities(self.snapshot.operator)]
        )


def get_requests(subjects: Iterable[Identity]) -> RequestSet:
    return build_request_set([Rule(tuple(map(identity_to_subject, subjects)))])


@cache
def _get_bootstrap_index(minor: int) -> SchemaIndex:
    return SchemaIndex(
        Routing(bootstrap.get_schemas(minor), bootstrap.LEVELS), get_requests(get_identities(bootstrap.ALL_USERS[1]))
    )


def _is_ignored(schema: FlowSchema) -> bool:
    """Whether no other schema is reported as shadowed by `schema`, or as tied with it."""
    return is_fence(schema) or is_default_lane_schema(schema)


class SchemaContext:
    def __init__(self, schema: FlowSchema, shared: SharedContext) -> None:
        self.schema, self.shared, self.snapshot, self.table = schema, shared, shared.snapshot, shared.table
        self.precedence, self.level, self.lane = schema.spec.precedence, schema.spec.level, get_owner_lane(schema)
        self.active = self.level in self.snapshot.levels
        self.rules, self.value_errors = check_matchability(schema.spec.rules)
        self.indexed = self.table.select_names(schema.name)
        """The schema's entries in the index. A dangling schema has none."""
        self.traffic = self.indexed if self.active and not self.value_errors else build_request_set(self.rules)
        """Excludes unmatchable values, so that no example is an impossible request."""
        self._ignored = self.table.select_where(_is_ignored)
        self.earlier = self.get_earlier(self.precedence)

    def create_finding(self, rule: RuleId, message: str, fix: str, *field: str | int) -> Finding:
        return create_finding(rule, self.schema.kind, self.schema.name, message, fix, "spec", *field)

    def get_earlier(self, precedence: int) -> RequestSet:
        return (
            self.table.select_before(precedence, self.schema.name)
            .subtract_boxes(self.indexed)
            .subtract_boxes(self._ignored)
        )

    def get_conflicts(self, precedence: int) -> RequestSet:
        """Return the other schemas at `precedence` that route to a different level."""
        return (
            self.table.select_precedence(precedence)
            .subtract_boxes(self.table.select_level(self.level))
            .subtract_boxes(self._ignored)
        )

    def find_tie(self, precedence: int, conflicts: RequestSet) -> ExampleRequest | None:
        """Find a request that reaches both this schema and one of `conflicts` at `precedence`."""
        return find_example(
            [self.traffic, conflicts], [self.table.select_before(precedence).subtract_boxes(self.indexed)]
        )

    def find_capture(self, precedence: int, traffic: RequestSet, *allowed: RequestSet) -> Capture | None:
        """Find a control plane request that `traffic` at `precedence` would take from its bootstrap level."""
        if precedence > LAST_SYSTEM_PRECEDENCE or self.level == EXEMPT:
            return None
        defaults, name = _get_bootstrap_index(self.snapshot.server.minor), self.schema.name
        system = defaults.select_before(LAST_SYSTEM_PRECEDENCE + 1).subtract_boxes(
            defaults.select_before(precedence, name)
        )
        system = (
            system.subtract_boxes(defaults.select_level(EXEMPT))
            .subtract_boxes(defaults.select_level(self.level))
            .subtract_boxes(defaults.select_names(name))
        )
        excluded = [self.shared.reroutable_requests, self.get_earlier(precedence), *allowed]
        for schema in defaults.iter_schemas(system.intersect_boxes(defaults.select_overlapping(traffic))):
            if example := find_example(
                [defaults.select_names(schema.name), traffic], [defaults.select_before(*schema.order), *excluded]
            ):
                return Capture(example, schema.spec.level)
        return None

    def find_displaced(self, precedence: int, traffic: RequestSet) -> FlowSchema | None:
        """Find a schema that receives requests now, and would receive none with `traffic` at `precedence`."""
        table, later = self.table, self.table.all.subtract_boxes(self.table.select_before(precedence, self.schema.name))
        excluded = [self.get_earlier(precedence)]
        if precedence == self.precedence:
            excluded.append(self.indexed)
        else:
            later = later.intersect_boxes(self.earlier)
        conflicts = later.subtract_boxes(
            table.select_names(*get_schema_names(self.lane)) if self.lane else self.indexed
        )
        return next(
            table.iter_displaced_schemas(
                traffic, conflicts.intersect_boxes(table.select_where(is_main_schema)), excluded
            ),
            None,
        )

    def find_precedence(self, precedences: Iterable[int]) -> int | None:
        """Return the first precedence at which the schema receives requests with no tie, capture or displacement."""
        for precedence in precedences:
            if (
                2 <= precedence <= 10_000
                and has_request([self.traffic], [self.get_earlier(precedence)])
                and not self.find_tie(precedence, self.get_conflicts(precedence))
                and not self.find_capture(precedence, self.traffic)
                and not self.find_displaced(precedence, self.traffic)
            ):
                return precedence
        return None
