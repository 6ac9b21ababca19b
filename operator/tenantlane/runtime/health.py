"""/metrics, /healthz and /readyz. They run on the operator's event loop, so they block if it does."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry, generate_latest

from tenantlane.errors import ToolError

HealthCheck = Callable[[], list[str]]
"""Returns error messages; none means healthy."""


@asynccontextmanager
async def serve_endpoints(
    host: str, port: int, registry: CollectorRegistry, liveness: HealthCheck, readiness: HealthCheck
) -> AsyncIterator[None]:
    async def handle_request(request: web.Request) -> web.Response:
        if request.path == "/metrics":
            headers = {"Content-Type": "text/plain; version=0.0.4; charset=utf-8"}
            return web.Response(body=generate_latest(registry), headers=headers)
        errors = liveness() if request.path == "/healthz" else readiness()
        return web.Response(status=503 if errors else 200, text="\n".join(errors or ["ok"]) + "\n")

    app = web.Application()
    app.add_routes([web.get(path, handle_request) for path in ("/metrics", "/healthz", "/readyz")])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise ToolError(f"cannot listen on {host}:{port}: {error.strerror}; change --listen") from error
        yield
    finally:
        await runner.cleanup()
