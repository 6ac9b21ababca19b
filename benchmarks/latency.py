"""Measures the latency of GETs on a fixed schedule."""

import math
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tenantlane.sandbox.api import SandboxClient

_PROBE_INTERVAL_SECONDS, _PROBE_CONNECTIONS = 0.1, 50


class LatencySamples(NamedTuple):
    seconds: list[float]
    failure_count: int

    def get_percentile(self, percent: float) -> float:
        """By nearest rank, so with under 100 samples the 99th is the maximum."""
        return sorted(self.seconds)[math.ceil(len(self.seconds) * percent / 100) - 1]


def measure_latency(probes: Mapping[str, tuple[SandboxClient, str]], seconds: float) -> dict[str, LatencySamples]:
    """Time a GET of each path as its client, all at once, ten times a second.

    Requests start on a fixed schedule, and latency counts from the scheduled time. This avoids coordinated omission:
    a client that waited for each response would take most of its samples while the server is fast.
    """
    request_count, start_times = round(seconds / _PROBE_INTERVAL_SECONDS), [0.0]
    barrier = threading.Barrier(len(probes) * _PROBE_CONNECTIONS, lambda: start_times.append(time.monotonic()))

    def collect_samples(client: SandboxClient, path: str, first_index: int) -> list[tuple[float, bool]]:
        connection, samples = client.with_token(client.token), []
        try:
            connection.request("GET", "/livez")  # the TLS handshake is not part of the measurement
        finally:
            barrier.wait()
        for index in range(first_index, request_count, _PROBE_CONNECTIONS):
            start_at = start_times[-1] + index * _PROBE_INTERVAL_SECONDS
            time.sleep(max(0.0, start_at - time.monotonic()))
            failed = connection.request("GET", path).status != 200
            samples.append((time.monotonic() - start_at, failed))
        connection.close()
        return samples

    with ThreadPoolExecutor(barrier.parties) as pool:
        futures = {
            name: [pool.submit(collect_samples, *probe, n) for n in range(_PROBE_CONNECTIONS)]
            for name, probe in probes.items()
        }
    results = {name: [sample for f in group for sample in f.result()] for name, group in futures.items()}
    return {
        name: LatencySamples([t for t, _ in rows], sum(failed for _, failed in rows)) for name, rows in results.items()
    }
