"""Request patterns that several loads share, and the figures that every row reports."""

import asyncio
from itertools import count

from benchmarks.common import get_percentile
from tenantlane.sandbox.load_test import OBJECT_PATH
from tests.support.load_client import Request
from tests.support.load_generator import LoadGenerator

PROBE_INTERVAL_SECONDS = 0.05
PROBE_GRACE_SECONDS = 20
"""How long a probe may outlast its load. A request queues for at most 15 s."""
_PROBE_CONNECTIONS = 4
"""Enough streams for every probe of a load to be in flight, so that none waits for a TLS handshake."""
_ERROR_BACKOFF_SECONDS = 0.05


def build_probe(testbed, token, seconds, start_seconds=0.0, requests=None, interval_seconds=PROBE_INTERVAL_SECONDS):
    """Send `requests` in turn on a fixed schedule, over warm connections. The default is a GET of one object."""
    requests = requests or [Request(OBJECT_PATH)]

    async def send_probes(clients):
        async with asyncio.TaskGroup() as group:
            for index in range(round(seconds / interval_seconds)):
                client, offset = clients[index % len(clients)], start_seconds + index * interval_seconds
                await client.report.sleep_until(offset)
                group.create_task(client.send(requests[index // len(clients) % len(requests)], offset))

    transports = testbed.create_transports(token, _PROBE_CONNECTIONS)
    return LoadGenerator(transports, send_probes, start_seconds + seconds + PROBE_GRACE_SECONDS)


def build_closed_loop(
    transports, worker_count, build_request, seconds, *, start_seconds=0.0, spread_seconds=0.0, grace_seconds=0.0
):
    """Each worker repeats `build_request(worker_index, iteration)` for `seconds`, on one of the transports.

    The workers start evenly over `spread_seconds`. Their last requests are cancelled after `grace_seconds`.
    """
    end_seconds = start_seconds + seconds

    async def run_worker(client, index):
        await client.report.sleep_until(start_seconds + spread_seconds * index / worker_count)
        for iteration in count():
            if client.report.get_elapsed_seconds() >= end_seconds:
                return
            request = build_request(index, iteration)
            if (await client.send(request)).status not in (200, 201, request.expected_status):
                await asyncio.sleep(_ERROR_BACKOFF_SECONDS)

    async def run_workers(clients):
        async with asyncio.TaskGroup() as group:
            for index in range(worker_count):
                group.create_task(run_worker(clients[index % len(clients)], index))

    return LoadGenerator(transports, run_workers, end_seconds + grace_seconds)


def get_secrets_path(namespace):
    """Tenants write Secrets, so that the ConfigMaps that a flood lists stay the same."""
    return f"/api/v1/namespaces/{namespace}/secrets"


def create_secrets(testbed, namespace, names, labels=None):
    for name in names:
        testbed.api.request("POST", get_secrets_path(namespace), {"metadata": {"name": name, "labels": labels}}).json()


def get_latency(report, percent):
    """Over every request, including those that failed or were cancelled."""
    return get_percentile([interval.seconds for interval in report.requests], percent)


def count_failures(run):
    return sum(len(report.failed) for report in run.reports.values())


def format_counts(run, *, is_flood=False):
    """The 429s, the failures if any, and the limit writes."""
    statuses = sorted({status for report in run.reports.values() for status in report.failure_statuses})
    failures = f", {count_failures(run)} failed with {statuses}" if statuses else ""
    late_count = sum(run.seconds / 2 <= write.offset_seconds <= run.seconds for write in run.limit_writes)
    late_writes = f" ({late_count} in the second half)" if is_flood and run.limit_writes else ""
    return f"429s: {run.rejection_count}{failures}, limit writes: {len(run.limit_writes)}{late_writes}"
