"""Records one client's latency in the background."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from statistics import median

from tenantlane.sandbox.api import SandboxClient

_HEALTHY_SECONDS = 0.25
_INTERVAL_SECONDS, _CONNECTION_COUNT = 0.2, 40
_RECOVERY_WINDOW_SECONDS = 4


class LatencyRecorder:
    def __init__(self) -> None:
        self.samples: list[tuple[float, float]] = []
        """For each request, its scheduled time on the monotonic clock and its latency from that time."""

    def get_latencies(self, start: float, end: float) -> list[float]:
        return [latency for start_at, latency in list(self.samples) if start <= start_at < end]

    def find_recovery_time(self, after: float) -> float | None:
        """The earliest time from which each one-second bucket's median stays under `_HEALTHY_SECONDS`."""
        for start_at in sorted(at for at, latency in list(self.samples) if at >= after and latency < _HEALTHY_SECONDS):
            buckets = [self.get_latencies(start_at + n, start_at + n + 1) for n in range(_RECOVERY_WINDOW_SECONDS)]
            if all(len(b) >= 1 / _INTERVAL_SECONDS - 1 and median(b) < _HEALTHY_SECONDS for b in buckets):
                return start_at
        return None


@contextmanager
def record_latency(client: SandboxClient, path: str) -> Iterator[LatencyRecorder]:
    """GET `path` on a fixed schedule, over pre-opened connections. A failed request yields no sample."""
    bystander, stopped = LatencyRecorder(), threading.Event()
    connections = [client.with_token(client.token) for _ in range(_CONNECTION_COUNT)]
    for connection in connections:
        connection.request("GET", "/livez")
    started_at = time.monotonic()

    def run_connection(index: int) -> None:
        for start_at in count(started_at + index * _INTERVAL_SECONDS, _CONNECTION_COUNT * _INTERVAL_SECONDS):
            if stopped.wait(max(0.0, start_at - time.monotonic())):
                break
            if connections[index].request("GET", path).status == 200:
                bystander.samples.append((start_at, time.monotonic() - start_at))
        connections[index].close()

    with ThreadPoolExecutor(_CONNECTION_COUNT) as pool:
        results = pool.map(run_connection, range(_CONNECTION_COUNT))
        try:
            yield bystander
        finally:
            stopped.set()
        list(results)
