"""Legitimate reads of tenants with no lane, and the small LISTs of another tenant, which share their level."""

import asyncio

from benchmarks.common import Row, format_seconds
from benchmarks.loads.patterns import build_probe, count_failures, format_counts, get_latency
from benchmarks.loads.rollouts import INFORMER_PATHS, MAX_SLOWDOWN, TIMEOUT_SECONDS, build_duration_row, start_informer
from benchmarks.loads.runner import Load
from benchmarks.loads.slow_requests import MAX_MEDIAN_SECONDS, MAX_WAIT_SECONDS
from benchmarks.loads.waiting_requests import define_load as define_throughput_load
from tenantlane.sandbox.load_test import SMALL_LIST_PATH
from tests.support.load_client import Request
from tests.support.load_generator import LoadGenerator

SECONDS = 4
_WAIT_GOAL = f"worst {MAX_WAIT_SECONDS:g} s"


def _run_beside_lists(testbed, create_tenant, seconds, **generators):
    token = testbed.create_token(create_tenant(), "web")
    lists = build_probe(testbed, token, seconds, requests=[Request(SMALL_LIST_PATH)])
    return testbed.run_load(seconds, lists=lists, **generators)


def _format_lists(run):
    worst, median = (format_seconds(get_latency(run.reports["lists"], percent)) for percent in (100, 50))
    return f"worst {worst}, median {median}"


def _has_short_waits(run):
    return get_latency(run.reports["lists"], 100) < MAX_WAIT_SECONDS and not (
        run.rejection_count or count_failures(run)
    )


def _add_lists(row, run, stock):
    """Extend the row of a load with the other tenant's LISTs."""
    return row._replace(
        measured=f"{row.measured}; another tenant's LISTs: {_format_lists(run)}",
        baseline=f"{row.baseline}; {_format_lists(stock)}" if stock else "",
        goal=f"{row.goal}; {_WAIT_GOAL}",
        met=row.met and _has_short_waits(run),
    )


def define_slow_load(label, build_load):
    def run_load(testbed, create_tenant):
        seconds = testbed.scale_duration(SECONDS)
        return _run_beside_lists(testbed, create_tenant, seconds, load=build_load(testbed, create_tenant(), seconds))

    def build_row(run, stock):
        return Row(
            f"another tenant's LISTs beside {label}",
            f"{_format_lists(run)}; {format_counts(run)}",
            f"{_format_lists(stock)}; {format_counts(stock)}" if stock else "",
            f"no 429, {_WAIT_GOAL}, median {format_seconds(MAX_MEDIAN_SECONDS)}",
            _has_short_waits(run) and get_latency(run.reports["lists"], 50) < MAX_MEDIAN_SECONDS,
        )

    return Load(run_load, build_row)


def define_waiting_load(requests):
    def run_load(testbed, create_tenant):
        seconds = testbed.scale_duration(requests.seconds)
        waiting = requests.build_generator(testbed, create_tenant(), seconds)
        return _run_beside_lists(testbed, create_tenant, seconds, waiting=waiting)

    build_throughput_row = define_throughput_load(requests).build_row
    return Load(run_load, lambda run, stock: _add_lists(build_throughput_row(run, stock), run, stock))


def define_informer_load(tenant_count, replica_count, *, follows_restart=False):
    """With `follows_restart`, it starts as soon as the restarted servers are ready. The operator keeps running."""

    async def start_replicas(clients):
        await asyncio.gather(*(start_informer(client, path) for client in clients for path in INFORMER_PATHS))

    def run_load(testbed, create_tenant):
        tokens = [testbed.create_token(create_tenant(), "runner") for _ in range(tenant_count)]
        transports = [transport for token in tokens for transport in testbed.create_transports(token, replica_count)]
        namespace, load = create_tenant(), LoadGenerator(transports, start_replicas, TIMEOUT_SECONDS)
        if follows_restart:
            testbed.restart_servers()
        return _run_beside_lists(testbed, lambda: namespace, testbed.scale_duration(SECONDS), load=load)

    def build_row(run, stock):
        clients = f"{tenant_count * replica_count} replicas" + (f" of {tenant_count} tenants" * (tenant_count > 1))
        label = f"{clients} start {len(INFORMER_PATHS)} informers each" + " after a server restart" * follows_restart
        return _add_lists(build_duration_row(label, MAX_SLOWDOWN, run, stock), run, stock)

    return Load(run_load, build_row)
