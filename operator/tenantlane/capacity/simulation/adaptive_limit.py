"""A model of the limiter for one level on one API server.

A log does not show the server's latency under another configuration, so loop detection substitutes for it: the server
is assumed to have room unless most of the level's queued seats belong to loops.
"""

import math
from collections.abc import Callable

from tenantlane.apf.borrowing import BorrowingController
from tenantlane.capacity.audit.request_record import RequestRecord
from tenantlane.lanes.adaptive_levels import Bounds
from tenantlane.limiter.control_law import GROWTH, HEADROOM, RETURN_SECONDS
from tenantlane.limiter.planner import MAX_WRITES_PER_SECOND

REACTION_SECONDS = 1 / MAX_WRITES_PER_SECOND
"""From the start of queueing to the first raise, and between raises."""
ADAPTIVE_LIMITS_NOTE = (
    f"The replay assumes that the operator runs and that the server has room: an adaptive level that queues is raised "
    f"up to {GROWTH}x every {REACTION_SECONDS:g} s, unless its queue is mostly a loop. The real limiter also holds a "
    "level whose other requests saturate the server."
)

LoopPredicate = Callable[[RequestRecord], bool]


def get_ramp_seconds(bounds: Bounds) -> float:
    """Return the time that the limiter needs to raise a level from its floor to its ceiling."""
    return REACTION_SECONDS * math.ceil(math.log(bounds.ceiling / bounds.floor, GROWTH))


class AdaptiveLimit:
    """Moves the level's upper limit in `borrowing`, which redistributes the seats at its next adjustment."""

    def __init__(
        self, level: str, bounds: Bounds, borrowing: BorrowingController, is_looping: LoopPredicate, now: float
    ) -> None:
        self.is_looping = is_looping
        self._level, self._bounds, self._borrowing, self._needed_at = level, bounds, borrowing, now

    @property
    def is_raised(self) -> bool:
        return self._borrowing.get_upper_limit(self._level) > self._bounds.resting

    def update_limit(self, limit: int, occupied: int, queued: int, looping: int, now: float) -> int:
        """Return the level's next concurrency limit. All counts are in seats; `looping` is a part of `queued`."""
        upper, (floor, resting, ceiling, _) = self._borrowing.get_upper_limit(self._level), self._bounds
        demand, is_held = occupied + queued, 2 * looping > queued
        useful_seats = max(int(HEADROOM * demand), resting + 1)
        if not is_held and (queued or demand >= max(resting, upper / GROWTH)):
            self._needed_at = now
        if queued and not is_held:
            if (raised := min(max(upper + 1, occupied * GROWTH), useful_seats, ceiling)) > upper:
                self._borrowing.set_upper_limit(self._level, raised)
                return max(limit, min(raised, floor + self._borrowing.lendable_seats))
        elif upper > resting and now - self._needed_at > RETURN_SECONDS:
            upper = resting if is_held or demand < resting else min(upper, useful_seats)
            self._borrowing.set_upper_limit(self._level, upper)
        return min(limit, upper)
