"""The default lane when the operator is killed, a write is refused, or the CRD is missing."""

import signal
import time

import pytest

from tenantlane.cluster.resources import LANES
from tenantlane.lanes.default_routes import EXCLUSION_SCHEMA_NAMES
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tests.support.cluster import is_leader, start_cluster, wait_until
from tests.support.webhook import start_schema_webhook

pytestmark = pytest.mark.slow
LEVEL = f"lane-{DEFAULT_LANE}"
CRD_PATH = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/tenantlanes.tenantlane.io"
IDLE_SECONDS = 3
"""Several resyncs of the default lane's controller."""


def test_it_outlives_a_killed_operator_and_a_restart_writes_nothing():
    # 16 CPUs give a borrowing limit that differs from the one for an unknown CPU count.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GOMAXPROCS", "16")
        with start_cluster() as cluster:
            operator = cluster.start_operator("--default-lane")
            cluster.wait_for_default_lane()
            time.sleep(IDLE_SECONDS)
            stored, writes = cluster.find(LANES, DEFAULT_LANE), cluster.list_operator_writes()
            assert (stored["metadata"]["generation"], stored["spec"]["borrowingLimitPercent"] > 0) == (1, True)
            assert operator.get_series("tenantlane_finding") == {}

            operator.process.stop(signal.SIGKILL)
            assert [cluster.get_route(user)[1] for user in ("alice", "system:kube-proxy")] == [LEVEL, "global-default"]
            cluster.release_lease()
            operator = cluster.start_operator("--default-lane")
            wait_until(lambda: is_leader(operator), True)
            time.sleep(IDLE_SECONDS)
            assert cluster.list_operator_writes() == writes


def test_it_takes_no_request_while_its_exclusions_are_refused(cluster):
    def validate_schema(schema):
        return "no exclusions" if schema["metadata"]["name"] in EXCLUSION_SCHEMA_NAMES else None

    with start_schema_webhook(cluster, validate_schema):
        cluster.start_operator("--default-lane")
        assert "no exclusions" in cluster.wait_for_default_lane("Refused")
        assert cluster.get_route("system:kube-proxy") == ("global-default", "global-default")
    cluster.wait_for_default_lane()


def test_a_missing_crd_is_reported_in_the_policy_and_causes_no_write(cluster):
    cluster.api.request("DELETE", CRD_PATH).json()
    wait_until(lambda: cluster.api.request("GET", CRD_PATH).status, 404)
    operator = cluster.start_operator("--default-lane", wait=False)
    assert "CRD is not installed" in cluster.wait_for_default_lane("Refused")
    time.sleep(IDLE_SECONDS)
    assert "Cannot write" not in operator.process.log.read_text()
    cluster.plane.install_crds()
    cluster.wait_for_default_lane()
