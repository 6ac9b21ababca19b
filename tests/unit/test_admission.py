import random
from dataclasses import replace

import pytest

from tenantlane.lanes.admission import Admission
from tenantlane.lanes.budget import BudgetUsage
from tenantlane.lanes.children import find_by_child_names
from tenantlane.lanes.lane import parse_lane
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.snapshot import parse_object
from tests.support.manifests import make_lane, make_level, make_namespace, make_policy, make_snapshot

INCIDENT = {"labels": {"tenantlane.io/incident": "true"}}
TEAM = {"namespaceSelector": {"matchLabels": {"team": "x"}}}


def make_meta(second):
    return {"creationTimestamp": f"2027-01-01T00:00:{second:02}Z", "uid": f"uid-{second}"}


def get_reasons(snapshot):
    return {name: str(result.reason) for name, result in Admission(snapshot).results.items()}


def get_namespaces(snapshot):
    results = Admission(snapshot).results.items()
    return {name: [subject.namespace for subject in result.resolved_spec.subjects] for name, result in results}


def apply_manifest(snapshot, manifest):
    """Apply an update that keeps the lane's status."""
    new, old = parse_object(manifest["kind"], manifest), snapshot.lanes.get(manifest["metadata"]["name"])
    return snapshot.with_changes(
        [replace(new, meta=old.meta, applied=old.applied) if old and manifest["kind"] == "TenantLane" else new]
    )


@pytest.mark.parametrize(
    "subjects",
    [
        *({"groups": [name]} for name in ("*", "system:authenticated", "system:serviceaccounts", "system:nodes")),
        *({"groups": [name]} for name in ("system:masters", "system:serviceaccounts:kube-system")),
        *({"users": [name]} for name in ("*", "system:kube-scheduler", "system:node:n1", "system:apiserver")),
        {"users": ["system:serviceaccount:kube-system:x"]},
        {"users": ["system:serviceaccount:tenantlane-system:tenantlane"]},
        {"namespaces": ["ok", "kube-system"]},
        *({"users": [name]} for name in ("eks:node-manager", "aksService", "rke2-cloud-controller-manager")),
        *({"groups": [name]} for name in ("kubeadm:cluster-admins", "system:serviceaccounts:openshift-etcd")),
        *({"namespaces": [name]} for name in ("tenantlane-system", "openshift-apiserver", "calico-system")),
    ],
    ids=str,
)
def test_a_protected_identity_is_rejected_in_every_subject_form(subjects):
    assert get_reasons(make_snapshot(make_lane("a", subjects))) == {"a": "ProtectedSubject"}


@pytest.mark.parametrize(
    ("other", "precedence", "reason"),
    [
        ({"serviceAccounts": [{"namespace": "a", "name": "x"}]}, 8500, "Conflict"),
        ({"users": ["system:serviceaccount:a:x"]}, 8500, "Conflict"),
        ({"groups": ["system:serviceaccounts:a"]}, 8500, "Conflict"),
        ({"users": ["system:serviceaccount:a:x"]}, 8400, "Applied"),
    ],
)
def test_a_new_lane_conflicts_only_at_the_same_precedence(other, precedence, reason):
    snapshot = make_snapshot(
        make_lane("old", {"namespaces": ["a"]}, make_meta(1)),
        make_lane("new", other, make_meta(2), precedence=precedence),
    )
    assert get_reasons(snapshot) == {"old": "Applied", "new": reason}


def test_an_older_lane_that_grows_does_not_evict_a_younger_one():
    snapshot = simulate_reconcile(
        make_snapshot(make_lane("old", meta=make_meta(1)), make_lane("young", meta=make_meta(2), shares=90))
    )
    snapshot = apply_manifest(snapshot, make_lane("old", shares=50))
    assert get_reasons(snapshot) == {"old": "OverBudget", "young": "Applied"}
    assert Admission(snapshot).results["old"].resolved_spec.spec.shares == 2
    snapshot = apply_manifest(snapshot, make_lane("old", {"namespaces": ["young"]}))
    assert get_reasons(snapshot) == {"old": "Conflict", "young": "Applied"}


def test_a_lane_whose_children_were_deleted_keeps_its_allocation():
    snapshot = simulate_reconcile(make_snapshot(make_lane("young", meta=make_meta(2), shares=90)))
    snapshot = apply_manifest(snapshot, make_lane("old", meta=make_meta(1), shares=90))
    snapshot = snapshot.with_changes(drop=find_by_child_names("young", snapshot))
    assert get_reasons(snapshot) == {"old": "OverBudget", "young": "Applied"}


def test_a_pending_spec_keeps_its_allocation():
    snapshot = make_snapshot(
        make_lane("old", meta=make_meta(1), shares=90), make_lane("young", meta=make_meta(2), shares=90)
    )
    snapshot = replace(snapshot, pending={"uid-2": snapshot.lanes["young"].desired})
    assert get_reasons(snapshot) == {"old": "OverBudget", "young": "Applied"}


