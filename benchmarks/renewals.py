"""Lease renewals as client-go's leader election sends them."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.client import HTTPException

from benchmarks.latency import LatencySamples

LEASES = "/apis/coordination.k8s.io/v1/namespaces/data/leases"
ELECTOR_COUNT, RETRY_PERIOD_SECONDS = 10, 2.0
"""Each elector renews its Lease once per period, by an update with `?timeout=5s`, which may queue for 1.25 s."""


@contextmanager
def start_electors(client, prefix):
    """Create the Leases and open the connections. Yield a function that renews them for `duration` seconds."""
    clients = [client.with_token(client.token) for _ in range(ELECTOR_COUNT)]
    leases = [
        api.request("POST", LEASES, {"metadata": {"generateName": f"{prefix}-"}, "spec": {}}).json() for api in clients
    ]

    def run_elector(index, start_time, duration):
        path, samples = f"{LEASES}/{leases[index]['metadata']['name']}?timeout=5s", []
        for iteration in range(int(duration / RETRY_PERIOD_SECONDS)):
            send_time = start_time + (iteration + index / ELECTOR_COUNT) * RETRY_PERIOD_SECONDS
            if time.monotonic() > start_time + duration:
                break
            time.sleep(max(0.0, send_time - time.monotonic()))
            started, status = time.monotonic(), 0
            with suppress(OSError, HTTPException):  # the server may close the connection on a timeout
                response = clients[index].request(
                    "PUT", path, leases[index] | {"spec": {"holderIdentity": str(send_time)}}
                )
                status = response.status
            samples.append((time.monotonic() - started, status))
            if status != 429:
                leases[index] = response.json() if status == 200 else clients[index].get(path.partition("?")[0])
        return samples

    def renew_leases(duration):
        with ThreadPoolExecutor(ELECTOR_COUNT) as pool:
            start_time = time.monotonic()
            futures = [pool.submit(run_elector, index, start_time, duration) for index in range(ELECTOR_COUNT)]
        samples = [sample for future in futures for sample in future.result()]
        return LatencySamples([elapsed for elapsed, _ in samples], sum(status != 200 for _, status in samples))

    yield renew_leases
    for api in clients:
        api.close()
