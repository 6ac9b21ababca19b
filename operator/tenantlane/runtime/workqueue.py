"""A queue of keys to reconcile. A key is queued at most once, and is never processed by two workers at once."""

import asyncio
from collections.abc import Awaitable, Callable

from tenantlane.runtime.clock import Clock


class WorkQueue:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._dirty: set[str] = set()
        self._processing: dict[str, float] = {}
        self._timers: dict[str, asyncio.Task[None]] = {}

    def __len__(self) -> int:
        return len(self._dirty)

    @property
    def longest_running_seconds(self) -> float:
        return self._clock.now() - min(self._processing.values()) if self._processing else 0.0

    def add(self, key: str) -> None:
        if key not in self._dirty:
            self._dirty.add(key)
            if key not in self._processing:
                self._ready.put_nowait(key)

    async def run_worker(self, reconcile: Callable[[str], Awaitable[float | None]]) -> None:
        """`reconcile` returns the seconds after which to requeue the key, or None."""
        while True:
            key = await self._ready.get()
            self._dirty.remove(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            self._processing[key] = self._clock.now()
            requeue_after = await reconcile(key)
            del self._processing[key]
            if key in self._dirty:
                self._ready.put_nowait(key)
            elif requeue_after is not None:
                self._timers[key] = asyncio.create_task(self._add_after(key, requeue_after))
            await asyncio.sleep(0)  # reconciles that never await must not starve the event loop

    async def _add_after(self, key: str, seconds: float) -> None:
        await self._clock.sleep(seconds)
        self.add(key)
