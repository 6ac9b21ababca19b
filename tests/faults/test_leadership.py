"""Two replicas, and a leader that is killed, paused or partitioned."""

import signal
import time

import pytest

from tenantlane.cluster.resources import LEVELS
from tenantlane.runtime.lease import LEASE_DURATION_SECONDS
from tests.support.cluster import OPERATOR_LEASE_PATH, is_leader, terminate_operator, wait_until
from tests.support.manifests import make_lane, make_policy


@pytest.mark.slow
def test_a_standby_serves_the_same_findings_and_writes_nothing(cluster, scenario, proxy):
    leader, standby = scenario.start_operator(), cluster.start_operator(port=proxy.port)
    scenario.apply_changes()
    scenario.assert_recovers()
    cluster.assert_converged(standby)
    assert (is_leader(leader), is_leader(standby)) == (True, False)
    assert {method for method, *_ in proxy.requests} == {"GET"}


def test_after_sigterm_the_standby_does_not_wait_for_the_lease_to_expire(cluster, scenario):
    leader, standby = scenario.start_operator(), cluster.start_operator()
    with scenario.record_duration("took over in"):
        terminate_operator(leader)
        lease_spec = cluster.api.get(OPERATOR_LEASE_PATH)["spec"]
        wait_until(lambda: is_leader(standby), True)
    assert lease_spec["holderIdentity"] == "" or lease_spec["leaseTransitions"] == 1
    scenario.apply_changes()
    scenario.assert_recovers(standby)


@pytest.mark.slow
def test_after_sigkill_the_standby_takes_over(cluster, scenario):
    leader, standby = scenario.start_operator(), cluster.start_operator()
    leader.process.stop()
    scenario.apply_changes()
    scenario.assert_recovers(standby)


def test_a_paused_leader_writes_nothing_when_it_resumes(cluster, scenario, proxy):
    leader, standby = scenario.start_operator(port=proxy.port), cluster.start_operator()
    time.sleep(1)
    leader.process.signal(signal.SIGSTOP)
    with pytest.raises(TimeoutError):  # so its liveness probe fails
        leader.get("/healthz", timeout=1)
    scenario.apply_changes()
    scenario.assert_recovers(standby)
    request_count = len(proxy.requests)
    leader.process.signal(signal.SIGCONT)
    cluster.assert_converged(leader)
    assert (is_leader(leader), is_leader(standby)) == (False, True)
    assert {method for method, *_ in proxy.requests[request_count:]} <= {"GET"}


@pytest.mark.slow
def test_a_partitioned_leader_steps_down_before_the_standby_takes_over(cluster, scenario, proxy):
    leader, standby = scenario.start_operator(port=proxy.port), cluster.start_operator()
    proxy.partitioned = True
    scenario.apply_changes()
    with scenario.record_duration("took over in"):
        wait_until(lambda: is_leader(standby) or not is_leader(leader), True, 2 * LEASE_DURATION_SECONDS)
        assert (is_leader(leader), is_leader(standby)) == (False, False)
        wait_until(lambda: is_leader(standby), True, 2 * LEASE_DURATION_SECONDS)
    scenario.assert_recovers(standby)
    proxy.partitioned = False
    cluster.assert_converged(leader, timeout=90)
    assert (is_leader(leader), is_leader(standby)) == (False, True)


def test_a_leader_recreates_its_deleted_lease(cluster, scenario):
    scenario.start_operator()
    cluster.api.request("DELETE", OPERATOR_LEASE_PATH).json()
    wait_until(lambda: cluster.api.request("GET", OPERATOR_LEASE_PATH).status, 200)
    scenario.apply_changes()
    scenario.assert_recovers()


@pytest.mark.slow
@pytest.mark.parametrize("edit", [False, True], ids=["a new lane", "an edit"])
def test_a_lane_converges_despite_sigkill_after_each_write(cluster, name, proxy, edit):
    """Each operator is killed after one write, while an older lane waits for the same budget and subject."""
    cluster.apply(
        make_policy(budget={"maxShares": 10}), make_lane("a-older", {"namespaces": ["x"]}, shares=6, suspend=True)
    )
    operator = cluster.start_operator(port=proxy.port)
    cluster.wait_for_reason("a-older", "Suspended")
    if edit:
        cluster.apply(make_lane(name, {"namespaces": ["x"]}, precedence=8000))
        cluster.wait_for_reason(name)
    wait_until(
        lambda: cluster.list_event_reasons("TenantLane", name if edit else "a-older") != [], True
    )  # its last write
    proxy.after_write = lambda: operator.process.signal(signal.SIGKILL)
    cluster.apply(make_lane(name, {"namespaces": ["x"]}, shares=6))
    for attempt in range(1, 12):
        wait_until(lambda: operator.process.exit_code, -signal.SIGKILL)  # noqa: B023
        assert cluster.find(LEVELS, f"lane-{name}")  # written first, so no schema dangles
        assert not edit or cluster.get_level_name("x") == f"lane-{name}"
        cluster.apply(make_lane("a-older", {"namespaces": ["x"]}, shares=6))
        cluster.release_lease()
        if cluster.get_reason(name) == "Applied":
            assert attempt >= 3
            break
        operator = cluster.start_operator(port=proxy.port, wait=False)
    proxy.after_write = None
    cluster.assert_converged(cluster.start_operator())
    assert (cluster.get_reason(name), cluster.get_level_name("x"), cluster.get_children("a-older")) == (
        "Applied",
        f"lane-{name}",
        {},
    )
