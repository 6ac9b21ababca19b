"""Seeded rounds of edits, drift and restarts, checked at every revision that etcd passed through."""

import random
import signal
import time
from contextlib import closing

import pytest

from tenantlane.apf.identity import impersonate_user
from tenantlane.apf.request import Request
from tenantlane.apf.routing import Routing
from tenantlane.cluster.resources import LANES, LEVELS, SCHEMAS
from tenantlane.lanes.desired_state import parse_lane_name
from tests.support.cluster import format_account_user, wait_until
from tests.support.history import ObjectHistory
from tests.support.manifests import make_lane, make_policy

LANE_NAMES = "abcdef"
REQUESTS = (Request("list", "", "pods"), Request("update", "coordination.k8s.io", "leases", "x"))


def build_random_lane(name, rng):
    """The subjects always include the lane's own namespace; the shared namespaces cause conflicts."""
    return make_lane(
        name,
        {"namespaces": [name, *rng.sample(["shared1", "shared2"], rng.randint(0, 1))]},
        shares=rng.choice([1, 5, 10, 20]),
        precedence=rng.choice([8000, 8500]),
        protectLeases=rng.random() < 0.7,
        queuing={"queues": rng.choice([16, 64])},
    )


def sum_lane_shares(state):
    return sum(level.spec.shares for name, level in state.levels.items() if name.startswith("lane-"))


def inject_drift(cluster, name, rng):
    """An external edit or deletion, after which the lane may dangle or be missing until it is repaired."""
    resource, target = rng.choice([(LANES, name), (LEVELS, f"lane-{name}"), (SCHEMAS, f"lane-{name}")])
    if resource is SCHEMAS and rng.random() < 0.5:
        cluster.api.request("PATCH", f"{resource.path}/{target}", {"spec": {"matchingPrecedence": 9500}})
    else:
        cluster.api.request("DELETE", f"{resource.path}/{target}")


def list_applied_lanes(cluster):
    """The lanes with a last good spec. One that was refused before it had any is not repaired."""
    return {item["metadata"]["name"] for item in cluster.api.get(LANES.path)["items"] if "applied" in item["status"]}


def wait_until_stable(cluster, operator):
    def get_problems():
        lanes = {item["metadata"]["name"] for item in cluster.api.get(LANES.path)["items"]}
        unreconciled = [name for name in lanes if cluster.get_reason(name) in (None, "Refused", "Contested")]
        dangling = {level for _, level in operator.get_series("tenantlane_flowschema_dangling")}
        misrouted = [
            n
            for n in list_applied_lanes(cluster)
            if cluster.get_level_name(n) != f"lane-{n}" or f"lane-{n}" in dangling
        ]
        return unreconciled, misrouted, [n for n in LANE_NAMES if n not in lanes and cluster.get_children(n)]

    operator.wait_until_ready()
    for _ in range(2):
        wait_until(get_problems, ([], [], []), 90)
        time.sleep(0.2)


@pytest.mark.parametrize(
    ("seed", "rounds"), [(1, 4), *(pytest.param(s, 40, marks=pytest.mark.long) for s in (2, 3, 4))]
)
def test_the_budget_holds_nothing_dangles_and_no_tenant_is_misrouted(cluster, seed, rounds):
    rng, limit, used_shares, check_count = random.Random(seed), 40, 0, 0
    cluster.apply(make_policy(budget={"maxShares": limit}))
    foreign, operator = cluster.get_foreign_versions(), cluster.start_operator()
    with closing(ObjectHistory(cluster)) as history:
        for _ in range(rounds):
            applied = list_applied_lanes(cluster)
            drifted = {name for name in LANE_NAMES if name not in applied and cluster.get_children(name)}
            max_shares = max(limit, used_shares)
            for _ in range(12):
                name, action = rng.choice(LANE_NAMES), rng.random()
                if action < 0.72:
                    cluster.apply(build_random_lane(name, rng))
                elif action < 0.8:
                    cluster.apply(make_policy(budget={"maxShares": (limit := rng.choice([15, 40, 60]))}))
                    max_shares = max(max_shares, limit)
                elif action < 0.94:
                    drifted.add(name)
                    inject_drift(cluster, name, rng)
                else:
                    operator.process.stop(rng.choice([signal.SIGKILL, signal.SIGTERM]))
                    cluster.release_lease()
                    operator = cluster.start_operator(wait=False)
                time.sleep(rng.choice([0, 0, 0.01, 0.05]))
            wait_until_stable(cluster, operator)
            for state in history.drain_states():
                routing, used_shares = Routing(state.schemas, state.levels), sum_lane_shares(state)
                assert used_shares <= max_shares
                assert {parse_lane_name(n) for n in state.schemas.keys() - routing.active} <= drifted
                for name in applied - drifted:
                    identity = impersonate_user(format_account_user(name))
                    assert {parse_lane_name(routing.classify(identity, request).name) for request in REQUESTS} == {name}
                    check_count += 1
    assert check_count > 10 * rounds
    assert cluster.get_foreign_versions() == foreign
