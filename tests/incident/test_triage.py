"""Triage on a real server, with no operator. tests/unit/test_recorded_scenarios.py has the other scenarios."""

import asyncio
import json
import random
from contextlib import closing, suppress
from itertools import chain, repeat
from urllib.parse import quote

import pytest

from tenantlane.apf.objects import MovedLimit, Queuing
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.cluster.endpoints import ENDPOINT_SLICES_PATH
from tenantlane.cluster.resources import LEVELS
from tenantlane.cluster.sampler import Sampler
from tenantlane.cluster.triage_session import open_triage_session
from tenantlane.cluster.write_requests import build_limit_request
from tenantlane.containment.triage_report import build_triage_report
from tenantlane.detection.diagnosis import diagnose_window
from tenantlane.sampling.debug_endpoints import parse_dump
from tenantlane.sampling.samples import LEVEL_DUMP_PATH, METRICS_PATH, REQUEST_DUMP_PATH
from tenantlane.sandbox.api import SandboxClient
from tenantlane.sandbox.load_test import LIST_PATH, LoadSpec
from tenantlane.sandbox.process import LOOPBACK, find_free_port, wait_for
from tests.support import scenario_runner, scenarios
from tests.support.autopilot import run_second_server
from tests.support.cluster import format_account_user, start_cluster, wait_until
from tests.support.manifests import make_lane, make_level, make_schema
from tests.support.scenario_runner import LoadScenario
from tests.support.slow_webhook import WEBHOOK_NAME

pytestmark = pytest.mark.flood
NOISY = format_account_user("batch")


@pytest.fixture(scope="module")
def module_cluster():
    with start_cluster(audit=[{"level": "None"}]) as cluster:
        scenario_runner.prepare_cluster(cluster.plane, lanes=False)
        yield cluster


def run_scenario(cluster, *loads, api=None, **conditions):
    scenario = LoadScenario(
        "", [*loads, *scenarios.build_background_loads(random.Random(0))], (), warmup_seconds=0, **conditions
    )
    return scenario_runner.run_scenario(cluster.plane, scenario, api)


def run_triage(cluster, *flags, **options):
    return cluster.run_cli("triage", "--for", 1, "-o", "json", *flags, **options).json()


def wait_for_report(cluster, predicate, *flags, **options):
    """Return the first report that satisfies `predicate`. No earlier report may name another subject."""

    def poll_report():
        report = run_triage(cluster, *flags, **options)
        assert report["subject"] in (None, "batch/runner")
        return predicate(report) and report

    return wait_for(poll_report, "the report", 90)


def get_commands(report):
    return [advice["command"] for advice in report["advice"] if advice["command"]]


def route_to_level(cluster, name, shares, **settings):
    cluster.apply(make_level(name, shares, **settings), make_schema(name, name))
    wait_until(lambda: cluster.get_route(NOISY, "GET", f"{LIST_PATH}?timeout=1s")[1], name)


def write_kubeconfig_with_urls(cluster, name, *urls):
    rules = [{"nonResourceURLs": urls, "verbs": ["get"]}] if urls else []
    return cluster.plane.write_kubeconfig(name, cluster.api.create_service_account("people", name, rules).token)


def test_a_loop_is_named_and_saved_and_then_listed_as_fenced(cluster, tmp_path):
    saved = tmp_path / "samples.json"
    with run_scenario(cluster, LoadSpec(connections=25, user=NOISY)):
        report = wait_for_report(cluster, lambda report: report["cause"] == "loop", "--save", saved)
        contain_command, prevention_command = get_commands(report)
        assert (report["fence"], contain_command) == ("batch/runner", "tenantlane contain batch/runner")
        assert '"defaultLane":{"enabled":true}' in prevention_command
        assert report["suspects"][0]["requests"] == [{"verb": "list", "path": LIST_PATH, "share": 1}]
        assert cluster.run_cli("triage", "--from", saved, "-o", "json", kubeconfig="none").json() == report
        assert cluster.run_cli("contain", "batch/runner", "--yes").status == 0
        report = wait_for_report(cluster, lambda report: report["fences"] and report["fences"][0]["busy"])
    assert (report["fence"], report["fences"][0]["subjects"]) == (None, ["batch/runner"])


