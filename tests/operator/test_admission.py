"""The budget, protected identities and conflicts, on the real server."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tenantlane.cluster.resources import LANES, LEVELS, SCHEMAS
from tests.support.cluster import DEFAULT_CHILD_COUNT, parametrize_versions, terminate_operator, wait_until
from tests.support.manifests import load_case, make_lane, make_namespace, make_policy

version = parametrize_versions(pytest.mark.slow)


def get_lane_shares(cluster):
    levels = [o for o in cluster.api.get(LEVELS.path)["items"] if o["metadata"]["name"].startswith("lane-")]
    totals = Counter()
    for level in levels:
        totals[level["metadata"]["name"].partition(".")[0]] += level["spec"]["limited"]["nominalConcurrencyShares"]
    return totals


def test_a_lane_over_the_budget_gets_no_children_and_its_message_has_a_fix(cluster):
    operator = cluster.start_operator()
    cluster.apply(
        *map(make_namespace, load_case("over-budget-lane")[0]["spec"]["subjects"]["namespaces"]),
        *load_case("over-budget-lane"),
    )
    assert "raise budget.maxShares" in cluster.wait_for_reason("greedy", "OverBudget")
    assert not cluster.get_children("greedy")
    assert operator.get_series("tenantlane_finding") == {("TenantLane", "greedy", "lane-refused", "error"): 1}
    cluster.apply(make_policy(budget={"maxShares": 400}))
    cluster.wait_for_reason("greedy")


def test_a_refused_change_keeps_and_still_repairs_the_last_good_children(cluster):
    cluster.start_operator()
    cluster.apply(make_lane("a"), make_lane("b"))
    for name in "ab":
        cluster.wait_for_reason(name)
    for change, reason, fragment in [
        (make_lane("a", shares=400), "OverBudget", "budget of 100"),
        (make_lane("a", {"namespaces": ["kube-system"]}), "ProtectedSubject", "allowedSystemSubjects"),
        (make_lane("a", {"users": ["system:serviceaccount:b:x"]}), "Conflict", "TenantLane b"),
        (
            make_lane("a", {"namespaceSelector": {"matchLabels": {"ty": "po"}}}),
            "NoSubjects",
            "matches no unprotected namespace",
        ),
    ]:
        cluster.apply(change)
        assert fragment in cluster.wait_for_reason("a", reason)
        cluster.delete(SCHEMAS, "lane-a")
        wait_until(
            lambda: (len(cluster.get_children("a")), cluster.get_level_name("a")), (DEFAULT_CHILD_COUNT, "lane-a")
        )
        assert (get_lane_shares(cluster), cluster.get_reason("b")) == ({"lane-a": 2, "lane-b": 2}, "Applied")


def test_freed_budget_goes_to_the_oldest_lane_and_admission_is_stable_across_a_restart(cluster):
    operator = cluster.start_operator()
    for name in ("waiting-z", "waiting-a", "running"):
        cluster.apply(make_lane(name, shares=60, suspend=name != "running"))
        time.sleep(1.1)  # creationTimestamp has a resolution of one second
    cluster.wait_for_reason("running")
    cluster.apply(make_lane("waiting-a", shares=60), make_lane("waiting-z", shares=60))
    cluster.wait_for_reason("waiting-z", "OverBudget")
    terminate_operator(operator)
    cluster.assert_converged(cluster.start_operator())
    assert get_lane_shares(cluster) == {"lane-running": 60}
    cluster.delete(LANES, "running")
    cluster.wait_for_reason("waiting-z")
    assert (get_lane_shares(cluster), cluster.get_reason("waiting-a")) == ({"lane-waiting-z": 60}, "OverBudget")


def test_a_lower_budget_evicts_no_lane_and_a_disallowed_account_is_removed_from_its_lane(cluster):
    cluster.start_operator()
    account = {"namespace": "kube-system", "name": "runner"}
    cluster.apply(make_policy(allowedSystemSubjects=[account]), make_lane("big", shares=50))
    cluster.apply(make_lane("system", {"serviceAccounts": [account]}, precedence=850))
    assert "system-leader-election matches some requests" in cluster.wait_for_reason("system")
    cluster.wait_for_reason("big")
    cluster.apply(make_policy(budget={"maxShares": 1}))
    cluster.wait_for_reason("system", "ProtectedSubject")
    wait_until(lambda: cluster.get_level_name("kube-system"), "workload-high")
    cluster.apply(make_lane("big", shares=40))
    cluster.wait_for_reason("big")
    assert get_lane_shares(cluster) == {"lane-big": 40, "lane-system": 2}


def test_concurrent_creates_cannot_exceed_the_budget(cluster):
    operator = cluster.start_operator()
    write_count = len(cluster.list_operator_writes())
    with ThreadPoolExecutor(20) as pool:
        list(
            pool.map(
                lambda n: cluster.api.with_token(cluster.api.token).create(make_lane(f"l{99 - n}", shares=7)), range(60)
            )
        )
    cluster.assert_converged(operator)
    assert sum(get_lane_shares(cluster).values()) == 98
    created = [
        name for *write, name in cluster.list_operator_writes()[write_count:] if write == ["create", LEVELS.plural]
    ]
    assert sum(name.startswith("lane-") for name in created) == 2 * 14


def test_only_the_conflicting_namespace_is_excluded_and_two_lanes_can_swap_namespaces(cluster):
    operator = cluster.start_operator()
    cluster.apply(make_lane("x"))
    cluster.wait_for_reason("x")
    cluster.apply(make_lane("y", {"namespaces": ["x", "y"]}))
    assert "TenantLane x already matches requests of ServiceAccount x/*" in cluster.wait_for_reason("y")
    assert cluster.find(LANES, "y")["status"]["leftOut"] == ["ServiceAccount x/*"]
    wait_until(lambda: [cluster.get_level_name(name) for name in "xy"], ["lane-x", "lane-y"])
    cluster.apply(make_lane("x", {"namespaces": ["y"]}), make_lane("y", {"namespaces": ["x"]}))
    wait_until(lambda: [cluster.get_level_name(name) for name in "xy"], ["lane-y", "lane-x"])
    cluster.assert_converged(operator)
