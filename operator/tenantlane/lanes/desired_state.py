"""The desired levels and schemas of a lane. Only `default_routes` also defines any.

Reads are CPU-bound on the server, so their level has a low limit. Writes mostly wait for etcd and webhooks, so their
level may borrow. A Lease renewal may queue for only 1.25 s and APF reserves no seat inside a level, so Leases get a
dedicated level. Access and token reviews share it: a server that delegates its authorization fails every call while its
reviews queue, and those calls may hold the seats of its own lane.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tenantlane.apf.match import matches_value
from tenantlane.apf.objects import (
    ALL,
    LevelSpec,
    PathRule,
    Queuing,
    ResourceRule,
    Rule,
    SchemaSpec,
    make_lease_rule,
    parse_subject,
)
from tenantlane.api.lane import LaneResourceRule, LaneSpec
from tenantlane.lanes.default_routes import DEFAULT_SCHEMA_NAMES, build_default_schemas
from tenantlane.lanes.resolved_spec import DEFAULT_LANE, ResolvedSpec

LEASE_RULE = make_lease_rule("get", "create", "update", "patch")
REVIEW_RULE = ResourceRule(
    ("create",),
    ("authentication.k8s.io", "authorization.k8s.io"),
    (
        "localsubjectaccessreviews",
        "selfsubjectaccessreviews",
        "selfsubjectreviews",
        "selfsubjectrulesreviews",
        "subjectaccessreviews",
        "tokenreviews",
    ),
)
WRITE_VERBS = ("create", "update", "patch", "delete")

LEASES_SUFFIX, REVIEWS_SUFFIX, WRITES_SUFFIX = ".leases", ".reviews", ".writes"
_SECONDARY_RULES = {LEASES_SUFFIX: LEASE_RULE, REVIEWS_SUFFIX: REVIEW_RULE, WRITES_SUFFIX: ResourceRule(WRITE_VERBS)}
"""The subset of a lane's requests that each secondary schema matches, by the suffix of its name.

In matching order: they share a precedence, and the server breaks the tie by name.
"""

LEASE_LEVEL = "tenantlane-leases"
LEASE_LEVEL_SPEC = LevelSpec(4, 0, 300, Queuing(512, 4, 500))
"""Shared by all lanes and independent of their specs. With 512 queues, a renewal rarely collides with a flood."""

FENCE_PRECEDENCE = 800
"""Overrides a fence's `spec.precedence`, so that it precedes every schema of an ordinary lane."""

_SHARES_PER_WRITE_SHARE = 5


class DesiredState(NamedTuple):
    levels: Mapping[str, LevelSpec]
    """The lane's own levels, by name. Their shares sum to `spec.shares`."""
    schemas: Mapping[str, SchemaSpec]
    """By name, in matching order. The last one matches all of the lane's requests, so that none falls through."""

    @property
    def uses_lease_level(self) -> bool:
        return any(schema.level == LEASE_LEVEL for schema in self.schemas.values())


def get_child_name(lane: str, suffix: str = "") -> str:
    """Return the name of the lane's main level and main schema or, with `suffix`, of a secondary one."""
    return f"lane-{lane}{suffix}"


def get_level_names(lane: str) -> tuple[str, str]:
    """Return the possible level names: main and writes."""
    return get_child_name(lane), get_child_name(lane, WRITES_SUFFIX)


def get_schema_names(lane: str) -> list[str]:
    """Return the possible schema names, in matching order."""
    if lane == DEFAULT_LANE:
        return list(DEFAULT_SCHEMA_NAMES)
    main = get_child_name(lane)
    return [main + suffix for suffix in (*_SECONDARY_RULES, "")]


def parse_lane_name(child: str) -> str:
    """Return the lane name encoded in a child's name, or "" if `child` is not such a name."""
    lane = DEFAULT_LANE if child in DEFAULT_SCHEMA_NAMES else child.removeprefix("lane-").partition(".")[0]
    return lane if child in get_schema_names(lane) or child in get_level_names(lane) else ""


def get_precedence(resolved_spec: ResolvedSpec) -> int:
    return FENCE_PRECEDENCE if resolved_spec.is_fence else resolved_spec.spec.precedence


def get_desired_state(resolved_spec: ResolvedSpec) -> DesiredState:
    """Computed once per ResolvedSpec, and stored on the instance as `functools.cached_property` does."""
    cache: dict[str, DesiredState] = vars(resolved_spec)
    return cache.get("_desired_state") or cache.setdefault("_desired_state", _build_desired_state(resolved_spec))


