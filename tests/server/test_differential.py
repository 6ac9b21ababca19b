"""The engine against the real server: its bootstrap objects, its headers, and its seat metrics."""

import random

from tenantlane.apf import bootstrap
from tenantlane.apf.identity import impersonate_user
from tenantlane.apf.objects import Queuing
from tenantlane.apf.request import parse_request
from tenantlane.apf.routing import Routing
from tenantlane.apf.seats import compute_seats_by_level
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import run_with_client
from tenantlane.cluster.server_metrics import FLOWCONTROL_METRIC_PREFIX, select_series
from tenantlane.cluster.snapshot_loader import read_snapshot
from tenantlane.sandbox.process import wait_for
from tests.support.cluster import OPERATOR_LEVEL, parametrize_versions, start_cluster, wait_until
from tests.support.generators import USERS, generate_rule, generate_url
from tests.support.manifests import make_level, make_schema

version = parametrize_versions()
EDGE_CASE_USERS = [
    impersonate_user("system:serviceaccount:a:x", ("devs",)),
    impersonate_user("system:serviceaccount:a:x:y"),
    impersonate_user("alice", ("system:serviceaccounts:b", "system:nodes")),
    impersonate_user("system:serviceaccount:kube-system:endpoint-controller"),
    impersonate_user("system:kube-controller-manager"),
]


def load_live_snapshot(cluster):
    return run_with_client(ConnectionOptions(str(cluster.plane.kubeconfig)), read_snapshot)


def test_the_bootstrap_objects_equal_the_servers(cluster):
    def get_specs(objects):
        return {name: obj.spec for name, obj in objects.items() if not name.startswith(OPERATOR_LEVEL)}

    snapshot = load_live_snapshot(cluster)
    assert get_specs(snapshot.schemas) == get_specs(bootstrap.get_schemas(cluster.minor))
    assert get_specs(snapshot.levels) == get_specs(bootstrap.LEVELS)
    assert cluster.run_cli("lint", "-o", "json").findings() == []


def test_the_routing_of_random_requests_equals_the_servers_headers(cluster):
    rng, matched_schemas = random.Random(1), set()
    cluster.apply(make_level("one"), make_level("two"))
    for iteration in range(6):
        for number in range(12):
            rules = [generate_rule(rng) for _ in range(rng.randint(1, 2))]
            level_name, precedence = (
                rng.choice(["one", "two", "exempt", "gone"]),
                rng.choice([2, 300, 800, 9000, 9950]),
            )
            cluster.apply(make_schema(f"s{number}", level_name, precedence, *rules))
        # The server processes changes in order, so this schema's Dangling condition implies all earlier ones.
        cluster.apply(make_schema(f"marker{iteration}", "gone"))
        wait_for(lambda: load_live_snapshot(cluster).schemas[f"marker{iteration}"].dangling, "the marker")  # noqa: B023
        snapshot = load_live_snapshot(cluster)
        routing = Routing(snapshot.schemas, snapshot.levels)
        for _ in range(400):
            user, url = rng.choice([*USERS, *EDGE_CASE_USERS]), generate_url(rng)
            method = rng.choice(["GET", "GET", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"])
            url += f"{'&' if '?' in url else '?'}timeoutSeconds=1"  # a few of these watches are authorized
            request = parse_request(method, url)
            matching_schema = routing.classify(user, request)
            expected = (
                (None, None)
                if request.bypasses_apf
                else (matching_schema.meta.uid, snapshot.levels[matching_schema.spec.level].meta.uid)
            )
            assert cluster.get_routing_uids(user.name, method, url, user.groups) == expected, (
                user,
                method,
                url,
                matching_schema.name,
            )
            matched_schemas.add(matching_schema.name)
    assert len(matched_schemas) >= 14


def test_seats_equal_the_servers_limit_metrics(version):
    rng = random.Random(2)
    with start_cluster(version, "--max-requests-inflight=817", install=False) as cluster:
        for number in range(40):
            percents = rng.choice([0, 10, 50, 90, 100]), rng.choice([None, 0, 10, 50, 250])
            cluster.apply(
                make_level(
                    f"l{number}",
                    rng.randint(0 if cluster.minor >= 30 else 1, 12),
                    *percents,
                    rng.choice([None, Queuing(8, 2, 5)]),
                )
            )
        snapshot = load_live_snapshot(cluster)
        assert (snapshot.server.seats, snapshot.server.seats_source) == (1017, "measured")
        names = [f"{FLOWCONTROL_METRIC_PREFIX}{bound}_limit_seats" for bound in ("nominal", "lower", "upper")]

        def read_limit_metrics():
            samples = select_series(cluster.api.request("GET", "/metrics").body, names)
            values = {(name, labels["priority_level"]): value for name, labels, value in samples}
            return {name: tuple(values.get((metric, name)) for metric in names) for name in snapshot.levels}

        wait_until(read_limit_metrics, compute_seats_by_level(snapshot.levels, snapshot.server.seats))