def test_manually_raised_level_shares_do_not_bypass_the_budget():
    snapshot = simulate_reconcile(make_snapshot(make_lane("a", meta=make_meta(1))))
    snapshot = apply_manifest(snapshot, make_lane("a", shares=400))
    snapshot = apply_manifest(snapshot, make_level("lane-a", 400, meta={"labels": {"tenantlane.io/lane": "a"}}))
    assert simulate_reconcile(snapshot).levels["lane-a"].spec.shares == 1


def test_only_incident_lanes_use_the_reserve_when_the_budget_is_exceeded():
    snapshot = simulate_reconcile(make_snapshot(make_lane("big", meta=make_meta(1), shares=100)))
    snapshot = apply_manifest(snapshot, make_policy(budget={"maxShares": 50, "incidentShares": 2}))
    for second, name in enumerate(("one", "two", "three"), 3):
        snapshot = apply_manifest(snapshot, make_lane(name, meta=make_meta(second) | INCIDENT, shares=1))
    snapshot = apply_manifest(snapshot, make_lane("plain", meta=make_meta(2), shares=1))
    expected = {"big": "Applied", "plain": "OverBudget", "one": "Applied", "two": "Applied", "three": "OverBudget"}
    assert get_reasons(snapshot) == expected


def test_an_incident_lane_cannot_become_an_ordinary_one_past_the_budget():
    snapshot = simulate_reconcile(
        make_snapshot(
            make_lane("big", meta=make_meta(1), shares=100), make_lane("fence", meta=make_meta(2) | INCIDENT, shares=5)
        )
    )
    snapshot = snapshot.with_changes(
        [replace(parse_lane(make_lane("fence", meta=make_meta(2), shares=5)), applied=snapshot.lanes["fence"].applied)]
    )
    snapshot = apply_manifest(snapshot, make_lane("second", meta=make_meta(3) | INCIDENT, shares=5))
    assert get_reasons(simulate_reconcile(snapshot)) == {
        "big": "Applied",
        "fence": "OverBudget",
        "second": "OverBudget",
    }


def test_a_selector_that_conflicts_with_another_lane_still_matches_its_other_namespaces():
    snapshot = simulate_reconcile(
        make_snapshot(
            make_lane("old", TEAM, make_meta(1)), make_lane("b", meta=make_meta(2)), make_namespace("a", team="x")
        )
    )
    for name in "bc":
        snapshot = apply_manifest(snapshot, make_namespace(name, team="x"))
    assert get_reasons(snapshot) == {"old": "Applied", "b": "Applied"}
    assert Admission(snapshot).results["old"].resolved_spec.selected_namespaces == ("a", "c")


@pytest.mark.parametrize(
    ("requirement", "selected"),
    [
        ({"operator": "In", "values": ["x"]}, ("a",)),
        ({"operator": "NotIn", "values": ["x"]}, ("b", "c")),
        ({"operator": "Exists"}, ("a", "b")),
        ({"operator": "DoesNotExist"}, ("c",)),
    ],
)
def test_a_selector_skips_protected_namespaces(requirement, selected):
    namespaces = make_namespace("a", team="x"), make_namespace("b", team="y"), make_namespace("c")
    protected = (
        make_namespace("kube-system", team="x"),
        make_namespace("tenantlane-system"),
        make_namespace("calico-system"),
    )
    selector = {"namespaceSelector": {"matchExpressions": [{"key": "team", **requirement}]}}
    assert (
        Admission(make_snapshot(make_lane("l", selector), *namespaces, *protected))
        .results["l"]
        .resolved_spec.selected_namespaces
        == selected
    )


def test_two_lanes_swap_their_subjects():
    snapshot = simulate_reconcile(make_snapshot(make_lane("a", meta=make_meta(1)), make_lane("b", meta=make_meta(2))))
    snapshot = apply_manifest(
        apply_manifest(snapshot, make_lane("a", {"namespaces": ["b"]})), make_lane("b", {"namespaces": ["a"]})
    )
    assert get_reasons(snapshot) == {"a": "Applied", "b": "Applied"}
    assert get_namespaces(snapshot) == {"a": ["b"], "b": ["a"]}


def test_a_lane_whose_half_of_a_swap_is_rejected_keeps_its_subject():
    snapshot = simulate_reconcile(make_snapshot(make_lane("a", meta=make_meta(1)), make_lane("b", meta=make_meta(2))))
    snapshot = apply_manifest(
        apply_manifest(snapshot, make_lane("a", {"namespaces": ["b"]})),
        make_lane("b", {"namespaces": ["a"]}, shares=400),
    )
    assert get_namespaces(snapshot) == {"a": ["a"], "b": ["b"]}


