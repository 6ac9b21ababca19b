"""The operator under load: during an uncontained flood, and with namespace churn in a large lane."""

import re
import time
import urllib.request

from benchmarks.common import Row, format_seconds
from benchmarks.convergence import get_cpu_seconds, wait_for_watch_events
from tenantlane.cluster.resources import LANES
from tenantlane.runtime.lease import LEASE_DURATION_SECONDS
from tenantlane.sandbox import load_test
from tests.support.cluster import OPERATOR_LEASE_PATH, is_leader, start_cluster, wait_until
from tests.support.manifests import make_lane, make_namespace, make_team

NAMESPACE_COUNT, NEW_NAMESPACE_COUNT, CHURN_INTERVAL_SECONDS = 5000, 60, 1.0


def _measure_time_to_ready(plane, name):
    """Return the seconds from the create response until a watch reports the lane Ready."""

    def create_lane():
        plane.api.create(make_lane(name))
        return time.monotonic()

    created, _ = wait_for_watch_events(
        plane, LANES, b"routes the lane's requests to lane-" + name.encode(), 1, create_lane
    )
    return time.monotonic() - created


def _run_flood(connections):
    with start_cluster(audit=[{"level": "None"}]) as cluster:
        plane, api = cluster.plane, cluster.api
        load_test.create_seed_objects(api)
        leader, standby = cluster.start_operator(), cluster.start_operator()
        cluster.apply(*make_team("first"), make_namespace("other"))
        cluster.wait_for_reason("first")
        flood_client = api.create_service_account("batch", "runner", load_test.TENANT_RBAC_RULES)
        with load_test.run_flood(plane, flood_client, load_test.LoadSpec(connections=connections)):
            time.sleep(8)
            for name, owner in (("other", "another tenant's"), ("batch", "the flooding tenant's")):
                elapsed = _measure_time_to_ready(plane, name)
                label = f"{owner} new lane is Ready, under a LIST flood of {connections} connections"
                yield Row(label, format_seconds(elapsed), "", "20 s", elapsed < 20)
        loss_count = leader.process.log.read_text().count("No longer the leader")
        yield Row(
            "leadership losses during the flood", str(loss_count), "", "0", not loss_count and not is_leader(standby)
        )
        wait_until(lambda: api.get(OPERATOR_LEASE_PATH)["spec"]["leaseDurationSeconds"], LEASE_DURATION_SECONDS, 60)
        leader.process.stop()
        killed = time.monotonic()
        cluster.apply(make_lane("fourth"))
        cluster.wait_for_reason("fourth", timeout=60)
        elapsed = time.monotonic() - killed
        yield Row(
            "from killing the leader until a new lane is Ready", format_seconds(elapsed), "", "20 s", elapsed < 20
        )


def _get_etcd_bytes(plane):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    metrics = opener.open(f"{plane.etcd_url}/metrics").read().decode()
    return float(re.search(r"^etcd_network_client_grpc_received_bytes_total (\S+)", metrics, re.M)[1])


def measure_churn():
    with start_cluster(audit=[{"level": "None"}]) as cluster:
        plane, count = cluster.plane, 0

        def add_namespaces(number, interval):
            """Create `number` namespaces, and return the etcd bytes and API server CPU counters from before."""
            nonlocal count
            before = _get_etcd_bytes(plane), get_cpu_seconds(plane.apiserver)
            for count in range(count + 1, count + number + 1):  # noqa: B020
                plane.api.create(make_namespace(f"team-namespace-{count}", team="large"))
                time.sleep(interval)
            return before

        def measure_namespace_cost(before, number):
            def count_selected():
                time.sleep(2)  # polling the lane also costs server CPU
                return len(cluster.find(LANES, "large")["status"].get("selectedNamespaces", ()))

            wait_until(count_selected, count, 90)
            return (_get_etcd_bytes(plane) - before[0]) / number, (
                get_cpu_seconds(plane.apiserver) - before[1]
            ) / number

        before = add_namespaces(NAMESPACE_COUNT, 0)
        cluster.start_operator()
        cluster.apply(make_lane("large", {"namespaceSelector": {"matchLabels": {"team": "large"}}}))
        measure_namespace_cost(before, NAMESPACE_COUNT)
        time.sleep(22)
        single = measure_namespace_cost(add_namespaces(1, 0), 1)
        steady = measure_namespace_cost(
            add_namespaces(NEW_NAMESPACE_COUNT, CHURN_INTERVAL_SECONDS), NEW_NAMESPACE_COUNT
        )
    formatted = [f"{size / 1e6:.2f} MB to etcd, {format_seconds(cpu)} of CPU" for size, cpu in (steady, single)]
    label = f"a new namespace each second, in a lane of {NAMESPACE_COUNT:,}"
    yield Row(
        label,
        formatted[0],
        f"one alone: {formatted[1]}",
        "a fifth",
        all(5 * a <= b for a, b in zip(steady, single, strict=True)),
    )


def measure_under_flood():
    for connections in (150, 240):
        yield from _run_flood(connections)
