"""Writes one object's status when it differs, with a rate limit."""

from tenantlane.apf.meta import Json
from tenantlane.api.policy import Policy
from tenantlane.controllers.writer import Writer
from tenantlane.lanes.lane import Lane
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.rate_limiters import BucketRateLimiter


class StatusWriter:
    def __init__(self, writer: Writer, clock: Clock) -> None:
        self._writer, self._clock, self._limiter = writer, clock, BucketRateLimiter()
        self._last_written: tuple[int, Json] | None = None

    async def write_status(self, obj: Lane | Policy, status: Json) -> float:
        """Return 0 if the status is stored, or else the seconds until the rate limit allows the write.

        A CRD of another version defaults or prunes fields of the status. That difference must not cause another write.
        """
        if status == obj.status or (obj.meta.resource_version, status) == self._last_written:
            return 0.0
        if delay := self._limiter.take_token(self._clock.now()):
            return delay
        version = await self._writer.patch_status(obj, status)
        self._last_written = version, status
        return 0.0
