"""A loopback proxy in front of the sandbox's API server, which injects network faults."""

import asyncio
import ssl
import threading
from collections import Counter
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp import web

from tenantlane.sandbox.api import create_tls_context
from tenantlane.sandbox.process import LOOPBACK, find_free_port


def create_server_tls_context(plane):
    """A server context with the API server's certificate, which is valid for any loopback port."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.api.ca_path, plane.api.ca_path.with_suffix(".key"))
    return tls


@contextmanager
def serve_https(plane, handler):
    """Serve HTTPS from a thread, and yield the port and the event loop."""
    port, loop = find_free_port(), asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)

    async def start_server():
        runner = web.ServerRunner(web.Server(handler, handler_cancellation=True, access_log=None), shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, LOOPBACK, port, ssl_context=create_server_tls_context(plane)).start()
        return runner

    async def stop_server():
        await runner.cleanup()
        while pending := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in pending:
                task.cancel()
            await asyncio.wait(pending, timeout=1)

    thread.start()
    runner = asyncio.run_coroutine_threadsafe(start_server(), loop).result()
    try:
        yield port, loop
    finally:
        asyncio.run_coroutine_threadsafe(stop_server(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


class Proxy:
    def __init__(self, upstream):
        self.port = self.loop = None
        self.error_status = None
        """An HTTP status to return for every request, instead of forwarding it."""
        self.partitioned = False
        self.watch_delay_seconds = 0
        """Seconds that a watch waits to start, as it would in a queue."""
        self.expire_watches = False
        """Request an expired resourceVersion, so that the server returns 410."""
        self.fail_watches = False
        """End each watch with an error event, as a server does whose storage has failed."""
        self.after_write = None
        """Called after the server commits a write to a lane or its children, before the response is forwarded."""
        self.requests = []
        self.upstreams = [upstream.port]
        """The API servers' ports. Each path is balanced round-robin over them."""
        self._tls, self._request_counts = create_tls_context(upstream.ca_path), Counter()
        self._watches, self._stalled = set(), set()

    def disconnect_watches(self):
        for task in list(self._watches):
            self.loop.call_soon_threadsafe(task.cancel)

    def stall_watches(self):
        """Make the current watches half-open: they stay connected, and forward no more bytes."""
        self._stalled |= self._watches

    async def handle_request(self, request):
        self.requests.append((request.method, request.path, dict(request.query)))
        await self._block_if(self.partitioned)
        if self.error_status:
            status = {"kind": "Status", "code": self.error_status, "message": "injected error"}
            return web.json_response(status, status=self.error_status)
        task, url = asyncio.current_task(), request.rel_url
        if "watch" in url.query:
            await asyncio.sleep(self.watch_delay_seconds)
            self._watches.add(task)
            url = url.update_query(resourceVersion="1") if self.expire_watches else url
        try:
            with suppress(aiohttp.ClientError, OSError):
                return await self._forward(request, url, task)
            return web.Response(status=502)
        finally:
            self._watches.discard(task)

    async def _forward(self, request, url, task):
        self._request_counts[url.path] += 1
        port = self.upstreams[self._request_counts[url.path] % len(self.upstreams)]
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type") if name in request.headers}
        async with (
            aiohttp.ClientSession() as session,
            session.request(
                request.method,
                f"https://{LOOPBACK}:{port}{url}",
                data=await request.read() or None,
                headers=headers,
                ssl=self._tls,
            ) as upstream,
        ):
            if (
                self.after_write
                and request.method != "GET"
                and ("flowcontrol" in url.path or "tenantlanes" in url.path)
            ):
                self.after_write()
            response_headers = {
                name: upstream.headers[name] for name in ("Content-Type", "Retry-After") if name in upstream.headers
            }
            response = web.StreamResponse(status=upstream.status, headers=response_headers)
            await response.prepare(request)
            if self.fail_watches and "watch" in url.query:
                await response.write(b'{"type":"ERROR","object":{"kind":"Status","code":500}}\n')
                return response
            async for chunk in upstream.content.iter_any():
                await self._block_if(self.partitioned or task in self._stalled)
                await response.write(chunk)
            await self._block_if(self.partitioned or task in self._stalled)
            return response

    async def _block_if(self, condition):
        if condition:
            await asyncio.Future()


@contextmanager
def start_proxy(cluster):
    proxy = Proxy(cluster.api)
    with serve_https(cluster.plane, proxy.handle_request) as (proxy.port, proxy.loop):
        yield proxy
