"""Runs the operator's SamplerPool while the policy enables it, rediscovers the API servers, and reports blind spots."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import aclosing

from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import ApiError, Client
from tenantlane.cluster.sampler_pool import SamplerPool
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.errors import ToolError
from tenantlane.runtime.clock import Clock
from tenantlane.sampling.samples import LEVEL_DUMP_PATH, METRICS_PATH, REQUEST_DUMP_PATH, SampleWindow

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS, _DISCOVERY_INTERVAL_SECONDS = 1.0, 20.0
_MAX_SERVERS = 16
_IMPACT_BY_URL = {
    REQUEST_DUMP_PATH: "no client can be named or fenced",
    LEVEL_DUMP_PATH: "no queue is seen, and no client is fenced",
}


class ServerMonitor:
    def __init__(
        self, client: Client, options: ConnectionOptions, addresses: Sequence[str], cache: ClusterCache, clock: Clock
    ) -> None:
        self.pool = SamplerPool(options, addresses, _log_sampler_error, now=clock.now)
        self.blind_spots: list[str] = []
        self._client, self._cache, self._clock = client, cache, clock
        self._discovery_error = ""

    @property
    def windows(self) -> list[SampleWindow]:
        return self.pool.windows

    def _is_enabled(self) -> bool:
        return self._cache.evaluation is not None and (self.pool.should_sample or self.pool.should_probe)

    async def run(self) -> None:
        async with aclosing(self.pool), asyncio.TaskGroup() as tasks:
            if not self.pool.servers:
                tasks.create_task(self._poll_endpoints())
            while True:
                self.pool.should_sample = self._cache.get_snapshot().policy.incidents.mode != "Disabled"
                self.pool.enabled = self._is_enabled()
                self.pool.sync_samplers()
                self._update_blind_spots()
                await self._clock.sleep(
                    _POLL_INTERVAL_SECONDS if self._cache.evaluation else _POLL_INTERVAL_SECONDS / 10
                )

    async def _poll_endpoints(self) -> None:
        while True:
            if self._is_enabled():
                try:
                    await self.pool.discover_servers(self._client, _MAX_SERVERS)
                    self._discovery_error = ""
                except ApiError as error:
                    self._discovery_error = str(error) if error.status in (403, 404) else self._discovery_error
            await self._clock.sleep(_DISCOVERY_INTERVAL_SECONDS if self._is_enabled() else _POLL_INTERVAL_SECONDS)

    def _update_blind_spots(self) -> None:
        """The messages contain no varying values, since each change is a write of the policy's status."""
        spots = []
        if self._discovery_error and self.pool.enabled:
            spots.append(f"The API servers cannot be listed, so only one is sampled at a time: {self._discovery_error}")
        for server, sampler in self.pool.samplers.items():
            window = sampler.window
            if server != self.pool.fallback and self.pool.has_timed_out(server):
                spots.append(f"{window.address} does not answer, so a flood on that server alone may be missed.")
            for url, impact in _IMPACT_BY_URL.items():
                if url in window.forbidden_urls:
                    spots.append(f"{window.address} answers 403 Forbidden for {url}, so {impact} there.")
        if LEVEL_DUMP_PATH in (denied_urls := self.pool.denied_urls):
            impact = (
                "and /metrics too, so limits stay at rest"
                if METRICS_PATH in denied_urls
                else "so limits follow /metrics, ten times more slowly"
            )
            spots.append(f"{LEVEL_DUMP_PATH} is forbidden or missing, {impact}.")
        for spot in set(spots) - set(self.blind_spots):
            log.warning("Blind spot: %s", spot)
        self.blind_spots = sorted(spots)


def _log_sampler_error(error: Exception) -> None:
    log.warning("Cannot sample an API server: %s", error, exc_info=not isinstance(error, ToolError))
