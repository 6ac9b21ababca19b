"""Faults of the control plane itself."""

import shutil
import signal
import time

import pytest

from tenantlane.api.crd import build_crds
from tenantlane.cluster.resources import LANES
from tenantlane.cluster.server_metrics import FLOWCONTROL_METRIC_PREFIX, select_series
from tenantlane.lanes.snapshot import DEFAULT_OPERATOR
from tenantlane.sandbox import load_test
from tests.support.cluster import OPERATOR_USER, start_cluster, wait_until
from tests.support.manifests import load_case, make_lane, make_level, make_schema


@pytest.fixture
def cluster():
    """One for each test, since these tests modify the control plane."""
    with start_cluster() as cluster:
        yield cluster


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [2, 70])
def test_it_recovers_from_an_api_server_outage(cluster, scenario, seconds):
    operator, plane = scenario.start_operator(), cluster.plane
    plane.garbage_collector.stop()  # or the test would wait for its backoff
    plane.apiserver.stop()
    time.sleep(seconds)
    assert (operator.get("/healthz")[0], operator.get("/readyz")[0]) == (200, 503)
    plane.start_apiserver(cluster.api.port)
    plane.start_garbage_collector()
    scenario.apply_changes()
    scenario.assert_recovers()


@pytest.mark.slow
def test_it_recovers_from_an_etcd_restore_to_an_earlier_revision(cluster, scenario):
    operator, plane = scenario.start_operator(), cluster.plane

    def restart_control_plane(modify_data):
        plane.garbage_collector.stop()
        plane.apiserver.stop()
        plane.etcd.stop(signal.SIGTERM)
        modify_data(plane.directory / "etcd", plane.directory / "backup")
        plane.start_etcd()
        plane.apiserver = plane.start_apiserver(cluster.api.port)
        plane.start_garbage_collector()

    restart_control_plane(shutil.copytree)
    cluster.apply(*(make_lane(f"lost{n}") for n in range(20)))
    cluster.assert_converged(operator)
    latest_version = int(cluster.api.get(LANES.path)["metadata"]["resourceVersion"])
    restart_control_plane(lambda data, backup: (shutil.rmtree(data), backup.rename(data)))
    scenario.apply_changes()
    assert int(cluster.find(LANES, scenario.added)["metadata"]["resourceVersion"]) < latest_version
    scenario.assert_recovers()
    assert b"lost" not in operator.get("/metrics")[1]


@pytest.mark.slow
def test_it_recovers_from_apf_rejecting_its_requests(cluster, scenario):
    def count_rejections():
        return sum(
            value
            for *_, value in select_series(
                cluster.api.request("GET", "/metrics").body, [FLOWCONTROL_METRIC_PREFIX + "rejected"]
            )
        )

    scenario.start_operator()
    manifests = make_level("throttled", 1, queuing=None), make_schema("throttled", "throttled", 5000, DEFAULT_OPERATOR)
    cluster.apply(*manifests)
    wait_until(lambda: cluster.get_route(OPERATOR_USER)[1], "throttled")
    cluster.apply(*(make_lane(f"burst{n}") for n in range(10)))
    load = load_test.LoadSpec("/metrics", connections=4)
    with load_test.run_flood(cluster.plane, cluster.api.with_token(cluster.operator_token), load, seconds=6):
        wait_until(lambda: count_rejections() > 0, True)
        scenario.apply_changes()
        wait_until(lambda: "too many requests" in scenario.operator.process.log.read_text().lower(), True)
    scenario.assert_recovers()


def test_it_recovers_from_crds_that_are_installed_late_deleted_and_reinstalled():
    with start_cluster(install=False) as cluster:
        cluster.install_rbac()
        cluster.apply(*load_case("renamed-level"))
        operator = cluster.start_operator(wait=False)
        for _ in range(2):
            wait_until(
                lambda: operator.process.wait_until(lambda: operator.get("/readyz"), "a reply"),
                (503, b"the TenantLane CRD is not installed\n"),
            )
            wait_until(lambda: operator.get_series("tenantlane_flowschema_dangling"), {("reports", "reports"): 1})
            assert operator.get_series("tenantlane_lane_ready") == {}
            cluster.plane.install_crds()
            cluster.apply(make_lane("a"))
            cluster.assert_converged(operator)
            for crd in build_crds():
                cluster.api.delete(crd)
            wait_until(lambda: cluster.api.request("GET", LANES.path).status, 404)
