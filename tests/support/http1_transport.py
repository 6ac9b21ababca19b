"""HTTP/1.1 to the sandbox, as a script or a Python client uses it: a connection for each concurrent request."""

import asyncio
import socket

import aiohttp

from tenantlane.sandbox.process import LOOPBACK
from tests.support.load_client import Response

_SLOW_RECEIVE_BUFFER_BYTES = 32 * 1024
_SLOW_SEGMENT_BYTES = 1400
"""With loopback's own segments of 64 KB, the server's send buffer grows to hold a whole response."""


class Http1Transport:
    """With `bytes_per_second`, each response is read at that rate through a small receive buffer."""

    def __init__(self, port, tls, token, bytes_per_second=None):
        self._port, self._tls, self._token, self._bytes_per_second = port, tls, token, bytes_per_second
        self._session = None

    async def send(self, request):
        self._session = self._session or self._create_session()
        options = {"data": request.encode_body() or None, "headers": request.build_headers(self._token)}
        chunks = []
        try:
            async with self._session.request(request.method, request.path, **options) as response:
                async for chunk in response.content.iter_any():
                    if request.keep_body:
                        chunks.append(chunk)
                    if self._bytes_per_second:
                        await asyncio.sleep(len(chunk) / self._bytes_per_second)
        except aiohttp.ClientError:
            return Response(0)
        return Response(response.status, float(response.headers.get("Retry-After", 0)), b"".join(chunks))

    def _create_session(self):
        socket_factory = _create_slow_socket if self._bytes_per_second else None
        return aiohttp.ClientSession(
            f"https://{LOOPBACK}:{self._port}",
            connector=aiohttp.TCPConnector(limit=0, ssl=self._tls, keepalive_timeout=80, socket_factory=socket_factory),
            auto_decompress=False,
            timeout=aiohttp.ClientTimeout(),
        )


def _create_slow_socket(address_info):
    slow_socket = socket.socket(*address_info[:3])
    slow_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SLOW_RECEIVE_BUFFER_BYTES)
    slow_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SLOW_SEGMENT_BYTES)
    return slow_socket
