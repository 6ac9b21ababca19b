"""Reads the server's version, seats and CPU count at startup, and after each disconnect, which may be an upgrade."""

import logging
from dataclasses import replace

from tenantlane.client.transport import Client, get_backoff_seconds
from tenantlane.cluster.server_metrics import read_server_seats
from tenantlane.cluster.snapshot_loader import read_version
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.errors import ToolError
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.watches import WatchManager

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 10.0


async def poll_server_info(client: Client, cache: ClusterCache, watches: WatchManager, clock: Clock) -> None:
    failure_count = 0
    while True:
        disconnect_count = watches.disconnect_count
        try:
            version = await read_version(client)
        except ToolError as error:
            if not failure_count:
                log.warning("Cannot read the server's version: %s", error)
            failure_count += 1
            await clock.sleep(get_backoff_seconds(failure_count, 4.0, error))
            continue
        failure_count = 0
        cache.set_server(replace(cache.get_snapshot().server, minor=version.minor, eks=version.eks))
        cache.set_server(await read_server_seats(client, cache.get_snapshot().server))
        cache.has_tried_server_metrics = True
        while watches.disconnect_count == disconnect_count or watches.errors:
            await clock.sleep(_POLL_INTERVAL_SECONDS)
