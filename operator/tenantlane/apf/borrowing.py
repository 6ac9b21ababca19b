"""Seat borrowing between levels. Mirrors `updateBorrowingLocked` and conc_alloc.go in pkg/util/flowcontrol."""

from collections.abc import Mapping
from typing import NamedTuple

from tenantlane.apf.seats import Seats

ADJUSTMENT_PERIOD_SECONDS = 10.0
_SMOOTHING_COEFFICIENT = 0.977


class SeatDemand(NamedTuple):
    """Statistics of a level's executing and queued seats over one adjustment period."""

    peak: int
    envelope: float
    """The mean plus the standard deviation."""


class BorrowingController:
    def __init__(self, seats: Mapping[str, Seats]) -> None:
        self._seats = seats
        self._adjustable_levels = {name: level for name, level in seats.items() if level.lower < level.upper}
        self._total_seats = sum(level.nominal for level in self._adjustable_levels.values())
        self._smoothed = dict.fromkeys(self._adjustable_levels, 0.0)
        self.limits = {name: level.nominal for name, level in seats.items()}
        self.lendable_seats = 0
        """The seats above all levels' floors at the last adjustment: the most that one level could borrow."""
        self.adjust_limits({})

    def get_upper_limit(self, name: str) -> int:
        return self._adjustable_levels.get(name, self._seats[name]).upper

    def set_upper_limit(self, name: str, upper: int) -> None:
        """Model a change of the level's `borrowingLimitPercent`. The next adjustment applies it to `limits`."""
        if name not in self._adjustable_levels:
            self._total_seats += self._seats[name].nominal
            self._smoothed[name] = 0.0
        self._adjustable_levels[name] = self._seats[name]._replace(upper=upper)

    def adjust_limits(self, demands: Mapping[str, SeatDemand], periods: int = 1) -> None:
        """Update `limits` after `periods` adjustment periods with these `demands`."""
        decay, bounds = _SMOOTHING_COEFFICIENT**periods, []
        for name, seats in self._adjustable_levels.items():
            peak, envelope = demands.get(name, SeatDemand(0, 0.0))
            smoothed = self._smoothed[name] = max(envelope, decay * self._smoothed[name] + (1 - decay) * envelope)
            floor = max(seats.lower, min(seats.nominal, peak))
            bounds.append((floor, max(floor, smoothed, 0.001), seats.upper))
        self.lendable_seats = self._total_seats - sum(floor for floor, _, _ in bounds)
        factor = _solve_fair_proportion(bounds, self._total_seats)
        for name, (floor, target, ceiling) in zip(self._adjustable_levels, bounds, strict=True):
            self.limits[name] = int(min(ceiling, max(floor, factor * target)) + 0.5)


def _solve_fair_proportion(bounds: list[tuple[int, float, int]], total: int) -> float:
    """Solve for the factor at which the scaled targets, each clamped to its floor and ceiling, sum to `total`."""
    breakpoints = [(floor / target, target) for floor, target, _ in bounds]
    breakpoints += [(ceiling / target, -target) for _, target, ceiling in bounds]
    used, factor, slope = float(sum(floor for floor, _, _ in bounds)), 0.0, 0.0
    for point, delta in sorted(breakpoints):
        if slope > 0 and used + slope * (point - factor) >= total:
            return factor + (total - used) / slope
        used, factor, slope = used + slope * (point - factor), point, slope + delta
    return factor
