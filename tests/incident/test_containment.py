"""A flooded lane with a fixed limit stays within its seats and keeps its Leases, by the server's own metrics."""

import pytest

from tenantlane.cluster.server_metrics import FLOWCONTROL_METRIC_PREFIX, select_series
from tenantlane.sandbox import load_test
from tests.support.cluster import wait_until
from tests.support.manifests import make_lane

pytestmark = pytest.mark.flood
REVIEW_PATH = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
BLOCKING_LIST = f"{load_test.LIST_PATH}?resourceVersion=999999999"
"""The server waits 3 s for a version that never comes, so a request holds its seat longer than a Lease may queue."""


def test_a_full_lane_does_not_borrow_and_its_writes_leases_and_reviews_are_served(cluster, tenants):
    def read_gauge(name):
        series = select_series(cluster.api.request("GET", "/metrics").body, [FLOWCONTROL_METRIC_PREFIX + name])
        return sum(value for _, labels, value in series if labels["priority_level"] == "lane-batch")

    cluster.start_operator()
    cluster.apply(make_lane("batch", adaptive=False, queuing={"queues": 1, "handSize": 1, "queueLengthLimit": 100}))
    cluster.wait_for_reason("batch")
    with load_test.run_flood(cluster.plane, tenants.noisy, load_test.LoadSpec(BLOCKING_LIST)):
        wait_until(lambda: read_gauge("target_seats") > 20, True)  # the server has adjusted its limits to the demand
        assert tenants.noisy.request("GET", f"{load_test.LEASE_PATH}?timeout=5s").status == 200
        assert tenants.noisy.request("PATCH", f"{load_test.OBJECT_PATH}?timeout=5s", {"data": {"a": "b"}}).status == 200
        assert tenants.noisy.request("POST", f"{REVIEW_PATH}?timeout=5s", {"kind": "SelfSubjectReview"}).status == 201
        assert (read_gauge("current_limit_seats"), read_gauge("current_inqueue_requests") > 50) == (3, True)
