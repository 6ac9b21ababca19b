"""The API server's bootstrap APF objects. Mirrors apiserver/pkg/apis/flowcontrol/bootstrap/default.go."""

from functools import cache

from tenantlane.apf.identity import MASTERS_GROUP
from tenantlane.apf.meta import Meta
from tenantlane.apf.objects import (
    ALL,
    FlowSchema,
    Level,
    LevelSpec,
    PathRule,
    Queuing,
    ResourceRule,
    Rule,
    SchemaSpec,
    make_account,
    make_group,
    make_lease_rule,
    make_user,
)

AUTOUPDATE_ANNOTATION = "apf.kubernetes.io/autoupdate-spec"
HEALTH_URLS = ("/healthz", "/readyz", "/livez")
ALL_USERS = (make_group("system:unauthenticated"), make_group("system:authenticated"))

_ELECTION_VERBS = ("get", "create", "update")
_MANAGER, _SCHEDULER = make_user("system:kube-controller-manager"), make_user("system:kube-scheduler")
_NODES, _SYSTEM_ACCOUNTS = make_group("system:nodes"), make_account("kube-system")


def _make_meta(name: str) -> Meta:
    return Meta(name, annotations={AUTOUPDATE_ANNOTATION: "true"})


def _make_schema(precedence: int, name: str, level: str, distinguisher: str | None, rule: Rule) -> FlowSchema:
    return FlowSchema(_make_meta(name), SchemaSpec(level, precedence, distinguisher, (rule,)))


def _make_lock_rule(*resources: str) -> ResourceRule:
    return ResourceRule(_ELECTION_VERBS, ("",), resources, ALL, cluster_scope=False)


LEVELS = {
    name: Level(_make_meta(name), spec)
    for name, spec in {
        "exempt": LevelSpec(0, exempt=True),
        "catch-all": LevelSpec(5),
        "leader-election": LevelSpec(10, 0, None, Queuing(16, 4, 50)),
        "node-high": LevelSpec(40, 25, None, Queuing(64, 6, 50)),
        "system": LevelSpec(30, 33, None, Queuing(64, 6, 50)),
        "workload-high": LevelSpec(40, 50, None, Queuing(128, 6, 50)),
        "workload-low": LevelSpec(100, 90, None, Queuing(128, 6, 50)),
        "global-default": LevelSpec(20, 50, None, Queuing(128, 6, 50)),
    }.items()
}

CATCH_ALL = _make_schema(10000, "catch-all", "catch-all", "ByUser", Rule(ALL_USERS))
PROBES = _make_schema(2, "probes", "exempt", None, Rule(ALL_USERS, (), (PathRule(("get",), HEALTH_URLS),)))
MANDATORY_NAMES = ("exempt", "catch-all")
"""The names of the FlowSchemas and priority levels whose spec is immutable."""

_SYSTEM_ELECTION = Rule((_MANAGER, _SCHEDULER, _SYSTEM_ACCOUNTS), (make_lease_rule(*_ELECTION_VERBS),), ())
_NODE_HEALTH = Rule((_NODES,), (ResourceRule(ALL, ("",), ("nodes", "nodes/status")), make_lease_rule("*")), ())
_SCHEMAS = (
    _make_schema(1, "exempt", "exempt", None, Rule((make_group(MASTERS_GROUP),))),
    PROBES,
    _make_schema(100, "system-leader-election", "leader-election", "ByUser", _SYSTEM_ELECTION),
    _make_schema(400, "system-node-high", "node-high", "ByUser", _NODE_HEALTH),
    _make_schema(500, "system-nodes", "system", "ByUser", Rule((_NODES,))),
    _make_schema(800, "kube-controller-manager", "workload-high", "ByNamespace", Rule((_MANAGER,))),
    _make_schema(800, "kube-scheduler", "workload-high", "ByNamespace", Rule((_SCHEDULER,))),
    _make_schema(900, "kube-system-service-accounts", "workload-high", "ByNamespace", Rule((_SYSTEM_ACCOUNTS,))),
    _make_schema(9000, "service-accounts", "workload-low", "ByUser", Rule((make_group("system:serviceaccounts"),))),
    _make_schema(9900, "global-default", "global-default", "ByUser", Rule(ALL_USERS)),
    CATCH_ALL,
)

_ENDPOINT_ACCOUNTS = [make_account("kube-system", f"{n}-controller") for n in ("endpoint", "endpointslicemirroring")]
_ENDPOINTS = Rule((_MANAGER, *_ENDPOINT_ACCOUNTS), (_make_lock_rule("endpoints"),), ())
_OLD_LOCKS = _make_lock_rule("endpoints", "configmaps"), make_lease_rule(*_ELECTION_VERBS)
_OLD_ELECTION = Rule((_SYSTEM_ACCOUNTS,), _OLD_LOCKS, ())
_SCHEMAS_BEFORE_1_34 = (
    _make_schema(150, "endpoint-controller", "workload-high", "ByUser", _ENDPOINTS),
    _make_schema(200, "workload-leader-election", "leader-election", "ByUser", _OLD_ELECTION),
)


@cache
def get_schemas(minor: int) -> dict[str, FlowSchema]:
    """The bootstrap FlowSchemas of Kubernetes 1.`minor`, in matching order."""
    unordered = _SCHEMAS + _SCHEMAS_BEFORE_1_34 if minor < 34 else _SCHEMAS
    return {schema.name: schema for schema in sorted(unordered, key=lambda s: s.order)}
