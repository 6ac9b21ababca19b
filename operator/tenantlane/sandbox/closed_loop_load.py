"""The load generator process: each connection repeats one request, for a bounded duration."""

import asyncio
import random
import sys
import time
from contextlib import suppress
from pathlib import Path

import aiohttp
import orjson

from tenantlane.apf.identity import NODE_USER_PREFIX
from tenantlane.apf.meta import Json
from tenantlane.sandbox.api import create_tls_context
from tenantlane.sandbox.load_test import CONFIG_MAP_COUNT, STARTED_MESSAGE, LoadSpec
from tenantlane.sandbox.process import LOOPBACK

MAX_CONNECTIONS, MAX_DURATION_SECONDS = 2000, 600
_ERROR_BACKOFF_SECONDS = 0.05


def _expand_template(template: str, index: int, iteration: int) -> str:
    values = {"n": index, "turn": iteration, "any": random.randrange(CONFIG_MAP_COUNT), "second": int(time.monotonic())}
    for name, value in values.items():
        template = template.replace(f"{{{name}}}", str(value))
    return template


def _build_headers(load: LoadSpec, user: str) -> dict[str, str]:
    headers = {"Content-Type": "application/merge-patch+json" if load.method == "PATCH" else "application/json"}
    if user:
        headers["Impersonate-User"] = user
    if user.startswith(NODE_USER_PREFIX):
        headers["Impersonate-Group"] = "system:nodes"
    return headers


async def _run_connection(session: aiohttp.ClientSession, load: LoadSpec, index: int) -> None:
    await asyncio.sleep(load.ramp_up_seconds * index / load.connections)
    for iteration in range(load.request_count or sys.maxsize):
        path, body, user = (
            _expand_template(text or "", index, iteration) for text in (load.path, load.body, load.user)
        )
        failed, headers = True, _build_headers(load, user)
        with suppress(aiohttp.ClientError):
            async with session.request(load.method, path, data=body or None, headers=headers) as response:
                async for _ in response.content.iter_any():
                    pass
                failed = response.status >= 400
        await asyncio.sleep(
            max(load.think_time_seconds * random.uniform(0.5, 1.5), _ERROR_BACKOFF_SECONDS if failed else 0)
        )
    if load.watch_afterwards:
        watch_params = {"watch": "1", "sendInitialEvents": "false", "resourceVersionMatch": "NotOlderThan"}
        with suppress(aiohttp.ClientError):
            async with session.get(path, params=watch_params, headers=headers) as response:
                await response.read()


async def _run_loads(config: Json) -> None:
    loads = [LoadSpec(**load) for load in config["loads"]]
    connections = [(load, index) for load in loads for index in range(load.connections)][:MAX_CONNECTIONS]
    async with aiohttp.ClientSession(
        f"https://{LOOPBACK}:{config['port']}",
        connector=aiohttp.TCPConnector(limit=0, ssl=create_tls_context(Path(config["authority"]))),
        # client-go requests gzip too. Responses are never decompressed, which leaves the CPU to the server.
        headers={"Authorization": f"Bearer {config['token']}", "Accept-Encoding": "gzip"},
        auto_decompress=False,
        timeout=aiohttp.ClientTimeout(),
    ) as session:
        print(STARTED_MESSAGE, flush=True)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(config["seconds"], MAX_DURATION_SECONDS)):
                await asyncio.gather(*(_run_connection(session, load, index) for load, index in connections))


if __name__ == "__main__":
    asyncio.run(_run_loads(orjson.loads(Path(sys.argv[1]).read_bytes())))
