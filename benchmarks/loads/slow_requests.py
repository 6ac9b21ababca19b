"""A few requests that hold their seats without using the server's CPU, and a team-mate's latency beside them."""

import asyncio
import math
from functools import partial

from benchmarks.common import Row, format_seconds
from benchmarks.loads.patterns import (
    build_closed_loop,
    build_probe,
    count_failures,
    create_secrets,
    format_counts,
    get_latency,
    get_secrets_path,
)
from benchmarks.loads.runner import Load
from tenantlane.sandbox.load_test import CACHED_LIST_PATH, OBJECT_PATH
from tests.support.extension_server import (
    CALLBACK_LABEL,
    CONVERSION_DELAY_LABEL,
    DELETE_DELAY_LABEL,
    get_token_path,
)
from tests.support.extensions import get_callback_path, get_delay_path, get_widgets_path, make_widget
from tests.support.load_client import Request
from tests.support.load_generator import LoadGenerator

SECONDS = 5
CALLERS_PER_SERVER = 4
"""One more than the seats of a default lane's read level."""
CALLBACK_CALLERS_PER_SERVER = 5
WEBHOOK_WRITERS_PER_SERVER = 60
"""More than the seats that a default lane's write level has at rest."""
SLOW_READER_BYTES_PER_SECOND = 1_000_000 / 8
DELETE_DELAY_SECONDS = 0.5
MAX_WAIT_SECONDS, MAX_MEDIAN_SECONDS = 2.0, 0.02
WEBHOOK_BURST_INTERVAL_SECONDS = 3


def _build_callers(testbed, namespace, seconds, build_request, per_server=CALLERS_PER_SERVER, **options):
    transports = testbed.create_transports(testbed.create_token(namespace, "runner"), len(testbed.servers), **options)
    return build_closed_loop(transports, per_server * len(transports), build_request, seconds)


def _register_extension_account(testbed, namespace):
    get_token_path(testbed.plane.directory, namespace).write_text(testbed.create_token(namespace, "extension"))


def build_slow_reader(testbed, namespace, seconds):
    request, rate = Request(CACHED_LIST_PATH, keep_body=True), SLOW_READER_BYTES_PER_SECOND / CALLERS_PER_SERVER
    return _build_callers(testbed, namespace, seconds, lambda *_: request, http2=False, bytes_per_second=rate)


def build_aggregated_callers(testbed, namespace, seconds):
    return _build_callers(testbed, namespace, seconds, lambda *_: Request(get_delay_path(namespace, 2 * seconds)))


def build_conversion_callers(testbed, namespace, seconds):
    """The server does not cancel a conversion, so the delay ends with the load."""
    widget = make_widget("slow", {CONVERSION_DELAY_LABEL: f"{seconds:g}"})
    testbed.api.request("POST", get_widgets_path(namespace), widget).json()
    request = Request(f"{get_widgets_path(namespace, 'v1beta1')}/slow")
    return _build_callers(testbed, namespace, seconds, lambda *_: request)


def build_collection_deleters(testbed, namespace, seconds):
    """The server deletes a collection's objects one at a time, so each request lasts for the whole load."""
    for index in range(CALLERS_PER_SERVER * len(testbed.servers)):
        names = [f"batch-{index}-{number}" for number in range(int(seconds / DELETE_DELAY_SECONDS) + 1)]
        create_secrets(testbed, namespace, names, {"batch": str(index), DELETE_DELAY_LABEL: str(DELETE_DELAY_SECONDS)})

    def build_request(index, _iteration):
        return Request(f"{get_secrets_path(namespace)}?labelSelector=batch%3D{index}", "DELETE")

    return _build_callers(testbed, namespace, seconds, build_request)


def build_extension_callers(testbed, namespace, seconds):
    _register_extension_account(testbed, namespace)
    request = Request(get_callback_path(namespace))
    return _build_callers(testbed, namespace, seconds, lambda *_: request, CALLBACK_CALLERS_PER_SERVER)


def build_webhook_writers(testbed, namespace, seconds):
    """Bursts that fill the write level, where the webhook's SubjectAccessReviews would otherwise wait."""
    _register_extension_account(testbed, namespace)
    body = {"metadata": {"generateName": "reviewed-", "labels": {CALLBACK_LABEL: "true"}}}
    request = Request(f"{get_secrets_path(namespace)}?dryRun=All", "POST", body)

    async def send_bursts(clients):
        async with asyncio.TaskGroup() as group:
            for offset in range(0, math.ceil(seconds), WEBHOOK_BURST_INTERVAL_SECONDS):
                for client in clients * WEBHOOK_WRITERS_PER_SERVER:
                    group.create_task(client.send(request, offset))

    transports = testbed.create_transports(testbed.create_token(namespace, "runner"), len(testbed.servers))
    return LoadGenerator(transports, send_bursts, seconds)


def _run_beside_team_mate(build_load, has_writes, testbed, create_tenant):
    namespace, seconds = create_tenant(), testbed.scale_duration(SECONDS)
    write = Request(f"{get_secrets_path(namespace)}?dryRun=All", "POST", {"metadata": {"name": "probe"}})
    requests = [Request(OBJECT_PATH), *([write] if has_writes else [])]
    probe = build_probe(testbed, testbed.create_token(namespace, "team-mate"), seconds, requests=requests)
    return testbed.run_load(seconds, load=build_load(testbed, namespace, seconds), team_mate=probe)


def _format_run(run):
    worst, median = (format_seconds(get_latency(run.reports["team_mate"], percent)) for percent in (100, 50))
    completed_count = len(run.reports["load"].completed)
    calls = f"{completed_count} calls served, " if completed_count else ""
    return f"worst {worst}, median {median}; {calls}{format_counts(run)}"


def define_load(label, build_load, *, has_team_mate_writes=False):
    def build_row(run, stock):
        worst, median = (get_latency(run.reports["team_mate"], percent) for percent in (100, 50))
        has_errors = run.rejection_count or count_failures(run)
        return Row(
            f"a team-mate beside {label}",
            _format_run(run),
            _format_run(stock) if stock else "",
            f"no 429, worst {MAX_WAIT_SECONDS:g} s, median {format_seconds(MAX_MEDIAN_SECONDS)}",
            worst < MAX_WAIT_SECONDS and median < MAX_MEDIAN_SECONDS and not has_errors,
        )

    return Load(partial(_run_beside_team_mate, build_load, has_team_mate_writes), build_row)
