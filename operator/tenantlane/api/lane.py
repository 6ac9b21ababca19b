"""The spec of a TenantLane. The CRD is generated from these models."""

from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from tenantlane.apf import names
from tenantlane.apf.seats import is_valid_hand_size
from tenantlane.api.base import (
    DROP_NULL_VALUES,
    AccountRef,
    Constraint,
    DnsLabel,
    Model,
    Name,
    apply_constraint,
    require_range,
)

LANE_KIND = "TenantLane"
MAX_BORROWING_PERCENT = 1000
MIN_PRECEDENCE, MAX_PRECEDENCE = 802, 8998
MAX_QUEUES, MAX_HAND_SIZE = 1024, 15

LabelKey = Annotated[str, StringConstraints(max_length=317, pattern=names.LABEL_KEY)]
LabelValue = Annotated[str, StringConstraints(max_length=63, pattern=names.LABEL_VALUE)]
Verb = Literal["*", "get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"]
ApiGroup = Annotated[str, StringConstraints(max_length=253, pattern=r"^(\*|[a-z0-9.-]*)$")]
Resource = Annotated[str, StringConstraints(max_length=253, pattern=r"^(\*|[a-z0-9.-]+(/[a-z0-9.-]+)?)$")]
Namespace = Annotated[str, StringConstraints(max_length=63, pattern=rf"^\*$|{names.DNS_LABEL}")]
Url = Annotated[str, StringConstraints(max_length=253, pattern=names.NON_RESOURCE_URL)]

_SOLE_WILDCARD = apply_constraint(
    Constraint("size(self) < 2 || !('*' in self)", lambda v: len(v) < 2 or "*" not in v, "'*' must be the only entry")
)
_EVEN_PRECEDENCE = Constraint(
    "self % 2 == 0",
    lambda v: v % 2 == 0,
    "must be even: the odd number below is for the lane's writes, Leases and reviews",
)


def _make_list_field(description: str, *, min_length: int = 1) -> Any:
    return Field(None, min_length=min_length, max_length=64, description=f"{description} Omitted: all.")


def _get_max_queues(hand_size: int) -> int:
    return next(queues for queues in range(MAX_QUEUES, 0, -1) if is_valid_hand_size(queues, hand_size))


class Requirement(Model):
    key: LabelKey = Field(description="A label's key.")
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = Field(description="How to test the label.")
    values: list[LabelValue] = Field([], max_length=64, description="The values for In and NotIn.")

    checks = (
        Constraint(
            "(self.operator in ['In', 'NotIn']) == (size(self.values) > 0)",
            lambda r: (r.operator in ("In", "NotIn")) == bool(r.values),
            "In and NotIn need values; Exists and DoesNotExist take none",
        ),
    )


class Selector(Model):
    match_labels: Annotated[dict[str, LabelValue], Field(max_length=32), DROP_NULL_VALUES] = Field(
        {}, description="Labels that must all be equal."
    )
    match_expressions: list[Requirement] = Field([], max_length=32, description="Requirements that must all be met.")

    checks = (
        Constraint(
            "size(self.matchLabels) + size(self.matchExpressions) > 0",
            lambda s: s.match_labels or s.match_expressions,
            "an empty selector would match every namespace: set matchLabels or matchExpressions",
        ),
    )


class Subjects(Model):
    namespaces: list[DnsLabel] = Field([], max_length=256, description="Every ServiceAccount in these namespaces.")
    namespace_selector: Selector | None = Field(
        None, description="Every ServiceAccount in the namespaces that currently have these labels."
    )
    service_accounts: list[AccountRef] = Field([], max_length=256, description="Individual ServiceAccounts.")
    users: list[Name] = Field([], max_length=256, description="User names, as the API server sees them.")
    groups: list[Name] = Field([], max_length=256, description="Group names, as the API server sees them.")

    checks = (
        Constraint(
            "has(self.namespaceSelector) || size(self.namespaces) + size(self.serviceAccounts)"
            " + size(self.users) + size(self.groups) > 0",
            lambda s: s.namespace_selector or s.namespaces or s.service_accounts or s.users or s.groups,
            "a lane needs at least one subject: namespaces, namespaceSelector, serviceAccounts, users or groups",
        ),
    )


class LaneQueuing(Model):
    queues: Annotated[int, require_range(1, MAX_QUEUES, "every queue costs the API server memory and time")] = Field(
        64, description=f"The number of queues, 1 to {MAX_QUEUES}. It is never lowered on an existing level."
    )
    hand_size: Annotated[int, require_range(1, MAX_HAND_SIZE, "a larger hand needs over 60 bits of entropy")] = Field(
        4, description="How many of the queues one flow may use."
    )
    queue_length_limit: Annotated[int, require_range(1, 1000, "longer queues only turn 429s into timeouts")] = Field(
        500, description="How many requests may wait in one queue, 1 to 1000."
    )

    checks = (
        Constraint(
            "self.handSize <= self.queues",
            lambda q: q.hand_size <= q.queues,
            "handSize must not exceed queues",
        ),
        Constraint(
            f"self.handSize < 1 || self.handSize > {MAX_HAND_SIZE} || self.queues > {MAX_QUEUES} || self.queues <= "
            f"{[_get_max_queues(hand) for hand in range(1, MAX_HAND_SIZE + 1)]}[self.handSize - 1]",
            lambda q: is_valid_hand_size(q.queues, q.hand_size),
            "handSize x log2(queues) must not exceed 60 bits of entropy: lower one of them",
        ),
    )


