"""Retries, redirects and the response size limit, for both API clients, through a proxy that injects responses."""

import asyncio
import subprocess
import sys
import time
import tracemalloc
from contextlib import contextmanager

import pytest
from aiohttp import web

from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.kubernetes_client import KubernetesClient
from tenantlane.client.transport import MAX_RESPONSE_BYTES, USER_AGENT, ApiError, Client, MergePatch
from tenantlane.cluster.resources import LEVELS
from tenantlane.cluster.server_metrics import MAX_SELECTED_BYTES, fetch_metrics, select_series
from tests.support.manifests import make_level
from tests.support.proxy import Proxy, serve_https

MEBIBYTE = 1 << 20


@pytest.fixture(params=[Client, KubernetesClient])
def client_class(request):
    return request.param


@contextmanager
def inject_responses(cluster, client_class, *injected):
    """Yield a function that runs an operation, and the received requests. Later requests reach the API server."""
    upstream, pending, requests = Proxy(cluster.api), list(injected), []

    async def handle_request(request):
        requests.append(request)
        if not pending:
            return await upstream.handle_request(request)
        response = pending.pop(0)
        return await response(request) if callable(response) else response

    async def run_operation(operation):
        async with client_class(ConnectionOptions(str(kubeconfig))) as client:
            return await operation(client)

    with serve_https(cluster.plane, handle_request) as (port, _):
        kubeconfig = cluster.plane.write_kubeconfig(f"proxy-{port}", cluster.api.token, port)
        yield lambda operation: asyncio.run(run_operation(operation)), requests


