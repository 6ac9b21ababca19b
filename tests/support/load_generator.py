"""Runs load generators from a common start time, each in a forked process, so that none delays another's timing."""

import asyncio
import gc
import multiprocessing
import os
import selectors
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from tenantlane.sandbox.closed_loop_load import MAX_CONNECTIONS, MAX_DURATION_SECONDS
from tests.support.load_client import WARM_UP_PATH, LoadClient, LoadReport, Request

_START_DELAY_SECONDS = 0.02
"""For every process to receive the start time."""


class LoadGenerator(NamedTuple):
    transports: Sequence
    """One for each client. They are connected before the start."""
    generate_load: Callable[[list[LoadClient]], Awaitable]
    timeout_seconds: float
    """From the start. The requests in flight then are cancelled."""
    poll_interval_seconds: float = 0.0
    """For floods. The server writes 4 KB at a time, and waking for each write would take half of a CPU."""


class _BatchingSelector(selectors.DefaultSelector):
    def __init__(self):
        super().__init__()
        self.interval_seconds = 0.0

    def select(self, timeout=None):
        if self.interval_seconds and timeout != 0:
            time.sleep(self.interval_seconds)
            timeout = timeout and max(0.0, timeout - self.interval_seconds)
        return super().select(timeout)


def run_generators(generators: Sequence[LoadGenerator]) -> list[LoadReport]:
    if any(len(g.transports) > MAX_CONNECTIONS or g.timeout_seconds > MAX_DURATION_SECONDS for g in generators):
        raise ValueError(f"a generator is limited to {MAX_CONNECTIONS} transports and {MAX_DURATION_SECONDS} s")
    context, processes, pipes = multiprocessing.get_context("fork"), [], []
    try:
        for generator in generators:
            pipe, child_pipe = context.Pipe()
            process = context.Process(target=_run_process, args=(generator, child_pipe))
            process.start()
            child_pipe.close()  # so that recv raises EOFError if the child fails
            processes.append(process)
            pipes.append(pipe)
        for pipe in pipes:
            pipe.recv()
        started_at = time.monotonic() + _START_DELAY_SECONDS
        for pipe in pipes:
            pipe.send(started_at)
        return [pipe.recv() for pipe in pipes]
    finally:
        for process in processes:
            process.kill()
            process.join()


def _run_process(generator, pipe):
    gc.disable()  # a collection would count as the server's latency
    selector = _BatchingSelector()
    asyncio.SelectorEventLoop(selector).run_until_complete(_run_generator(generator, pipe, selector))


async def _run_generator(generator, pipe, selector):
    for transport in generator.transports:
        await transport.send(Request(WARM_UP_PATH))
    pipe.send(None)
    if not pipe.poll(MAX_DURATION_SECONDS):
        raise TimeoutError(f"the parent process sent no start time in {MAX_DURATION_SECONDS} s")
    report, cpu_before = LoadReport(pipe.recv()), time.process_time()
    await report.sleep_until(0)
    selector.interval_seconds = generator.poll_interval_seconds
    try:
        async with asyncio.timeout(generator.timeout_seconds):
            await generator.generate_load([LoadClient(transport, report) for transport in generator.transports])
    except TimeoutError:
        report.has_timed_out = True
    report.finish_seconds, report.cpu_seconds = report.get_elapsed_seconds(), time.process_time() - cpu_before
    # The report may exceed the pipe's buffer, and the server must see the connections close before it is read.
    os.closerange(3, pipe.fileno())
    os.closerange(pipe.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    pipe.send(report)
    os._exit(0)
