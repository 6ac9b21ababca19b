"""What one window shows, worked out once for the questions that the diagnosis asks of it."""

from collections.abc import Collection
from functools import cached_property
from statistics import fmean, median

from tenantlane.sampling.client_load import ClientLoad, compute_client_loads, count_suspect_rows, is_genuine
from tenantlane.sampling.level_load import ServerLoad
from tenantlane.sampling.probe_latency import LONG_REQUEST_SECONDS, estimate_probe_latency
from tenantlane.sampling.samples import SampleWindow

BUSY_SEATS = 10
"""Under this many seats, holding most of the running ones only means that the server is quiet."""
_BUSY_DELAY, _BUSY_CORES = 0.005, 0.5
_STARVED_DELAY, _RACING = 0.3, 1000
_SLOW_STORAGE, _SLOW_WRITE = 0.1, 0.1
_BEYOND_CPU = 10
"""A wait of this many times the probe's delay is not for the CPU."""


class WindowStatistics:
    def __init__(self, window: SampleWindow, fence_levels: Collection[str]) -> None:
        self.window, self.fence_levels = window, fence_levels
        self.load, self.delays = ServerLoad(window), estimate_probe_latency(window)
        self.excess_rows = count_suspect_rows(window.dumps)
        self.unverified_clients = compute_client_loads(window.dumps)
        """Some may be forged. They count against a loop and into groups, but none of them is ever named."""
        self.clients = [client for client in self.unverified_clients if is_genuine(client, self.excess_rows)]
        self.unfenced_clients = [client for client in self.clients if client.level not in fence_levels]
        if self.clients:
            self._take_means_from_dumps()

    def _take_means_from_dumps(self) -> None:
        """Only they tell seats from requests at every look, and they leave out our own requests."""
        for level in self.load.levels.values():
            level.executing_seats = level.queued = 0.0
        for client in self.clients:
            level = self.load.get_level(client.level)
            level.executing_seats += client.seats
            level.queued += client.queued

    @property
    def has_forged_rows(self) -> bool:
        """Whether the dumps hold more stray rows than requests that come and go between two looks explain."""
        left_out = sum(c.in_flight for c in self.unverified_clients) - sum(c.in_flight for c in self.clients)
        usual = any(len(numbers) > 2 and median(numbers) >= BUSY_SEATS / 2 for numbers in self.excess_rows.values())
        return (usual and left_out >= 1) or any(dump.malformed_line_count for dump in self.window.dumps)

    @property
    def is_cpu_busy(self) -> bool:
        """Whether the server spends CPU on its requests. If not, slow ones wait for something else."""
        return self.delays.cpu >= _BUSY_DELAY or self.load.cores >= _BUSY_CORES

    @property
    def is_cpu_starved(self) -> bool:
        return self.delays.cpu >= _STARVED_DELAY

    @property
    def high_rate_levels(self) -> dict[str, float]:
        """The levels that dispatch enough a second for a loop of requests too quick to be in any dump."""
        levels = [level for level in self.load.levels.values() if level.name not in self.fence_levels]
        return {level.name: level.dispatched for level in levels if level.dispatched >= _RACING}

    @property
    def slow_etcd_seconds(self) -> float:
        """The seconds that a request to etcd takes, if that is slow and not for want of the server's CPU."""
        seconds = max(self.delays.storage or 0.0, self.load.etcd_seconds)
        probes = self.window.probes[1:]
        if len(probes) < 2 and self.window.probes:
            return 0.0
        # A starved server slows a read from etcd several times as much as a probe, and may slow every probe alike.
        for_cpu = max(
            2 * _BEYOND_CPU * self.delays.cpu, 4 * fmean([probe.latency_seconds for probe in probes] or [0.0])
        )
        return seconds if seconds >= max(_SLOW_STORAGE, for_cpu) else 0.0

    @property
    def has_list_overload(self) -> bool:
        """Whether a crowd of LISTs keeps the server busy. Those can make etcd slow, as well as wait for it."""
        return self.delays.cpu >= _BUSY_DELAY and sum(c.seats for c in self.clients if c.verb == "list") >= BUSY_SEATS

    @cached_property
    def waiting_writers(self) -> list[ClientLoad]:
        """Those whose writes take too long to be work: they wait for a webhook or for etcd."""
        least = min(_SLOW_WRITE, max(_SLOW_WRITE / 4, _BEYOND_CPU * self.delays.cpu))
        return [client for client in self.clients if client.is_write and client.mean_execution_seconds >= least]

    @property
    def blocked_writers(self) -> list[ClientLoad]:
        """The waiting writers, if there are enough to be an incident and no want of CPU explains them."""
        least = max(LONG_REQUEST_SECONDS / 4, _BEYOND_CPU * self.delays.cpu)
        writers = [client for client in self.waiting_writers if client.mean_execution_seconds >= least]
        storage_known = self.delays.storage is not None or self.load.has_metric_rates
        lasting = len(self.window.dumps) > 2 and sum(client.in_flight for client in writers) >= 3
        return writers if storage_known and lasting else []