def test_writers_behind_a_slow_webhook_are_not_fenced(cluster):
    writers = LoadSpec("/api/v1/namespaces/hooked/configmaps/item-{n}", 40, "PATCH", scenarios.PATCH_BODY, user=NOISY)
    with run_scenario(cluster, writers, webhook_seconds=1):
        report = wait_for_report(cluster, lambda report: report["servers"][0]["webhooks"])
    assert (report["cause"], report["fence"], [*report["servers"][0]["webhooks"]]) == ("webhook", None, [WEBHOOK_NAME])


def test_rejections_show_with_their_reason_in_top(cluster, name):
    route_to_level(cluster, name, 0, queuing=Queuing(16, 2, 5))  # with no shares, nothing is dispatched
    with run_scenario(cluster, LoadSpec(f"{LIST_PATH}?timeout=2s", 30, user=NOISY)):
        frame = cluster.run_cli("top", "--count", 2, "--interval", 1).out.rpartition("Verdict")[2]
    assert frame.startswith(": rejecting.")
    assert "queue-full" in next(line for line in frame.splitlines() if line.startswith(f"{name} "))
    assert NOISY in frame


@pytest.mark.parametrize(
    ("level", "path"),
    [("lane-batch", "/version"), ("tenantlane-leases", "/apis/coordination.k8s.io/v1/namespaces/batch/leases/a")],
)
def test_a_moved_limit_is_reported_within_seconds(cluster, level, path):
    cluster.apply(lane := make_lane("batch"))
    cluster.apply(*cluster.run_cli("render", "-", "-o", "json", stdin=[lane]).json()["items"])
    wait_until(lambda: cluster.get_level_name("batch"), "lane-batch")

    async def get_limit(session):
        cluster.get_routing_uids(NOISY, "GET", path)  # only an active level is reported
        await session.wait_for_samples(2)
        [server] = build_triage_report(session.get_recording())["servers"]
        return next(entry["limit"] for entry in server["levels"] if entry["name"] == level)

    async def get_limits_around_a_move():
        async with open_triage_session(ConnectionOptions(str(cluster.plane.kubeconfig)), [], 10) as session:
            await session.wait_for_samples(1)
            before = await get_limit(session)
            request = build_limit_request(session.snapshot.levels[level], MovedLimit(1500, "Queueing"))
            cluster.patch(LEVELS, level, dict(request.body))
            return before, await get_limit(session)

    before, after = asyncio.run(get_limits_around_a_move())
    metrics = cluster.api.request("GET", METRICS_PATH).body.decode()
    assert (before["reason"], before["seats"], before["adaptive"]) == (None, after["restingSeats"], True)
    assert after["reason"] == "Queueing"
    assert f'apiserver_flowcontrol_upper_limit_seats{{priority_level="{level}"}} {after["seats"]}\n' in metrics


def test_rows_forged_by_a_path_produce_no_suspect(cluster, name):
    victim, time = format_account_user("shop", "payments"), "2027-01-01T00:00:00.{turn}{n}Z"
    cells = [name, name, "1", "-1", victim, time, "10", "0", "0s", time, victim, "list", LIST_PATH]
    forged = "/x" + (",\t" * 5 + "\n" + ",\t".join(cells)) * 3
    route_to_level(cluster, name, 0)
    with run_scenario(cluster, LoadSpec(f"{quote(forged, safe='/{}')}?timeout=2s", 10, user=NOISY)):

        def are_forged_rows_parsed():
            dump = parse_dump(cluster.api.request("GET", f"{REQUEST_DUMP_PATH}?includeRequestDetails=1").body.decode())
            return not dump.malformed_line_count and sum(row.user == victim for row in dump.rows) == 30

        wait_for(are_forged_rows_parsed, "the forged rows")

        def reports_forgery(report):
            assert (report["fence"], victim in json.dumps(report)) == (None, False)
            return any("forged dump rows" in gap for gap in report["gaps"])

        wait_for_report(cluster, reports_forgery, "--for", 4)


def test_429s_from_a_blocked_eviction_are_not_apf(cluster):
    meta = {"namespace": "data", "name": "db", "labels": {"app": "db"}}
    cluster.api.create_service_account("data", "default")
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [{"name": "db", "image": "db"}]}}
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    cluster.apply(
        pod | {"metadata": meta},
        {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": meta, "spec": budget},
    )
    cluster.api.request("PATCH", "/api/v1/namespaces/data/pods/db/status", {"status": {"phase": "Running"}}).json()
    eviction = json.dumps({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "db"}})
    with run_scenario(cluster, LoadSpec("/api/v1/namespaces/data/pods/db/eviction", 2, "POST", eviction)):
        report = wait_for_report(
            cluster, lambda report: report["verdict"] == "not-apf" and get_commands(report), "--for", 3
        )
    assert (report["fence"], get_commands(report)) == (None, ["kubectl get poddisruptionbudgets -A"])


