"""The cost of sampling to the API server: the time that `top` holds the APF lock, and the CPU when idle."""

import asyncio
import socket
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.common import TENANTLANE, Row, format_seconds
from tenantlane.apf.objects import Queuing
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.cluster.sampler import Sampler
from tenantlane.sampling.samples import REQUEST_DUMP_PATH
from tenantlane.sandbox import load_test
from tenantlane.sandbox.api import SandboxClient
from tenantlane.sandbox.control_plane import ControlPlane
from tenantlane.sandbox.process import LOOPBACK, wait_for
from tests.support.manifests import make_level, make_schema
from tests.support.scenario_runner import count_in_flight

QUEUED_REQUESTS, BYTES_PER_SECOND, RECEIVE_BUFFER_BYTES = 1500, 2_000_000 / 8, 32 * 1024
SEGMENT_BYTES = 1400
TOP_SECONDS, BASELINE_SECONDS, IDLE_SECONDS = 80, 6, 20
STALL_SECONDS = 0.03
"""A slower request on the idle server counts as blocked on the lock for its whole duration."""


@contextmanager
def start_slow_proxy(upstream):
    """Yield the port of a TCP proxy that limits the server's responses to 2 Mbit/s in total."""
    link_lock = threading.Lock()

    def forward_data(source, sink, throttled):
        with suppress(OSError), sink:
            while data := source.recv(4096):
                if throttled:
                    with link_lock:
                        time.sleep(len(data) / BYTES_PER_SECOND)
                sink.sendall(data)

    def accept_connections():
        with suppress(OSError):
            while True:
                client_socket, server_socket = listener.accept()[0], socket.socket()
                server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
                # With loopback's own segments of 64 KB, the server's send buffer grows to hold a whole dump.
                server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, SEGMENT_BYTES)
                server_socket.connect((LOOPBACK, upstream))
                for arguments in ((client_socket, server_socket, False), (server_socket, client_socket, True)):
                    threading.Thread(target=forward_data, args=arguments, daemon=True).start()

    with socket.create_server((LOOPBACK, 0)) as listener:
        threading.Thread(target=accept_connections, daemon=True).start()
        yield listener.getsockname()[1]


def measure_stall_ratio(api, duration):
    started, stalls = time.monotonic(), [0.0]
    while (before := time.monotonic()) < started + duration:
        api.request("GET", "/version")
        if (elapsed := time.monotonic() - before) > STALL_SECONDS:
            stalls.append(elapsed)
        time.sleep(0.01)
    return sum(stalls) / (time.monotonic() - started), max(stalls)


def measure_baseline_stall_ratio(plane, port):
    """Measure the baseline: a client that requests the dump again 0.1 s after each response."""
    stopped, reader = threading.Event(), SandboxClient(port, plane.api.ca_path, plane.api.token)

    def read_dumps():
        while not stopped.wait(0.1):
            reader.request("GET", f"{REQUEST_DUMP_PATH}?includeRequestDetails=1")

    thread = threading.Thread(target=read_dumps)
    thread.start()
    ratio, _ = measure_stall_ratio(plane.api, BASELINE_SECONDS)
    stopped.set()
    thread.join()
    return ratio


def measure_cpu_cores(plane, action):
    def get_cpu_seconds():
        threads = Path(f"/proc/{plane.apiserver.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    before = get_cpu_seconds()
    action()
    return (get_cpu_seconds() - before) / IDLE_SECONDS


async def sample_idle_server(plane):
    async with Sampler(ConnectionOptions(str(plane.kubeconfig))) as sampler:
        with suppress(TimeoutError):
            async with asyncio.timeout(IDLE_SECONDS):
                async for _ in sampler.stream_windows():
                    pass


def measure_idle_cpu():
    with ControlPlane() as plane:
        time.sleep(5)  # the server's own start is not part of the measurement
        idle = measure_cpu_cores(plane, lambda: time.sleep(IDLE_SECONDS))
        added = measure_cpu_cores(plane, lambda: asyncio.run(sample_idle_server(plane))) - idle
        yield Row("server CPU, sampled while idle", f"{added:.2%} of a core", f"idle {idle:.2%}", "1%", added < 0.01)


def measure_slow_link():
    with ControlPlane() as plane, start_slow_proxy(plane.api.port) as port:
        plane.api.apply(make_level("stopped", 0, queuing=Queuing(64, 8, 400)))  # with no shares, nothing is dispatched
        plane.api.apply(make_schema("stopped", "stopped"))
        load = load_test.LoadSpec(f"{load_test.OBJECT_PATH}?timeout=600s", QUEUED_REQUESTS, ramp_up_seconds=5)
        with load_test.run_flood(plane, plane.api.create_service_account("batch", "runner"), load):
            wait_for(lambda: count_in_flight(plane.api) >= QUEUED_REQUESTS, "the queue to fill", 60, interval=0.5)
            baseline = measure_baseline_stall_ratio(plane, port)
            top = plane.start_process("top", [*TENANTLANE, "top", f"--server={LOOPBACK}:{port}"])
            ratio, longest = measure_stall_ratio(plane.api, TOP_SECONDS)
            if "batch:runner" not in top.log.read_text():
                raise RuntimeError(f"top did not show the client: {top.log.read_text()[-500:]}")
        measured = f"{ratio:.1%} of the time, at most {format_seconds(longest)}"
        met = ratio < 0.05 if baseline >= 0.05 else None  # inconclusive if the baseline causes no stall
        yield Row(
            "requests stalled by top on a slow link", measured, f"{baseline:.0%} without rate limiting", "5%", met
        )


def run_benchmark():
    yield from measure_idle_cpu()
    yield from measure_slow_link()
