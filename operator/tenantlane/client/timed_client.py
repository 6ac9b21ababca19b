"""A client that measures the time to first byte, and estimates how long a dump held APF's lock."""

import time
from itertools import pairwise
from typing import Any

import aiohttp

from tenantlane.client.transport import Client, iter_body

_FORMATTED_BYTES_PER_SECOND = 30e6
_IGNORED_GAP_COUNT = 3


class TimedClient(Client):
    """Sends one GET at a time. The attributes describe the latest response."""

    first_byte_time = first_byte_seconds = 0.0
    lock_seconds = 0.0
    """The server holds the lock while it formats and sends a dump. A slow link delays every chunk, and a CPU-starved
    server delays only a few, so the longest gaps between chunks are ignored."""

    async def _send_request(self, *request: Any) -> aiohttp.ClientResponse:
        sent_at = time.monotonic()
        response = await super()._send_request(*request)
        self.first_byte_time = time.monotonic()
        self.first_byte_seconds = self.first_byte_time - sent_at
        return response

    async def _read_response(self, response: aiohttp.ClientResponse) -> bytes:
        chunks = [(chunk, time.monotonic()) async for chunk in iter_body(response)]
        body = b"".join(chunk for chunk, _ in chunks)
        gaps = sorted(
            end - start for start, end in pairwise([self.first_byte_time, *(arrival for _, arrival in chunks)])
        )
        self.lock_seconds = len(body) / _FORMATTED_BYTES_PER_SECOND + sum(gaps[:-_IGNORED_GAP_COUNT])
        return body
