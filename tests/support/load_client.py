"""A client for generated load. Like client-go it honours Retry-After, and it records the outcome of each request."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

CLIENT_GO_MAX_RETRIES = 10
WARM_UP_PATH = "/livez/ping"
"""Exempt from APF, so that opening a connection adds no demand to the client's level."""


class Request(NamedTuple):
    path: str
    method: str = "GET"
    body: dict | None = None
    content_type: str = ""
    """The default is a merge patch for PATCH, and JSON otherwise."""
    accept: str = "application/json"
    keep_body: bool = False
    """Otherwise the response is requested with gzip, as client-go does, and discarded without being decompressed."""
    read_until: bytes | None = None
    """For a watch over HTTP/2: reset the stream after these bytes. With b"", return at the headers and keep it open."""
    expected_status: int | None = None
    """The default is any 2xx."""
    max_retries: int = CLIENT_GO_MAX_RETRIES
    user: str = ""
    """The user to impersonate."""

    def build_headers(self, token):
        default_type = "application/merge-patch+json" if self.method == "PATCH" else "application/json"
        return {
            "authorization": f"Bearer {token}",
            "accept": self.accept,
            "accept-encoding": "identity" if self.keep_body else "gzip",
            "content-type": self.content_type or default_type,
        } | ({"impersonate-user": self.user} if self.user else {})

    def encode_body(self):
        return b"" if self.body is None else orjson.dumps(self.body)


class Response(NamedTuple):
    status: int
    """0 if the stream or the connection failed."""
    retry_after_seconds: float = 0.0
    body: bytes = b""

    def parse_body(self):
        return orjson.loads(self.body)


class Interval(NamedTuple):
    """In seconds from the start of the load."""

    start: float
    end: float

    @property
    def seconds(self):
        return self.end - self.start


@dataclass
class LoadReport:
    """Each interval of a request includes its retries."""

    started_at: float
    """On the monotonic clock, which all processes share."""
    completed: list[Interval] = field(default_factory=list)
    failed: list[Interval] = field(default_factory=list)
    cancelled: list[Interval] = field(default_factory=list)
    """The requests that were in flight at the generator's timeout."""
    tasks: list[Interval] = field(default_factory=list)
    """Operations of several requests, for the loads that record them."""
    failure_statuses: set[int] = field(default_factory=set)
    rejection_count: int = 0
    """Every 429, retried or not."""
    finish_seconds: float = 0.0
    has_timed_out: bool = False
    cpu_seconds: float = 0.0

    @property
    def requests(self):
        return [*self.completed, *self.failed, *self.cancelled]

    def get_elapsed_seconds(self):
        return time.monotonic() - self.started_at

    async def sleep_until(self, offset_seconds):
        await asyncio.sleep(offset_seconds - self.get_elapsed_seconds())


class LoadClient:
    """Stands for one client process. All the clients of a generator share one `report`."""

    def __init__(self, transport, report):
        self.transport, self.report = transport, report

    async def send(self, request, scheduled_seconds=None):
        """With `scheduled_seconds`, wait until then and count latency from then, which avoids coordinated omission."""
        report = self.report
        if scheduled_seconds is not None:
            await report.sleep_until(scheduled_seconds)
        start = report.get_elapsed_seconds() if scheduled_seconds is None else scheduled_seconds
        outcomes = report.cancelled
        try:
            response = await self._send_with_retries(request)
            expected_statuses = [request.expected_status] if request.expected_status else range(200, 300)
            outcomes = report.completed if response.status in expected_statuses else report.failed
            if outcomes is report.failed:
                report.failure_statuses.add(response.status)
            return response
        finally:
            outcomes.append(Interval(start, report.get_elapsed_seconds()))

    async def _send_with_retries(self, request):
        for retry_count in range(request.max_retries + 1):
            response = await self.transport.send(request)
            self.report.rejection_count += response.status == 429
            if response.status != 429 or not response.retry_after_seconds or retry_count == request.max_retries:
                break
            await asyncio.sleep(response.retry_after_seconds)
        return response