class LaneResourceRule(Model):
    verbs: Annotated[list[Verb], _SOLE_WILDCARD] | None = _make_list_field("Verbs; list implies watch.")
    api_groups: Annotated[list[ApiGroup], _SOLE_WILDCARD] | None = _make_list_field(
        'API groups, without a version; "" is the core group.'
    )
    resources: Annotated[list[Resource], _SOLE_WILDCARD] | None = _make_list_field(
        "Lower-case plurals, such as pods or pods/status."
    )
    namespaces: Annotated[list[Namespace], _SOLE_WILDCARD] | None = _make_list_field(
        "The namespaces that requests target.", min_length=0
    )
    cluster_scope: bool | None = Field(
        None,
        description="Whether to match requests with no namespace, such as a LIST across all namespaces. "
        "Defaults to true only where namespaces is omitted.",
    )

    checks = (
        Constraint(
            "!has(self.namespaces) || size(self.namespaces) > 0 || (has(self.clusterScope) && self.clusterScope)",
            lambda r: r.namespaces != [] or r.cluster_scope,
            "a rule with an empty list of namespaces matches nothing unless clusterScope is true",
        ),
    )


class LanePathRule(Model):
    verbs: Annotated[list[Literal["*", "get", "patch", "delete"]], _SOLE_WILDCARD] | None = _make_list_field(
        "Lower-case HTTP methods; the API server accepts no others here."
    )
    urls: Annotated[list[Url], _SOLE_WILDCARD] | None = Field(
        None, alias="nonResourceURLs", min_length=1, max_length=64, description="Path prefixes. Omitted: all."
    )


class LaneSpec(Model):
    subjects: Subjects = Field(description="The clients whose requests the lane matches. At least one.")
    shares: Annotated[int, require_range(1, 1000, "a level with no shares never runs a request")] = Field(
        2, description="The lane's weight among all priority levels, 1 to 1000. The bootstrap levels total 245."
    )
    precedence: Annotated[
        int,
        require_range(
            MIN_PRECEDENCE,
            MAX_PRECEDENCE,
            "the control plane's schemas end at 800, and service-accounts matches the requests at 9000",
        ),
        apply_constraint(_EVEN_PRECEDENCE),
    ] = Field(8500, description="The FlowSchema's matchingPrecedence: even, 802 to 8998. Lower matches first.")
    borrowing_limit_percent: Annotated[int, require_range(0, MAX_BORROWING_PERCENT)] = Field(
        0, description="How many seats the level for reads may borrow from idle levels, in percent of its own."
    )
    write_borrowing_limit_percent: Annotated[int, require_range(0, 10_000)] = Field(
        1800,
        description="The same for its writes, which mostly wait for etcd and webhooks. A lane of 1 share has no "
        "level for writes, unless it matches only writes.",
    )
    lendable_percent: Annotated[int, require_range(0, 49, "the lane must always keep a seat")] = Field(
        0, description="How much of its seats the lane lends while it is idle, 0 to 49 percent."
    )
    queuing: LaneQueuing = Field(
        default_factory=lambda: LaneQueuing.model_validate({}),
        description="How requests wait for a seat. A lane always queues: it never rejects at once.",
    )
    distinguisher: Literal["ByUser", "ByNamespace"] = Field(
        "ByUser", description="What divides the lane into flows, which share it fairly."
    )
    protect_leases: bool = Field(
        True,
        description="Route Lease renewals to the level that all lanes share, where a flood cannot delay them.",
    )
    adaptive: bool = Field(
        True,
        description="Let the operator move the levels' borrowing limits with the API server's latency. "
        "The limits in this spec are then the ones at rest.",
    )
    suspend: bool = Field(False, description="Stop reconciling the lane's levels and schemas, even if they drift.")
    resource_rules: list[LaneResourceRule] | None = Field(
        None,
        max_length=32,
        description="Match only these resource requests. With neither kind of rule: all requests.",
    )
    non_resource_rules: list[LanePathRule] | None = Field(
        None,
        max_length=32,
        description="Match only these non-resource requests. With neither kind of rule: all requests.",
    )

    checks = (
        Constraint(
            "(!has(self.resourceRules) && !has(self.nonResourceRules))"
            " || (has(self.resourceRules) && size(self.resourceRules) > 0)"
            " || (has(self.nonResourceRules) && size(self.nonResourceRules) > 0)",
            lambda s: s.matches_all_requests or s.resource_rules or s.non_resource_rules,
            "empty rules match nothing: add a rule, or omit resourceRules and nonResourceRules to match all requests",
        ),
    )

    @property
    def matches_all_requests(self) -> bool:
        return self.resource_rules is None and self.non_resource_rules is None
