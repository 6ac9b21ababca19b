"""Seeded random rules and requests, over value sets small enough for them to overlap often."""

import copy

from tenantlane.apf.identity import impersonate_user
from tenantlane.apf.objects import ALL, PathRule, ResourceRule, Rule, make_account, make_group, make_user
from tenantlane.apf.request import RESOURCE_VERBS

GROUPS = ["", "apps", "coordination.k8s.io"]
RESOURCES = ["pods", "pods/status", "leases", "namespaces", "namespaces/status"]
NAMESPACES = ["a", "b"]
URLS = ["/healthz", "/debug", "/debug/*", "/debug/x/", "/apis", "/apis/apps/*", "/api/v1/*", "/", "/*"]
SUBJECTS = [
    *(make_account(namespace, name) for namespace in NAMESPACES for name in ("*", "x", "y")),
    *map(make_user, ["alice", "*", "system:serviceaccount:a:x", "system:node:n1", "system:anonymous"]),
    *map(make_group, ["devs", "*", "system:authenticated", "system:unauthenticated", "system:nodes"]),
    *map(make_group, ["system:serviceaccounts", "system:serviceaccounts:b"]),
]
SYSTEM_SUBJECTS = [make_account("kube-system", "agent"), make_account("kube-system"), make_group("system:nodes")]
USERS = [
    *(impersonate_user(f"system:serviceaccount:{namespace}:{name}") for namespace in "abc" for name in "xyz"),
    *map(impersonate_user, ["alice", "bob", "system:anonymous"]),
    impersonate_user("carol", ("devs",)),
    *(impersonate_user(f"system:node:{name}", ("system:nodes",)) for name in ("n1", "n2")),
]
"""One user of each class that SUBJECTS can distinguish, each with its implicit groups only."""


def _sample_values(rng, values, max_count=2):
    return ALL if rng.random() < 0.45 else tuple(rng.sample(values, rng.randint(1, max_count)))


def generate_rule(rng):
    def generate_resource_rule():
        namespaces = () if rng.random() < 0.15 else _sample_values(rng, NAMESPACES)
        lists = _sample_values(rng, RESOURCE_VERBS, 7), _sample_values(rng, GROUPS), _sample_values(rng, RESOURCES, 3)
        return ResourceRule(*lists, namespaces, not namespaces or rng.random() < 0.6)

    resource_rules = tuple(generate_resource_rule() for _ in range(rng.randint(0, 2)))
    paths = [PathRule(_sample_values(rng, ["get", "delete", "list"]), _sample_values(rng, URLS)) for _ in range(2)]
    path_rules = tuple(paths[: rng.randint(0 if resource_rules else 1, 2)])
    return Rule(tuple(rng.sample(SUBJECTS, rng.randint(1, 2))), resource_rules, path_rules)


def generate_realistic_rule(rng):
    """Generate a realistic rule: whole clients, including the control plane's, with mostly wildcard lists."""
    subjects = [*SUBJECTS[:7], *SYSTEM_SUBJECTS, make_group("devs"), make_group("system:serviceaccounts")]
    parts = [
        *(ResourceRule(), ResourceRule(), ResourceRule(), ResourceRule(cluster_scope=False)),
        *(ResourceRule(("list",)), ResourceRule(resources=("pod",)), ResourceRule(api_groups=("apps/v1",))),
    ]
    paths = rng.choice([(), (PathRule(),)])
    return Rule(tuple(rng.sample(subjects, rng.choice([1, 1, 2]))), (rng.choice(parts),), paths)


def generate_url(rng):
    if rng.random() < 0.25:
        path = rng.choice(["/healthz", "/debug", "/debug/x", "/apis", "/apis/apps/v1", "/api/v1", "/debugger", "/"])
        return path + rng.choice(["", "", "/", "/y"])
    api_group = rng.choice([*GROUPS, "example.com"])
    parts = ["apis", api_group, "v1"] if api_group else ["api", "v1"]
    parts += rng.choices([[], ["watch"], ["proxy"]], [20, 2, 1])[0]
    parts += rng.choice([[], ["namespaces", rng.choice("abc")]])
    parts += [rng.choice(["pods", "leases", "namespaces", "widgets", "status", "po%64s"])]
    parts += rng.choice([[], [], ["a"], ["a", "status"], ["a", "status", "more"], ["a", "log"]])
    query = rng.choice(["", "", "/", "?watch=true", "?watch=0", "?watch=", "?watch=False&watch=1", "?limit=x&watch=1"])
    return "/" + "/".join(parts) + query


EDGE_CASE_VALUES = [
    *(None, True, 0, 1, -1, 2, 8, 49, 50, 100, 101, 802, 1024, 8501, 9000, 10_001, 2**31, 10_000_001, 1.5),
    *("", "*", "5", "Upper", "a.b", "a b", "a/b", "x" * 64, "/a", "/a*", "//", "/a/*", "get", "GET", "post", "proxy"),
    *("Reject", "Queue", "Exempt", "Limited", "User", "Group", "exempt", "catch-all", "In", "Exists", "Deny"),
    *([], [""], ["*"], ["*", "get"], [None], {}, [{}], {"name": "x"}, {"type": "ByUser"}),
]


def mutate_manifest(manifest, rng):
    """Return a copy with one field under metadata or spec changed, deleted or added."""
    result = copy.deepcopy(manifest)

    def iter_fields(node):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from iter_fields(node[key])

    node, key = rng.choice([*iter_fields(result["metadata"]), *iter_fields(result["spec"]), (result, "spec")])
    action, value = rng.random(), copy.deepcopy(rng.choice(EDGE_CASE_VALUES))
    if action < 0.15:
        del node[key]
    elif action < 0.3 and isinstance(node, dict):
        node[rng.choice([key.capitalize(), "extra", "user", "group", "exempt", "queuing", "namespace"])] = value
    else:
        same_type = [candidate for candidate in EDGE_CASE_VALUES if type(candidate) is type(node[key])]
        node[key] = copy.deepcopy(rng.choice(same_type)) if action < 0.8 else value
    return result
