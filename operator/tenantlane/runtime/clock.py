"""The injected clock, which tests replace."""

import asyncio
import time
from datetime import UTC, datetime


class Clock:
    def now(self) -> float:
        """Monotonic seconds."""
        return time.monotonic()

    def get_wall_time(self) -> datetime:
        return datetime.now(UTC)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def get_timestamp(self) -> str:
        return self.get_wall_time().strftime("%Y-%m-%dT%H:%M:%SZ")

    def get_micro_timestamp(self) -> str:
        return self.get_wall_time().strftime("%Y-%m-%dT%H:%M:%S.%fZ")
