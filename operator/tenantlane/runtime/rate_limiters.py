"""Rate limiters. Each takes the time as a parameter and reads no clock. Delays are in seconds."""

from collections import deque
from dataclasses import dataclass, field

from tenantlane.client.transport import get_backoff_seconds

MAX_BACKOFF_SECONDS = 15.0
CONFLICT_COOLDOWN_SECONDS = 10.0
_CONFLICT_REPAIR_COUNT, _CONFLICT_WINDOW_SECONDS = 10, 60.0
_BUCKET_BURST, _BUCKET_REFILL_SECONDS = 8, 2.0
_DUTY_CYCLE, _DUTY_CYCLE_CREDIT_SECONDS, _MAX_DUTY_CYCLE_DELAY_SECONDS = 0.25, 2.0, 2.0


@dataclass
class ExponentialBackoff:
    """The delay doubles with each failure, and is at least the response's Retry-After."""

    failure_count: int = 0
    _not_before: float = 0.0

    def get_delay(self, now: float) -> float:
        return max(0.0, self._not_before - now)

    def record_failure(self, now: float, error: BaseException | None = None) -> float:
        self.failure_count += 1
        self._not_before = now + get_backoff_seconds(self.failure_count, MAX_BACKOFF_SECONDS, error)
        return self.get_delay(now)


@dataclass
class BucketRateLimiter:
    """A token bucket that holds `_BUCKET_BURST` tokens and gains one every `_BUCKET_REFILL_SECONDS`."""

    _full_at: float = float("-inf")

    def take_token(self, now: float) -> float:
        """Return 0 if a token was taken, or else the delay until one is available."""
        full_at = max(self._full_at, now) + _BUCKET_REFILL_SECONDS
        if (delay := full_at - now - _BUCKET_BURST * _BUCKET_REFILL_SECONDS) > 1e-6:
            return delay
        self._full_at = full_at
        return 0.0


@dataclass
class DutyCycleLimiter:
    """Allows a short burst of runs, and then limits them to the fraction `_DUTY_CYCLE` of the time."""

    _full_at: float = float("-inf")

    def record_run(self, started_at: float, now: float) -> float:
        """Return the delay before the next run."""
        full_at = max(self._full_at, started_at) + (now - started_at) / _DUTY_CYCLE
        self._full_at = min(full_at, now + _DUTY_CYCLE_CREDIT_SECONDS + _MAX_DUTY_CYCLE_DELAY_SECONDS)
        return max(0.0, self._full_at - now - _DUTY_CYCLE_CREDIT_SECONDS)


@dataclass
class RepairRateLimiter:
    """Slows down repairs when their rate shows that another field manager keeps reverting them."""

    conflicting_manager: str = ""
    _repair_times: deque[float] = field(default_factory=lambda: deque(maxlen=_CONFLICT_REPAIR_COUNT))

    def get_delay(self, now: float) -> float:
        return max(0.0, self._repair_times[-1] + CONFLICT_COOLDOWN_SECONDS - now) if self.conflicting_manager else 0.0

    def record_repair(self, now: float, field_manager: str) -> None:
        times = self._repair_times
        times.append(now)
        if self.conflicting_manager or (len(times) == times.maxlen and now - times[0] < _CONFLICT_WINDOW_SECONDS):
            self.conflicting_manager = field_manager or "another client"

    def record_no_drift(self, now: float) -> None:
        """Clear `conflicting_manager` after `CONFLICT_COOLDOWN_SECONDS` without drift."""
        if self.conflicting_manager and not self.get_delay(now):
            self.conflicting_manager = ""
            self._repair_times.clear()
