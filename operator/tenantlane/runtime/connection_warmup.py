"""Keeps idle connections open. During a flood, a TLS handshake takes longer than the write that needs it."""

import asyncio

from tenantlane.client.transport import Client
from tenantlane.runtime.clock import Clock

_IDLE_CONNECTION_COUNT = 8
"""Enough for a Lease renewal, an Event and all the writes of a new lane."""
_KEEPALIVE_INTERVAL_SECONDS = 60.0
"""The API server closes a connection that has been idle for 90 s."""


async def keep_connections_open(client: Client, clock: Clock) -> None:
    while True:
        await asyncio.gather(*(client.read("/version") for _ in range(_IDLE_CONNECTION_COUNT)), return_exceptions=True)
        await clock.sleep(_KEEPALIVE_INTERVAL_SECONDS)
