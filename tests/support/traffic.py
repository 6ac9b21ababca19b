"""Tenant traffic for an audited server, and the server's own metric of its execution time."""

import json
from collections import Counter
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from tenantlane.cluster.server_metrics import select_series
from tests.support.open_loop_load import ScheduledRequest
from tests.support.slow_webhook import start_slow_webhook

AUDIT_ALL_RULES = ({"level": "Metadata"},)
RBAC_RULES = ({"apiGroups": ["", "coordination.k8s.io"], "resources": ["configmaps", "leases"], "verbs": ["*"]},)


def get_delay_namespace(seconds):
    return f"hold-{round(seconds * 1000)}"


@contextmanager
def start_slow_webhooks(cluster, *delays):
    """For each of `delays`, create a namespace in which a write holds its seat for that many seconds, using no CPU."""
    with ExitStack() as stack:
        for seconds in delays:
            cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": get_delay_namespace(seconds)}})
            stack.enter_context(start_slow_webhook(cluster.plane, seconds, get_delay_namespace(seconds)))
        yield


def build_slow_write(offset, client, seconds, query=""):
    body = json.dumps({"metadata": {"generateName": "write-"}}).encode()
    return ScheduledRequest(
        offset, client, f"/api/v1/namespaces/{get_delay_namespace(seconds)}/configmaps?dryRun=All{query}", "POST", body
    )


def generate_poisson_arrivals(rng, rate, seconds):
    offset = rng.expovariate(rate)
    while offset < seconds:
        yield offset
        offset += rng.expovariate(rate)


def apply_lanes(cluster, manifests):
    cluster.apply(*manifests)
    for manifest in manifests:
        if manifest["kind"] == "TenantLane":
            cluster.wait_for_reason(manifest["metadata"]["name"])


def get_execution_seconds(cluster):
    """Keyed by priority level."""
    totals, exposition = Counter(), cluster.api.request("GET", "/metrics").body
    for _, labels, value in select_series(exposition, ["apiserver_flowcontrol_request_execution_seconds_sum"]):
        totals[labels["priority_level"]] += value
    return totals


def get_timestamp():
    return datetime.now(UTC).isoformat()
