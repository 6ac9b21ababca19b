"""An open-loop load generator: each request is sent on schedule, whether or not earlier ones have completed."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple

import aiohttp

from tenantlane.errors import ToolError
from tenantlane.sandbox.api import SandboxClient, create_tls_context
from tenantlane.sandbox.closed_loop_load import MAX_CONNECTIONS, MAX_DURATION_SECONDS
from tenantlane.sandbox.process import LOOPBACK

MAX_REQUESTS = 100_000


class ScheduledRequest(NamedTuple):
    offset_seconds: float
    """In seconds from the start."""
    client: SandboxClient
    path: str
    method: str = "GET"
    body: bytes | None = None


class RequestResult(NamedTuple):
    status: int
    seconds: float
    """From sending the request to the end of the response."""


def run_schedule(
    api: SandboxClient, requests: Sequence[ScheduledRequest], connections: int = 50
) -> list[RequestResult]:
    """Return a result for each of `requests`. `connections` are opened first, so that no handshake delays a request."""
    if len(requests) > MAX_REQUESTS or any(request.offset_seconds > MAX_DURATION_SECONDS for request in requests):
        raise ToolError(f"a schedule is limited to {MAX_REQUESTS:,} requests and {MAX_DURATION_SECONDS} s")
    return asyncio.run(_send_requests(api, requests, connections))


async def _send_requests(
    api: SandboxClient, requests: Sequence[ScheduledRequest], connections: int
) -> list[RequestResult]:
    connector = aiohttp.TCPConnector(limit=MAX_CONNECTIONS, keepalive_timeout=80, ssl=create_tls_context(api.ca_path))
    async with aiohttp.ClientSession(f"https://{LOOPBACK}:{api.port}", connector=connector) as session:

        async def send_request(request: ScheduledRequest, start: float) -> RequestResult:
            await asyncio.sleep(start + request.offset_seconds - time.monotonic())
            content_type = "application/merge-patch+json" if request.method == "PATCH" else "application/json"
            headers = {"Authorization": f"Bearer {request.client.token}", "Content-Type": content_type}
            sent_at = time.monotonic()
            async with session.request(request.method, request.path, data=request.body, headers=headers) as response:
                await response.read()
            return RequestResult(response.status, time.monotonic() - sent_at)

        await asyncio.gather(*(send_request(ScheduledRequest(0, api, "/livez/ping"), 0) for _ in range(connections)))
        start = time.monotonic() + len(requests) / 10_000  # time to set up a task for each
        return await asyncio.gather(*(send_request(request, start) for request in requests))
