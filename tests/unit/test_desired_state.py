"""A lane's desired levels and schemas, and the order of the writes between two desired states."""

import random
from dataclasses import replace

import pytest

from tenantlane.apf.identity import impersonate_user
from tenantlane.apf.request import RESOURCE_VERBS, Request
from tenantlane.apf.routing import Routing
from tenantlane.apf.seats import compute_seats_by_level
from tenantlane.lanes.budget import BudgetUsage
from tenantlane.lanes.desired_state import LEASE_LEVEL, get_desired_state, get_schema_names
from tenantlane.lanes.diff import compute_changes
from tenantlane.lanes.lane import parse_lane
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tests.support.manifests import make_lane, make_level, make_snapshot

RUNNER = impersonate_user("system:serviceaccount:a:runner")
RENEWAL = Request("update", "coordination.k8s.io", "leases", "a")
REVIEW = Request("create", "authentication.k8s.io", "tokenreviews")


def build_desired_state(**spec):
    return get_desired_state(parse_lane(make_lane("a", **spec)).desired)


def classify_level(request, snapshot):
    return Routing(snapshot.schemas, snapshot.levels).classify(RUNNER, request).spec.level


@pytest.mark.parametrize(
    ("spec", "levels"),
    [
        ({}, {"lane-a": (1, 0), "lane-a.writes": (1, 1800)}),
        ({"shares": 10, "writeBorrowingLimitPercent": 0}, {"lane-a": (8, 0), "lane-a.writes": (2, 0)}),
        ({"shares": 1}, {"lane-a": (1, 0)}),
        ({"resourceRules": [{"verbs": ["get", "deletecollection"]}]}, {"lane-a": (2, 0)}),
        ({"resourceRules": [{"verbs": ["create", "delete"]}]}, {"lane-a": (2, 1800)}),
    ],
)
def test_the_shares_are_divided_between_reads_and_writes(spec, levels):
    assert {name: (s.shares, s.borrowing_percent) for name, s in build_desired_state(**spec).levels.items()} == levels


@pytest.mark.parametrize(
    ("rules", "lease_verbs"),
    [
        ({}, [("get", "create", "update", "patch")]),
        ({"resourceRules": [{"verbs": ["list"]}]}, []),
        ({"resourceRules": [{"verbs": ["list", "get"]}]}, [("get",)]),
        ({"resourceRules": [{"apiGroups": ["apps"]}]}, []),
        ({"resourceRules": [{"namespaces": [], "clusterScope": True}]}, []),
        ({"nonResourceRules": [{}]}, []),
    ],
)
def test_the_lease_schema_matches_a_subset_of_the_lanes_rules(rules, lease_verbs):
    leases = build_desired_state(**rules).schemas.get("lane-a.leases")
    assert ([part.verbs for part in leases.rules[0].resource_rules] if leases else []) == lease_verbs


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ({}, True),
        ({"shares": 1, "protectLeases": False, "distinguisher": "ByNamespace"}, True),
        ({"resourceRules": [{"resources": ["tokenreviews"]}]}, True),
        ({"resourceRules": [{"verbs": ["get", "list"]}]}, False),
        ({"resourceRules": [{"apiGroups": ["apps"]}]}, False),
    ],
)
def test_a_lane_that_matches_reviews_routes_them_by_user_to_the_lease_level(spec, expected):
    snapshot = simulate_reconcile(make_snapshot(make_lane("a", **spec)))
    schema = Routing(snapshot.schemas, snapshot.levels).classify(RUNNER, REVIEW)
    assert ("lane-a.reviews" in snapshot.schemas) == expected
    assert ((schema.name, *schema.spec[:3]) == ("lane-a.reviews", LEASE_LEVEL, 8499, "ByUser")) == expected


def test_the_schemas_are_listed_in_the_servers_matching_order():
    schemas = build_desired_state().schemas
    assert [*schemas] == sorted(schemas, key=lambda name: (schemas[name].precedence, name)) == get_schema_names("a")


def test_the_desired_state_is_cached_per_resolved_spec_and_not_inherited_by_a_copy():
    original = parse_lane(make_lane("a")).desired
    assert get_desired_state(original) is get_desired_state(original)
    assert get_desired_state(replace(original, is_fence=True)).schemas["lane-a"].precedence == 800
    assert original == parse_lane(make_lane("a")).desired


def test_a_rule_for_list_also_matches_watch():
    snapshot = simulate_reconcile(make_snapshot(make_lane("a", resourceRules=[{"verbs": ["list"]}])))
    assert classify_level(Request("watch", "", "pods"), snapshot) == "lane-a"


def test_a_fence_comes_before_a_lane_at_any_precedence():
    fence = make_lane(
        "z", {"namespaces": ["a"]}, {"labels": {"tenantlane.io/incident": "true"}}, shares=1, precedence=8998
    )
    snapshot = simulate_reconcile(make_snapshot(fence, make_lane("a", precedence=802)))
    assert {classify_level(Request(verb, "", "pods", "a"), snapshot) for verb in RESOURCE_VERBS} == {"lane-z"}
    assert classify_level(RENEWAL, snapshot) == LEASE_LEVEL


def test_a_foreign_level_with_the_lease_level_name_is_not_modified():
    snapshot = make_snapshot(make_lane("a"), make_level(LEASE_LEVEL))
    assert simulate_reconcile(snapshot).levels == snapshot.levels


@pytest.mark.parametrize("seed", range(3))
def test_no_intermediate_state_of_an_update_dangles_misroutes_or_exceeds_the_shares(seed):
    rng, snapshot = random.Random(seed), simulate_reconcile(make_snapshot(make_lane("a")))
    for _ in range(60):
        rules = rng.choice([None, [{"verbs": ["list"]}], [{"verbs": ["list", "patch"]}]])
        spec = {"shares": rng.choice([1, 2, 5, 10]), "protectLeases": rng.random() < 0.7, "resourceRules": rules}
        edited = parse_lane(make_lane("a", precedence=rng.choice([8000, 8500]), **spec))
        max_shares = max(BudgetUsage(snapshot).used, spec["shares"])
        writes = compute_changes(edited, edited.desired, snapshot)
        for change in sorted(writes, key=lambda change: (change.step, rng.random())):
            snapshot = snapshot.with_changes([change.new]) if change.new else snapshot.with_changes(drop=[change.old])
            assert {schema.spec.level for schema in snapshot.schemas.values()} <= snapshot.levels.keys()
            assert classify_level(Request("list", "", "pods"), snapshot) == "lane-a"
            assert BudgetUsage(replace(snapshot, lanes={})).used <= max_shares
        snapshot = snapshot.with_changes([replace(edited, applied=edited.desired)])
        assert compute_changes(edited, edited.desired, snapshot) == []


def test_a_default_lane_can_borrow_over_36_write_seats_with_an_exhausted_budget():
    snapshot = simulate_reconcile(make_snapshot(*(make_lane(f"team-{n}") for n in range(50))))
    assert compute_seats_by_level(snapshot.levels, 600)["lane-team-0.writes"].upper > 36
