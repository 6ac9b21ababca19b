"""A clock that only the test advances."""

import asyncio

from tenantlane.runtime.clock import Clock


class ManualClock(Clock):
    def __init__(self):
        self.time = 1000.0

    def now(self):
        return self.time

    async def sleep(self, seconds):
        deadline = self.time + seconds
        while self.time < deadline:
            await asyncio.sleep(0)