def _build_desired_state(resolved_spec: ResolvedSpec) -> DesiredState:
    spec, precedence = resolved_spec.spec, get_precedence(resolved_spec)
    main, writes = get_level_names(resolved_spec.lane)
    rule = _build_main_rule(resolved_spec)
    if resolved_spec.is_default:
        level_spec = _build_level(spec, spec.shares, spec.borrowing_limit_percent)
        excluded = tuple(map(parse_subject, resolved_spec.excluded_subjects))
        default_schemas = build_default_schemas(resolved_spec.bootstrap_routes, main, rule, excluded)
        return DesiredState({main: level_spec}, dict(default_schemas))
    subsets = {suffix: _intersect_rules(rule.resource_rules, mask) for suffix, mask in _SECONDARY_RULES.items()}
    has_reads = bool(rule.path_rules) or any(v not in WRITE_VERBS for part in rule.resource_rules for v in part.verbs)

    if has_reads and subsets[WRITES_SUFFIX] and spec.shares > 1:
        write_shares = max(1, spec.shares // _SHARES_PER_WRITE_SHARE)
        levels = {
            main: _build_level(spec, spec.shares - write_shares, spec.borrowing_limit_percent),
            writes: _build_level(spec, write_shares, spec.write_borrowing_limit_percent),
        }
    else:
        borrowing = spec.borrowing_limit_percent if has_reads else spec.write_borrowing_limit_percent
        levels = {main: _build_level(spec, spec.shares, borrowing)}

    level_by_suffix = {
        LEASES_SUFFIX: LEASE_LEVEL if spec.protect_leases else None,
        REVIEWS_SUFFIX: LEASE_LEVEL,
        WRITES_SUFFIX: writes if writes in levels else None,
    }
    schemas = {}
    for suffix, subset in subsets.items():
        if subset and (level := level_by_suffix[suffix]):
            distinguisher = "ByUser" if level == LEASE_LEVEL else spec.distinguisher
            rules = (Rule(rule.subjects, subset, ()),)
            schemas[main + suffix] = SchemaSpec(level, precedence - 1, distinguisher, rules)
    schemas[main] = SchemaSpec(main, precedence, spec.distinguisher, (rule,))
    return DesiredState(levels, schemas if rule.subjects else {})


def _build_level(spec: LaneSpec, shares: int, borrowing: int) -> LevelSpec:
    queuing = Queuing(spec.queuing.queues, spec.queuing.hand_size, spec.queuing.queue_length_limit)
    return LevelSpec(shares, spec.lendable_percent, borrowing, queuing)


def _build_main_rule(resolved_spec: ResolvedSpec) -> Rule:
    spec = resolved_spec.spec
    if spec.matches_all_requests:
        return Rule(resolved_spec.subjects)
    paths = [PathRule(tuple(r.verbs or ALL), tuple(r.urls or ALL)) for r in spec.non_resource_rules or ()]
    return Rule(resolved_spec.subjects, tuple(map(_build_resource_rule, spec.resource_rules or ())), tuple(paths))


def _build_resource_rule(rule: LaneResourceRule) -> ResourceRule:
    verbs = tuple(rule.verbs or ALL)
    if "list" in verbs and "watch" not in verbs:  # from client-go 1.35, an informer's first list arrives as a watch
        verbs = (*verbs, "watch")
    return ResourceRule(
        verbs,
        tuple(rule.api_groups or ALL),
        tuple(rule.resources or ALL),
        ALL if rule.namespaces is None else tuple(rule.namespaces),
        rule.namespaces is None if rule.cluster_scope is None else rule.cluster_scope,
    )


def _intersect_rules(rules: Iterable[ResourceRule], mask: ResourceRule) -> tuple[ResourceRule, ...]:
    """Return the non-empty intersections of `rules` with `mask`."""

    def intersect(values: tuple[str, ...], other: tuple[str, ...]) -> tuple[str, ...]:
        return values if other == ALL else tuple(value for value in other if matches_value(values, value))

    parts = (
        ResourceRule(
            intersect(rule.verbs, mask.verbs),
            intersect(rule.api_groups, mask.api_groups),
            intersect(rule.resources, mask.resources),
            intersect(rule.namespaces, mask.namespaces),
            rule.cluster_scope and mask.cluster_scope,
        )
        for rule in rules
    )
    return tuple(
        dict.fromkeys(
            p for p in parts if p.verbs and p.api_groups and p.resources and (p.namespaces or p.cluster_scope)
        )
    )