def create_error_response(status, retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": retry_after}
    return web.json_response({"kind": "Status", "message": "injected"}, status=status, headers=headers)


def get_version(client):
    return client.get("/version")


def test_a_read_retries_a_5xx_after_its_retry_after(cluster, client_class):
    with inject_responses(cluster, client_class, create_error_response(503, "1")) as (run, requests):
        start_time = time.monotonic()
        assert run(get_version)["major"] == "1"
        assert time.monotonic() - start_time >= 1
    assert [request.headers["User-Agent"] for request in requests] == [USER_AGENT] * 2


def test_a_write_retries_a_429_and_a_5xx_with_retry_after(cluster, client_class, name):
    errors = create_error_response(500, "0"), create_error_response(429)
    with inject_responses(cluster, client_class, *errors) as (run, requests):
        run(lambda client: client.write_with_retries("POST", LEVELS.path, make_level(name)))
    assert len(requests) == 3
    assert cluster.find(LEVELS, name)


@pytest.mark.parametrize(
    ("status", "retry_after", "request_count"), [(503, None, 1), (503, "soon", 1), (403, "0", 1), (503, "0", 4)]
)
def test_retries_are_bounded_and_a_5xx_needs_retry_after(cluster, client_class, status, retry_after, request_count):
    errors = [create_error_response(status, retry_after) for _ in range(5)]
    with inject_responses(cluster, client_class, *errors) as (run, requests), pytest.raises(ApiError) as caught:
        run(get_version)
    assert (caught.value.status, str(caught.value), len(requests)) == (status, "injected", request_count)


def test_a_redirect_is_not_followed(cluster, client_class):
    redirect = web.Response(status=307, headers={"Location": "/version"})
    with inject_responses(cluster, client_class, redirect) as (run, requests), pytest.raises(ApiError) as caught:
        run(get_version)
    assert (caught.value.status, len(requests)) == (307, 1)


def test_query_parameters_reach_the_server_unchanged(cluster, client_class):
    params = {"labelSelector": "a.io/b in (c, d),e!=f", "token": "a+b/c==&%41"}
    with inject_responses(cluster, client_class) as (run, requests):
        assert run(lambda client: client.get(LEVELS.path, **params))["items"] == []
    assert dict(requests[0].query) == params


@pytest.mark.parametrize(("status", "encoding"), [(200, "length"), (200, "chunked"), (200, "gzip"), (500, "chunked")])
def test_an_oversized_response_is_rejected_before_its_end(cluster, client_class, status, encoding):
    async def stream_response(request):
        response = web.StreamResponse(status=status)
        if encoding == "length":
            response.content_length = MAX_RESPONSE_BYTES + 1
        if encoding == "gzip":
            response.enable_compression(web.ContentCoding.gzip)
        await response.prepare(request)
        for _ in range(1 if encoding == "length" else 2 * MAX_RESPONSE_BYTES // MEBIBYTE):
            await response.write(bytes(MEBIBYTE))
        await asyncio.Future()

    with inject_responses(cluster, client_class, stream_response) as (run, _), pytest.raises(ApiError) as caught:
        run(get_version)
    assert str(caught.value) == "the response to /version exceeds the limit of 64 MiB"


def test_a_merge_patch_sets_and_removes_only_its_fields(cluster, client_class, name):
    cluster.apply(make_level(name, shares=7, meta={"annotations": {"kept": "1", "removed": "2"}}))
    patch = MergePatch(metadata={"annotations": {"removed": None}}, spec={"limited": {"borrowingLimitPercent": 300}})
    with inject_responses(cluster, client_class) as (run, requests):
        run(lambda client: client.write("PATCH", f"{LEVELS.path}/{name}", patch))
    stored = cluster.find(LEVELS, name)
    limited = stored["spec"]["limited"]
    assert [request.content_type for request in requests] == ["application/merge-patch+json"]
    assert stored["metadata"]["annotations"] == {"kept": "1"}
    assert (limited["borrowingLimitPercent"], limited["nominalConcurrencyShares"]) == (300, 7)


def create_stream_handler(chunks, *, compress=False):
    async def stream_chunks(request):
        response = web.StreamResponse()
        if compress:
            response.enable_compression(web.ContentCoding.gzip)
        await response.prepare(request)
        for chunk in chunks:
            await response.write(chunk)
            await asyncio.sleep(0.001)
        return response

    return stream_chunks


def test_streamed_metrics_equal_those_selected_from_the_whole_response(cluster, client_class):
    prefixes = ["apiserver_flowcontrol_nominal_limit_seats", "process_start_time_seconds"]
    expected = list(select_series(cluster.api.request("GET", "/metrics").body, prefixes))
    with inject_responses(cluster, client_class) as (run, _):
        assert list(select_series(run(lambda client: fetch_metrics(client, prefixes)), prefixes)) == expected
    assert len(expected) > 8


@pytest.mark.parametrize("compress", [False, True])
def test_metrics_over_the_response_limit_are_filtered_in_bounded_memory(cluster, client_class, compress):
    other_lines = (b'other{label="' + b"x" * 1007 + b'"} 1\n') * 256 + b'seats{priority_level="deleted"} 9\n'
    filler = [other_lines] * (MAX_RESPONSE_BYTES // len(other_lines) + 1)
    chunks = [b"seats 1\nse", b'ats{priority_level="live"} 2\n', *filler, b"seats_last 3"]
    with inject_responses(cluster, client_class, create_stream_handler(chunks, compress=compress)) as (run, _):
        tracemalloc.start()
        try:
            exposition = run(lambda client: fetch_metrics(client, ["seats"], levels={"live"}))
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert [series.value for series in select_series(exposition, ["seats"])] == [1, 2, 3]
    assert peak_bytes < MAX_RESPONSE_BYTES / 4


@pytest.mark.parametrize("line", [b"seats 1\n", b"no break"])
def test_the_selected_metrics_and_the_length_of_a_line_are_limited(cluster, client_class, line):
    handler = create_stream_handler([line * (MEBIBYTE // len(line))] * (2 * MAX_SELECTED_BYTES // MEBIBYTE))
    with inject_responses(cluster, client_class, handler) as (run, _), pytest.raises(ApiError) as caught:
        run(lambda client: fetch_metrics(client, ["seats"]))
    assert str(caught.value) == "the selected lines of /metrics exceed the limit of 4 MiB"


@pytest.mark.parametrize("command", ["lint", "triage", "contain --dry-run batch/runner", "release --all", "incidents"])
def test_a_command_does_not_import_the_kubernetes_package(cluster, command):
    result = cluster.run_cli(*command.split(), env={"PYTHONPROFILEIMPORTTIME": "1"})
    modules = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert (result.status in (0, 1), "aiohttp" in modules, "kubernetes" in modules) == (True, True, False)


def test_the_operator_imports_the_api_client_but_no_typed_api_class():
    code = "import sys, tenantlane.controllers.main; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "kubernetes.aio.client.api_client" in modules
    assert [name for name in modules if name.startswith("kubernetes.") and ".client.api." in name] == []
