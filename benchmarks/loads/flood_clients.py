"""The clients of a LIST flood. Each builder takes the Testbed, a namespace, and the flood's duration and start."""

import asyncio

from benchmarks.loads.floods import WATCH_LIST_FLOOD
from benchmarks.loads.patterns import build_closed_loop
from benchmarks.loads.rollouts import TIMEOUT_SECONDS
from tenantlane.sandbox.load_test import CACHED_LIST_PATH, DEFAULT_CONNECTIONS, LIST_PATH
from tests.support.load_client import Request
from tests.support.load_generator import LoadGenerator

REQUESTS_PER_SECOND = 60
"""About twice what two CPUs serve."""
HTTP2_WORKER_COUNT, REPLICA_COUNT = 450, 300
_POLL_INTERVAL_SECONDS = 0.005
_CACHED_LIST = Request(CACHED_LIST_PATH)
_RBAC_GROUP = "rbac.authorization.k8s.io"


def _batch_reads(generator):
    return generator._replace(poll_interval_seconds=_POLL_INTERVAL_SECONDS)


def _create_transports(testbed, namespace, count, **options):
    return testbed.create_transports(testbed.create_token(namespace, "flood"), count, **options)


def _build_loop(transports, request, seconds, start_seconds, worker_count=None):
    worker_count = worker_count or len(transports)
    return _batch_reads(
        build_closed_loop(transports, worker_count, lambda *_: request, seconds, start_seconds=start_seconds)
    )


def build_connections(testbed, namespace, seconds, start_seconds=0.0, *, count=DEFAULT_CONNECTIONS, account_count=1):
    """HTTP/1.1 connections that ignore Retry-After."""
    tokens = [testbed.create_token(namespace, f"flood-{index}") for index in range(account_count)]
    transports = [t for token in tokens for t in testbed.create_transports(token, count // account_count, http2=False)]
    return _build_loop(transports, _CACHED_LIST._replace(max_retries=0), seconds, start_seconds)


def build_http2_workers(testbed, namespace, seconds, start_seconds=0.0):
    """One client-go process for each server: its workers share connections, and honour Retry-After."""
    transports = _create_transports(testbed, namespace, len(testbed.servers))
    return _build_loop(transports, _CACHED_LIST, seconds, start_seconds, HTTP2_WORKER_COUNT)


def build_watch_lists(testbed, namespace, seconds, start_seconds=0.0):
    transports = _create_transports(testbed, namespace, DEFAULT_CONNECTIONS)
    return _build_loop(transports, WATCH_LIST_FLOOD.build_request(0, 0), seconds, start_seconds)


def build_script(testbed, namespace, seconds, start_seconds=0.0):
    """A user who is not a ServiceAccount, by impersonation. A script sends no resourceVersion."""
    user = f"developer-of-{namespace}"
    header = {"apiVersion": f"{_RBAC_GROUP}/v1", "kind": "ClusterRoleBinding", "metadata": {"name": user}}
    role = {"apiGroup": _RBAC_GROUP, "kind": "ClusterRole", "name": "cluster-admin"}
    testbed.api.create(
        header | {"roleRef": role, "subjects": [{"apiGroup": _RBAC_GROUP, "kind": "User", "name": user}]}
    )
    transports = testbed.create_transports(testbed.api.token, DEFAULT_CONNECTIONS, http2=False)
    return _build_loop(transports, Request(LIST_PATH, max_retries=0, user=user), seconds, start_seconds)


def build_fixed_rate(testbed, namespace, seconds, start_seconds=0.0):
    """An open loop: it sends on schedule, whether or not earlier requests have completed."""

    async def send_requests(clients):
        async with asyncio.TaskGroup() as group:
            for index in range(round(seconds * REQUESTS_PER_SECOND)):
                offset = start_seconds + index / REQUESTS_PER_SECOND
                group.create_task(clients[index % len(clients)].send(_CACHED_LIST._replace(max_retries=0), offset))

    transports = _create_transports(testbed, namespace, DEFAULT_CONNECTIONS)
    return _batch_reads(LoadGenerator(transports, send_requests, start_seconds + seconds))


def _build_informer_requests(testbed):
    """The watch's resourceVersion is read here, so that the generator need not decompress each LIST."""
    version = testbed.api.get(f"{LIST_PATH}?limit=1")["metadata"]["resourceVersion"]
    return _CACHED_LIST, Request(f"{LIST_PATH}?watch=1&resourceVersion={version}", read_until=b"")


def build_crash_loop(testbed, namespace, seconds, start_seconds=0.0):
    """Each replica connects, lists, starts its watch and exits, with no backoff."""
    requests = _build_informer_requests(testbed)

    async def restart_replica(client):
        await client.report.sleep_until(start_seconds)
        while True:
            for request in requests:
                await client.send(request)
            client.transport.close()

    transports = _create_transports(testbed, namespace, DEFAULT_CONNECTIONS)
    return _batch_reads(
        LoadGenerator(transports, lambda cs: asyncio.gather(*map(restart_replica, cs)), start_seconds + seconds)
    )


def build_replicas(testbed, namespace):
    """Each replica lists the ConfigMaps once, and starts its watch."""
    requests = _build_informer_requests(testbed)

    async def start_replica(client):
        for request in requests:
            await client.send(request)

    transports = _create_transports(testbed, namespace, REPLICA_COUNT)
    return _batch_reads(LoadGenerator(transports, lambda cs: asyncio.gather(*map(start_replica, cs)), TIMEOUT_SECONDS))