def test_a_namespace_that_two_lanes_list_stays_with_the_admitted_lane_and_blocks_no_update():
    snapshot = simulate_reconcile(make_snapshot(make_lane("young", {"namespaces": ["x"]}, make_meta(2))))
    snapshot = simulate_reconcile(apply_manifest(snapshot, make_lane("old", {"namespaces": ["x", "y"]}, make_meta(1))))
    snapshot = simulate_reconcile(apply_manifest(snapshot, make_lane("old", {"namespaces": ["x", "y", "z"]}, shares=9)))
    assert get_namespaces(snapshot) == {"old": ["y", "z"], "young": ["x"]}
    assert (
        "TenantLane young already matches requests of ServiceAccount x/*" in Admission(snapshot).results["old"].notes[0]
    )
    assert get_namespaces(apply_manifest(snapshot, make_lane("young"))) == {"old": ["x", "y", "z"], "young": ["young"]}


@pytest.mark.parametrize("subjects", [{"namespaces": ["a", "b"]}, TEAM])
def test_a_namespace_that_is_protected_later_leaves_its_lane(subjects):
    snapshot = simulate_reconcile(
        make_snapshot(
            make_lane("l", subjects, make_meta(1)), make_namespace("a", team="x"), make_namespace("b", team="x")
        )
    )
    assert get_namespaces(apply_manifest(snapshot, make_policy(protectedSubjects={"namespaces": ["a"]}))) == {
        "l": ["b"]
    }
    one_account = {"users": ["system:serviceaccount:b:vital"]}
    assert get_namespaces(apply_manifest(snapshot, make_policy(protectedSubjects=one_account))) == {"l": ["a"]}


def test_one_account_of_a_protected_namespace_can_be_allowed_until_it_no_longer_is():
    ref = {"namespace": "openshift-gitops", "name": "argocd"}
    snapshot = simulate_reconcile(
        make_snapshot(make_policy(allowedSystemSubjects=[ref]), make_lane("l", {"serviceAccounts": [ref]}))
    )
    assert (get_reasons(snapshot), get_namespaces(snapshot)) == ({"l": "Applied"}, {"l": ["openshift-gitops"]})
    snapshot = simulate_reconcile(apply_manifest(snapshot, make_policy()))
    assert (get_reasons(snapshot), "lane-l" in snapshot.schemas) == ({"l": "ProtectedSubject"}, False)


def test_a_selector_that_matches_nothing_in_files_is_unresolved_even_with_a_group():
    result = Admission(make_snapshot(make_lane("l", TEAM | {"groups": ["devs"]}), live=False)).results["l"]
    assert (result.unresolved, "unresolved" in result.notes[0]) == (True, True)


def test_a_lane_too_large_to_store_is_rejected_and_keeps_its_applied_spec():
    snapshot = simulate_reconcile(make_snapshot(make_lane("l", TEAM, make_meta(1)), make_namespace("a", team="x")))
    many = [parse_object("Namespace", make_namespace(f"n{n:062}", team="x")) for n in range(13_000)]
    snapshot = snapshot.with_changes(many)
    assert (get_reasons(snapshot), get_namespaces(snapshot)) == ({"l": "TooLarge"}, {"l": ["a"]})


def test_an_unparsable_lane_is_reported_and_blocks_no_other_lane():
    assert get_reasons(make_snapshot(make_lane("a", distinguisher="ByMoon"), make_lane("b"))) == {
        "a": "Invalid",
        "b": "Applied",
    }


def test_fields_and_rules_from_a_later_version_are_skipped():
    newer_policy = make_policy(
        budget={"maxShares": 3, "new": 1}, rules={"new": "info", "shadowed": "info"}, incidents={"mode": "New"}
    )
    snapshot = make_snapshot(newer_policy, make_lane("a", new=True, queuing={"queues": 8, "new": 1}), make_lane("b"))
    assert get_reasons(snapshot) == {"a": "Applied", "b": "OverBudget"}
    assert "does not know spec.queuing.new, spec.new" in Admission(snapshot).results["a"].notes[0]
    assert (snapshot.policy.rules, snapshot.policy.incidents.mode) == ({"shadowed": "info"}, "Record")


@pytest.mark.parametrize("seed", range(5))
def test_random_updates_respect_the_budget_and_evict_no_admitted_lane(seed):
    rng, snapshot, limit = random.Random(seed), make_snapshot(), 100
    for _ in range(200):
        before, levels = BudgetUsage(snapshot).used, set(snapshot.levels)
        for _ in range(rng.randint(1, 4)):
            number, shares = rng.randrange(8), rng.choice([1, 10, 30, 70])
            snapshot = apply_manifest(
                snapshot,
                make_lane(f"l{number}", {"namespaces": [rng.choice("abcdefgh")]}, make_meta(number), shares=shares),
            )
        if rng.random() < 0.2:
            snapshot = apply_manifest(
                snapshot, make_policy(budget={"maxShares": (limit := rng.choice([20, 100, 150]))})
            )
        snapshot = simulate_reconcile(snapshot)
        assert BudgetUsage(snapshot).used <= max(before, limit)
        assert {name for name in levels if "." not in name} <= set(snapshot.levels)
        routed = [s.spec.rules[0].subjects for s in snapshot.schemas.values() if s.spec.precedence == 8500]
        assert len(routed) == len(set(routed))