def test_triage_gives_a_partial_report_and_lists_missing_permissions(cluster):
    report = run_triage(
        cluster, kubeconfig=write_kubeconfig_with_urls(cluster, "metrics")
    )  # the scenario runner lets every user read /metrics
    assert report["missingRbac"] == [{"nonResourceURLs": [LEVEL_DUMP_PATH, REQUEST_DUMP_PATH], "verbs": ["get"]}]
    anonymous = cluster.run_cli("triage", "--for", 1, kubeconfig=cluster.plane.write_kubeconfig("anonymous", ""))
    assert anonymous.status == 2
    assert f"{REQUEST_DUMP_PATH}, {METRICS_PATH}" in anonymous.err


def test_each_server_is_discovered_and_a_flood_is_attributed_to_its_server(cluster):
    second = SandboxClient(find_free_port(), cluster.api.ca_path, cluster.api.token)
    server, closed = cluster.plane.start_apiserver(second.port), find_free_port()
    addresses = [f"https://{LOOPBACK}:{port}" for port in (cluster.api.port, second.port)]

    def create_endpoint_slice(port):
        """The type is FQDN, since an IPv4 EndpointSlice cannot hold a loopback address."""
        metadata = {"name": f"kubernetes-{port}", "labels": {"kubernetes.io/service-name": "kubernetes"}}
        fields = {"addressType": "FQDN", "endpoints": [{"addresses": [LOOPBACK]}], "ports": [{"port": port}]}
        cluster.api.request("POST", ENDPOINT_SLICES_PATH, fields | {"metadata": metadata}).json()

    try:
        create_endpoint_slice(cluster.api.port)
        create_endpoint_slice(second.port)
        with run_scenario(cluster, LoadSpec(connections=10, user=NOISY), api=second):
            report = wait_for_report(cluster, lambda report: report["cause"] == "loop")
        assert sorted(server["address"] for server in report["servers"]) == sorted(addresses)
        assert {suspect["server"] for suspect in report["suspects"]} == {addresses[1]}
        create_endpoint_slice(closed)
        assert any(f"{LOOPBACK}:{closed}, which cannot be reached" in gap for gap in run_triage(cluster)["gaps"])
    finally:
        cluster.api.request("DELETE", ENDPOINT_SLICES_PATH)
        server.stop()


async def sample_through_a_balancer(kubeconfig, slow_port, other_port):
    """The first connection goes to a server with delayed responses, and the later ones to another."""
    servers = chain([(slow_port, 0.7)], repeat((other_port, 0)))

    async def copy_stream(source, sink, delay):
        with suppress(OSError), closing(sink):
            while data := await source.read(1 << 20):
                await asyncio.sleep(delay)
                sink.write(data)

    async def proxy_connection(reader, writer):
        port, delay = next(servers)
        responses, requests = await asyncio.open_connection(LOOPBACK, port)
        await asyncio.gather(copy_stream(reader, requests, delay), copy_stream(responses, writer, 0))

    balancer = await asyncio.start_server(proxy_connection, LOOPBACK, port := find_free_port())
    async with Sampler(ConnectionOptions(str(kubeconfig), server=f"https://{LOOPBACK}:{port}"), 60) as sampler:
        async for window in sampler.stream_windows(always_dump=True):
            if len(window.dumps) == 3:
                break
    balancer.close()
    return window


def test_behind_a_load_balancer_a_slow_servers_rows_are_checked_against_its_own_counts(cluster, name):
    route_to_level(cluster, name, 0)
    with (
        run_second_server(cluster.plane) as second,
        run_scenario(cluster, LoadSpec(f"{LIST_PATH}?timeout=600s", 30, user=NOISY)),
    ):
        wait_for(lambda: scenario_runner.count_in_flight(cluster.api) >= 30, "the queue to fill")
        window = asyncio.run(sample_through_a_balancer(cluster.plane.kubeconfig, cluster.api.port, second.port))
        cluster.apply(make_level(name, 10))
    diagnosis = diagnose_window(window)
    assert {probe.levels[name].waiting for probe in window.probes} == {30}
    assert (diagnosis.evidence.has_forged_rows, [client.user for client in diagnosis.suspects]) == (False, [NOISY])
