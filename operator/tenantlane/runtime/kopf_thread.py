"""Runs kopf on its own thread and event loop, as its documentation recommends for embedding.

There it handles no signals and cancels none of our tasks on exit, and a burst of events cannot delay a Lease renewal.
"""

import asyncio
import logging
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import kopf

from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import FIELD_MANAGER, Client
from tenantlane.runtime.kopf_handlers import build_handler_registry
from tenantlane.runtime.scheme import Scheme
from tenantlane.runtime.watch_events import RestartEvent, WatchEventQueue
from tenantlane.runtime.watch_middleware import WatchMiddleware

log = logging.getLogger(__name__)


@contextmanager
def run_kopf(options: ConnectionOptions, scheme: Scheme) -> Iterator[WatchEventQueue]:
    """On exit, signal kopf to stop without waiting for it."""
    queue, stop = WatchEventQueue(scheme), Future[None]()

    def run_thread() -> None:
        try:
            asyncio.run(_run_kopf_tasks(options, queue, stop))
        except Exception as error:
            _report_failure(queue, error)

    threading.Thread(target=run_thread, name="kopf", daemon=True).start()
    try:
        yield queue
    finally:
        stop.cancel()


async def _run_kopf_tasks(options: ConnectionOptions, queue: WatchEventQueue, stop: Future[None]) -> None:
    async with Client(options) as client, client.create_session(WatchMiddleware(client, queue)) as session:
        memo = kopf.Memo(queue=queue, session=session, server=client.credentials.server)
        # With the default identity, kopf blocks on DNS, and fails for a user that is not in /etc/passwd.
        identity: Any = FIELD_MANAGER
        registry = build_handler_registry(queue.scheme.resources)
        tasks = await kopf.spawn_tasks(
            registry=registry, memo=memo, identity=identity, clusterwide=True, standalone=True
        )
        try:
            finished, _ = await asyncio.wait([*tasks, asyncio.wrap_future(stop)], return_when=asyncio.FIRST_COMPLETED)
            for task in finished:
                _report_failure(queue, None if task.cancelled() else task.exception())
        finally:
            await _cancel_other_tasks()


async def _cancel_other_tasks() -> None:
    """kopf's own shutdown cancels each task once, and after a failed watch it waits for them indefinitely."""
    asyncio.get_running_loop().set_exception_handler(lambda _, context: log.debug("During kopf shutdown: %s", context))
    while remaining := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in remaining:
            task.cancel()
        await asyncio.wait(remaining, timeout=0.01)


def _report_failure(queue: WatchEventQueue, error: BaseException | None) -> None:
    if error:
        queue.put(RestartEvent(f"kopf has failed: {error}"))
