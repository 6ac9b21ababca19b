"""Overlap and coverage queries, checked against brute-force enumeration."""

import itertools
import random

import pytest

from tenantlane.apf import search
from tenantlane.apf.identity import get_ancestry, get_identities
from tenantlane.apf.match import matches_request, matches_user
from tenantlane.apf.meta import Meta
from tenantlane.apf.objects import ALL, FlowSchema, ResourceRule, Rule, SchemaSpec, make_account, make_group, make_user
from tenantlane.apf.request import RESOURCE_VERBS, parse_request
from tenantlane.apf.request_set import build_request_set, find_example
from tenantlane.apf.routing import Routing
from tenantlane.apf.schema_index import SchemaIndex
from tests.support.generators import USERS, generate_rule


def enumerate_requests():
    prefixes = ["/api/v1", "/apis/apps/v1", "/apis/coordination.k8s.io/v1", "/apis/other.io/v1"]
    suffixes = [
        f"/{r}{suffix}" for r in ("pods", "leases", "namespaces", "others") for suffix in ("", "/a", "/a/status")
    ]
    scopes = ["", "/namespaces/a", "/namespaces/b", "/namespaces/c"]
    urls = ["".join(parts) for parts in itertools.product(prefixes, ["", "/watch"], scopes, suffixes)]
    roots = ["/healthz", "/debug", "/debug/x", "/apis", "/apis/apps", "/api/v1", "/other"]
    urls += ["/", *(root + suffix for root in roots for suffix in ("", "/", "/z"))]
    requests = {parse_request(method, url) for method in ("GET", "POST", "DELETE") for url in urls}
    single = [url for url in urls if parse_request("GET", url).verb == "get"]  # no collection can be updated
    return requests | {parse_request(method, url) for method in ("PUT", "PATCH") for url in single}


REQUESTS = list(enumerate_requests())


def enumerate_matches(rules):
    pairs = set()
    for rule in rules:
        requests = [request for request in REQUESTS if matches_request(rule, request)]
        pairs.update(itertools.product([user_info for user_info in USERS if matches_user(rule, user_info)], requests))
    return pairs


def matches_example(rules, example):
    """Match on the example's URL, so that the example must be a valid request."""
    request = parse_request(example.request.method, example.request.url)
    ancestors = set(get_ancestry(example.identity))
    return any(
        matches_request(r, request) and ancestors & {i for s in r.subjects for i in get_identities(s)} for r in rules
    )


@pytest.mark.parametrize("seed", range(4))
def test_find_example_agrees_with_brute_force_and_returns_a_valid_request(monkeypatch, seed):
    if seed % 2:  # exercise the shortcuts for long lists on short ones
        monkeypatch.setattr(search, "_LONG_LIST_LENGTH", 1)
    rng, outcomes = random.Random(seed), set()
    schemas = [[generate_rule(rng) for _ in range(rng.randint(1, 2))] for _ in range(40)]
    sets = [enumerate_matches(rules) for rules in schemas]
    for _ in range(400):
        within = rng.sample(range(40), rng.randint(1, 2))
        outside = rng.sample([i for i in range(40) if i not in within], rng.choice([0, 1, 4, 15, 30]))
        expected = set.intersection(*(sets[i] for i in within))
        for i in outside:
            expected = expected - sets[i]
        example = find_example(
            [build_request_set(schemas[i]) for i in within], [build_request_set(schemas[i]) for i in outside]
        )
        assert bool(example) == bool(expected)
        if example:
            assert all(matches_example(schemas[i], example) for i in within)
            assert not any(matches_example(schemas[i], example) for i in outside)
        outcomes.add((bool(example), len(within), bool(outside)))
    assert len(outcomes) >= 7


@pytest.mark.parametrize(
    "wider",
    [
        make_user("system:serviceaccount:batch:runner"),
        make_account("batch"),
        make_group("system:serviceaccounts:batch"),
        make_group("system:serviceaccounts"),
        make_group("system:authenticated"),
        make_user("*"),
    ],
)
def test_every_subject_form_of_an_account_covers_it(wider):
    assert (
        find_example(
            [build_request_set([Rule((make_account("batch", "runner"),))])], [build_request_set([Rule((wider,))])]
        )
        is None
    )


def test_schemas_that_each_match_some_verbs_cover_a_wildcard_only_together():
    def build_verb_set(verbs):
        return build_request_set([Rule((make_user("alice"),), (ResourceRule(verbs),), ())])

    halves = [build_verb_set(RESOURCE_VERBS[:4]), build_verb_set(RESOURCE_VERBS[4:])]
    assert find_example([build_verb_set(ALL)], halves) is None
    assert find_example([build_verb_set(ALL)], halves[:1]).request.verb == "update"


def test_the_matching_schemas_of_an_index_agree_with_brute_force():
    rng, counts = random.Random(0), set()
    rules = [generate_rule(rng) for _ in range(40)]
    sets = [enumerate_matches([rule]) for rule in rules]
    for _ in range(60):
        target, *others = rng.sample(range(40), 20)
        schemas = {
            f"s{i}": FlowSchema(Meta(f"s{i}"), SchemaSpec("l", n, None, (rules[i],))) for n, i in enumerate(others)
        }
        remaining, expected = sets[target], []
        for i in others:
            expected += [f"s{i}"] * bool(remaining & sets[i])
            remaining = remaining - sets[i]
        request_set = build_request_set([rules[target]])
        index = SchemaIndex(Routing(schemas, {"l"}), request_set)
        matches = list(index.iter_matching_schemas(request_set, index.all))
        assert [schema.name for schema, _ in matches] == expected
        assert all(index.get_matching_schema(example) is schema for schema, example in matches)
        counts.add(len(matches))
    assert len(counts) >= 5


@pytest.mark.parametrize(
    ("parts", "example"),
    [
        ([ResourceRule()], "GET /api/v1/pods"),
        ([ResourceRule(api_groups=("apps",))], "GET /apis/apps/v1/deployments"),
        ([ResourceRule(resources=("jobs",))], "GET /apis/batch/v1/jobs"),
        (
            [ResourceRule(("create",), ("", "apps"), ("deployments",))],
            "POST /apis/apps/v1/namespaces/default/deployments",
        ),
        ([ResourceRule(api_groups=("a.io",)), ResourceRule(resources=("nodes",))], "GET /api/v1/nodes"),
        ([ResourceRule(api_groups=("a.io",), resources=("things",))], "GET /apis/a.io/v1/things"),
        ([ResourceRule(api_groups=("a.io",))], "GET /apis/a.io/v1/RESOURCE"),
        ([ResourceRule(resources=("things",))], "GET /apis/GROUP/v1/things"),
    ],
)
def test_an_example_has_the_rules_resource_a_builtin_one_or_a_placeholder(parts, example):
    assert str(find_example([build_request_set([Rule((make_user("alice"),), tuple(parts), ())])]).request) == example
