from dataclasses import replace

import pytest

from tenantlane.apf.objects import make_account, make_group, make_user
from tenantlane.apf.seats import compute_seats_by_level
from tenantlane.guardrails.evaluator import Evaluator
from tenantlane.lanes.admission import Admission
from tenantlane.lanes.default_lane import (
    BY_POLICY,
    MAX_SHARES,
    SEATS_PER_CPU,
    build_default_lane,
    get_default_lane_state,
    get_excluded_subjects,
)
from tenantlane.lanes.default_routes import EXCLUSION_SCHEMA_NAMES, LIST_SCHEMA_NAMES
from tenantlane.lanes.diff import compute_changes
from tenantlane.lanes.lane import parse_lane
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.status import build_lane_status
from tests.support.manifests import (
    make_default_lane,
    make_lane,
    make_level,
    make_namespace,
    make_policy,
    make_schema,
    make_snapshot,
)

LEVEL = f"lane-{DEFAULT_LANE}"
ENABLED = make_policy(defaultLane={"enabled": True})
ACCOUNTS, USERS = make_group("system:serviceaccounts"), make_group("system:authenticated")


def add_status(manifest, *others):
    """Return `manifest` with the status that the operator would write."""
    snapshot = make_snapshot(manifest, *others)
    result = Evaluator().evaluate(snapshot).admission_results[DEFAULT_LANE]
    lane, now = snapshot.lanes[DEFAULT_LANE], "2027-01-01T00:00:00Z"
    return manifest | {"status": build_lane_status(lane, result, result.resolved_spec, snapshot, 246, now)}


@pytest.mark.parametrize("cpu_count", [1, 2, 4, 16, 17, 64])
def test_the_resting_limit_follows_the_cpu_count_and_is_stable(cpu_count):
    manifest = build_default_lane(make_snapshot(cpu_count=cpu_count), BY_POLICY)
    snapshot = simulate_reconcile(make_snapshot(manifest, ENABLED, cpu_count=cpu_count))
    seats = compute_seats_by_level(snapshot.levels, snapshot.server.seats)[LEVEL]
    assert seats.upper == pytest.approx(max(seats.nominal, cpu_count * SEATS_PER_CPU), abs=0.99)
    assert build_default_lane(snapshot, BY_POLICY) == manifest


def test_an_unknown_cpu_count_keeps_the_stored_limit():
    manifest = build_default_lane(make_snapshot(cpu_count=256), BY_POLICY)
    assert manifest["spec"]["shares"] == MAX_SHARES
    assert build_default_lane(make_snapshot(manifest), BY_POLICY) == manifest


def test_it_is_outside_the_budget():
    admission = Admission(make_snapshot(make_default_lane(), make_lane("a"), make_policy(budget={"maxShares": 2})))
    assert ([result.reason for result in admission.results.values()], admission.budget_usage.used) == (
        ["Applied"] * 2,
        2,
    )


def test_the_exclusions_have_the_built_in_listed_and_prefixed_subjects():
    policy = make_policy(protectedSubjects={"namespaces": ["vault"], "users": ["root"], "groups": ["sre"]})
    excluded = get_excluded_subjects(make_snapshot(policy, make_namespace("openshift-x"), make_namespace("shop")))
    expected = {*map(make_account, ("vault", "openshift-x", "cilium")), *map(make_user, ("root", "system:kube-proxy"))}
    assert expected | {make_group("sre")} <= set(excluded)
    assert make_account("shop") not in excluded


def test_a_snapshot_without_namespaces_keeps_the_applied_exclusions():
    stored, system = add_status(make_default_lane(), make_namespace("openshift-x")), make_namespace("kube-system")
    system["metadata"]["uid"] = "listed"
    assert make_account("openshift-x") in get_excluded_subjects(make_snapshot(stored))
    assert make_account("openshift-x") not in get_excluded_subjects(make_snapshot(stored, system))


def test_the_exclusions_are_written_in_an_earlier_step_than_the_other_schemas():
    snapshot = make_snapshot(make_default_lane())
    resolved_spec = Admission(snapshot).results[DEFAULT_LANE].resolved_spec
    steps = {c.child.name: c.step for c in compute_changes(snapshot.lanes[DEFAULT_LANE], resolved_spec, snapshot)}
    assert max(map(steps.get, EXCLUSION_SCHEMA_NAMES)) < min(map(steps.get, LIST_SCHEMA_NAMES))


@pytest.mark.parametrize(
    ("levels", "reason", "expected_routes"),
    [
        (("custom", "global-default"), "Applied", {("custom", 9100), ("global-default", 9900)}),
        (("exempt", "global-default"), "Applied", {("global-default", 9900)}),
        (("missing", "custom"), "Applied", {("custom", 9900)}),
        (("exempt", "missing"), "NeverMatches", set()),
    ],
)
def test_it_follows_edited_bootstrap_schemas_and_records_them_in_its_status(levels, reason, expected_routes):
    edits = (
        make_level("custom"),
        make_schema("service-accounts", levels[0], 9100, ACCOUNTS),
        make_schema("global-default", levels[1], 9900, USERS),
    )
    stored = add_status(make_default_lane(), *edits)
    snapshot = simulate_reconcile(make_snapshot(stored, ENABLED, *edits))
    exclusions = [snapshot.schemas[name].spec for name in EXCLUSION_SCHEMA_NAMES if name in snapshot.schemas]
    assert {(spec.level, spec.precedence) for spec in exclusions} == expected_routes
    assert all(make_account("cilium") in spec.rules[0].subjects for spec in exclusions)
    assert len(snapshot.schemas.keys() & LIST_SCHEMA_NAMES) == len(expected_routes)
    assert parse_lane(stored).applied == snapshot.lanes[DEFAULT_LANE].applied
    assert stored["status"]["conditions"][0]["reason"] == reason


@pytest.mark.parametrize(
    "edit", [{"shares": MAX_SHARES + 1}, {"resourceRules": [{}]}, {"resourceRules": None}, {"nonResourceRules": [{}]}]
)
def test_an_edit_that_widens_it_is_rejected_and_the_applied_spec_stays(edit):
    edited = make_default_lane(**edit)
    assert Admission(make_snapshot(edited)).results[DEFAULT_LANE][:2] == ("Invalid", None)
    snapshot = make_snapshot(edited | {"status": add_status(make_default_lane())["status"]})
    assert Admission(snapshot).results[DEFAULT_LANE][:2] == ("Invalid", snapshot.lanes[DEFAULT_LANE].applied)


def test_an_ordinary_lane_with_the_reserved_name_writes_nothing_even_if_it_was_applied():
    lane = parse_lane(make_lane(DEFAULT_LANE))
    for stored in (lane, replace(lane, applied=lane.desired)):
        assert Admission(make_snapshot().with_changes([stored])).results[DEFAULT_LANE][:2] == ("NameTaken", None)


def test_the_state_says_whether_it_is_in_force_and_why_not():
    def get_state(*manifests, is_enabled=True, **options):
        return get_default_lane_state(make_snapshot(*manifests), is_enabled=is_enabled, **options)[:2]

    applied, ordinary = add_status(make_default_lane()), add_status(make_lane(DEFAULT_LANE))
    assert get_state(is_enabled=False) == get_state(ordinary, is_enabled=False) == (False, "Disabled")
    assert get_state() == (False, "Pending")
    assert get_state(applied) == (True, "Applied")
    assert get_state(ordinary) == (False, "NameTaken")
    assert get_state(write_error="403") == (False, "Refused")
    assert get_state(applied, is_enabled=False, write_error="403") == (True, "Refused")
