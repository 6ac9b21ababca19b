"""A tenant with no lane beside a load: its GETs, its small LISTs and its Lease renewals."""

import asyncio

from benchmarks.common import format_seconds
from benchmarks.loads.patterns import PROBE_GRACE_SECONDS, build_probe, get_latency
from tenantlane.sandbox.load_test import SMALL_LIST_PATH
from tests.support.load_client import Request
from tests.support.load_generator import LoadGenerator

_LIST_INTERVAL_SECONDS = 0.1
_ELECTOR_COUNT, _RETRY_PERIOD_SECONDS = 8, 2.0


def build_bystander(testbed, namespace, seconds, start_seconds=0.0):
    """Return the generators `gets`, `lists` and `leases`."""
    token, small_list = testbed.create_token(namespace, "web"), Request(SMALL_LIST_PATH)
    return {
        "gets": build_probe(testbed, token, seconds, start_seconds),
        "lists": build_probe(testbed, token, seconds, start_seconds, [small_list], _LIST_INTERVAL_SECONDS),
        "leases": _build_electors(testbed, namespace, token, seconds, start_seconds),
    }


def _build_electors(testbed, namespace, token, seconds, start_seconds):
    """Each renewal has client-go's `?timeout=5s`, so it may queue for 1.25 s. A 429 counts as a failure."""
    path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    for index in range(_ELECTOR_COUNT):
        testbed.api.request("POST", path, {"metadata": {"name": f"leader-{index}"}}).json()

    async def renew_leases(clients):
        interval_seconds = _RETRY_PERIOD_SECONDS / _ELECTOR_COUNT
        async with asyncio.TaskGroup() as group:
            for number in range(round(seconds / interval_seconds)):
                index, patch = number % _ELECTOR_COUNT, {"spec": {"holderIdentity": str(number)}}
                request = Request(f"{path}/leader-{index}?timeout=5s", "PATCH", patch, max_retries=0)
                group.create_task(clients[index].send(request, start_seconds + number * interval_seconds))

    transports = testbed.create_transports(token, _ELECTOR_COUNT)
    return LoadGenerator(transports, renew_leases, start_seconds + seconds + PROBE_GRACE_SECONDS)


def get_p99(run, name):
    return get_latency(run.reports[name], 99)


def get_improvement(run, stock, name):
    return get_p99(stock, name) / get_p99(run, name)


def count_bystander_failures(run):
    return sum(len(run.reports[name].failed + run.reports[name].cancelled) for name in ("gets", "lists", "leases"))


def format_bystander(run, stock=None):
    def format_p99(name):
        return format_seconds(get_p99(run, name)) + (f" ({get_improvement(run, stock, name):.1f}x)" if stock else "")

    leases = run.reports["leases"]
    return (
        f"GET p99 {format_p99('gets')}, LIST p99 {format_p99('lists')}, "
        f"{len(leases.failed + leases.cancelled)} of {len(leases.requests)} Lease renewals failed"
    )
