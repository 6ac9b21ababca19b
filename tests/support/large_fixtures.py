"""Valid manifests of any size that are expensive to evaluate."""

import random

from tenantlane.apf.objects import ALL, PathRule, ResourceRule, Rule, make_account, make_group
from tests.support.manifests import RUNNER, make_lane, make_level, make_namespace, make_policy, make_schema

LARGE_BUDGET_POLICY = make_policy(budget={"maxShares": 100_000})


def make_names(prefix, count):
    return tuple(f"{prefix}{n}" for n in range(count))


def make_shadowed_long_lists(resources):
    """A schema with 10 namespaces per resource, shadowed by two schemas that each match half of the namespaces."""
    part = ResourceRule(ALL, ALL, make_names("r", resources), make_names("n", 10 * resources), False)
    halves = [part._replace(namespaces=part.namespaces[start::2]) for start in (0, 1)]
    return [
        make_schema(f"s{n}", "workload-low", 5000 + n, Rule((RUNNER,), (p,), ())) for n, p in enumerate([*halves, part])
    ]


def make_shadowed_lane(width):
    """Two lanes with the same 32 rules, each of which lists `width` API groups, resources and namespaces."""
    rng, fields = random.Random(0), ("apiGroups", "resources", "namespaces")
    rules = [{field: rng.sample(make_names(field[0], 2 * width), width) for field in fields} for _ in range(32)]
    return [make_lane(f"l{n}", {"namespaces": ["a"]}, precedence=8000 + 2 * n, resourceRules=rules) for n in range(2)]


def make_lanes_sharing_a_group(count):
    def make_subjects(n):
        return {"groups": ["everyone"], "namespaces": [f"t{n}"]}

    return [LARGE_BUDGET_POLICY, *(make_lane(f"t{n}", make_subjects(n), precedence=1000 + 2 * n) for n in range(count))]


def make_narrowed_lanes_sharing_a_group(count):
    def make_rules(n):
        return [{"namespaces": [f"t{n}"]}]

    subjects = {"groups": ["everyone"]}
    return [
        LARGE_BUDGET_POLICY,
        *(make_lane(f"t{n}", subjects, precedence=1000 + 2 * n, resourceRules=make_rules(n)) for n in range(count)),
    ]


def make_separate_lanes(count):
    return [LARGE_BUDGET_POLICY, *(make_lane(f"t{n}") for n in range(count))]


def make_user_lanes_and_group_lane(count):
    return [
        LARGE_BUDGET_POLICY,
        make_lane("all", {"groups": ["all"]}),
        *(make_lane(name, {"users": [name]}) for name in make_names("u", count)),
    ]


def make_schemas_on_a_wide_group(count):
    """Every second schema is shadowed."""

    def make_rule(n):
        return Rule((make_group("system:authenticated"),), (ResourceRule(namespaces=(f"t{n // 2}",)),), ())

    return [make_schema(f"s{n}", "workload-low", 1000 + n, make_rule(n)) for n in range(count)]


def make_lane_of_namespaces(count):
    selecting = make_lane("all", {"namespaceSelector": {"matchLabels": {"team": "x"}}})
    conflicting = make_schema("rival", "workload-high", 5000, make_account("n7"))
    return [selecting, conflicting, *(make_namespace(name, team="x") for name in make_names("n", count))]


def make_schema_of_subjects(count):
    """A schema in a small level. An earlier schema matches the Leases of all its subjects but the last."""
    subjects = tuple(map(make_account, make_names("n", count)))
    leases = Rule(subjects[:-1], (ResourceRule(resources=("leases",)),), ())
    return [
        make_level("l", 2),
        make_schema("leases", "workload-high", 4000, leases),
        make_schema("s", "l", 5000, Rule(subjects)),
    ]


def make_schema_of_rules(count):
    """The schema is shadowed, so that every rule must be examined."""
    parts = tuple(ResourceRule(("get",), ("",), (name,), ("a",), False) for name in make_names("r", count))
    return [make_schema("s", "workload-high", 9500, Rule((RUNNER,), parts, ()))]


def make_schema_of_urls(count):
    return [make_schema("s", "workload-high", 9500, Rule((RUNNER,), (), (PathRule(ALL, make_names("/a/b", count)),)))]


def make_random_cover(width):
    """A worst case for the solver: 200 random rules whose union covers a rule with `width` values per field."""
    rng, lists = random.Random(0), [make_names(prefix, width) for prefix in "grn"]
    parts = [ResourceRule(ALL, *(tuple(rng.sample(v, width * 2 // 3)) for v in lists), False) for _ in range(200)]
    covered = Rule((RUNNER,), (ResourceRule(ALL, *lists, False),), ())
    return [
        make_schema("cover", "workload-low", 4000, Rule((RUNNER,), tuple(parts), ())),
        make_schema("s", "exempt", 5000, covered),
    ]
