"""Seat and queue arithmetic.

Mirrors `finishQueueSetReconfigsLocked` in apiserver/pkg/util/flowcontrol/apf_controller.go, and
apiserver/pkg/util/shufflesharding/shufflesharding.go.
"""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from tenantlane.apf.objects import Level, LevelSpec, Queuing

DEFAULT_SERVER_SEATS = 600
"""The sum of the defaults of --max-requests-inflight and --max-mutating-requests-inflight."""


class Seats(NamedTuple):
    nominal: int
    lower: int
    """The concurrency limit at maximum lending."""
    upper: int
    """The concurrency limit at maximum borrowing."""


def sum_shares(levels: Mapping[str, Level]) -> int:
    return sum(level.spec.shares for level in levels.values())


def compute_seats(spec: LevelSpec, all_shares: int, server_seats: int) -> Seats:
    nominal = math.ceil(server_seats * spec.shares / all_shares) if all_shares else 0
    borrowable = server_seats if spec.borrowing_percent is None else _scale_by_percent(nominal, spec.borrowing_percent)
    return Seats(nominal, nominal - _scale_by_percent(nominal, spec.lendable_percent), nominal + borrowable)


def compute_seats_by_level(levels: Mapping[str, Level], server_seats: int) -> dict[str, Seats]:
    shares = sum_shares(levels)
    return {name: compute_seats(level.spec, shares, server_seats) for name, level in levels.items()}


def compute_borrowing_percent(nominal_seats: int, upper_seats: int) -> int:
    """Return the borrowing limit that gives `upper_seats`, or the nearest that a whole percentage can give."""
    return round((upper_seats - nominal_seats) * 100 / nominal_seats)


def get_max_request_seats(nominal_seats: int, queuing: Queuing) -> int:
    """The most seats that the server charges one request in a level that queues."""
    return max(1, min(math.ceil(nominal_seats * 0.15), nominal_seats // queuing.hand_size))


def _scale_by_percent(seats: int, percent: int) -> int:
    return (seats * percent + 50) // 100  # round half up, as in Go


def is_valid_hand_size(queues: int, hand_size: int) -> bool:
    """Shuffle sharding draws a hand from 60 bits of a flow's hash."""
    return hand_size <= queues and math.ceil(math.log2(queues) * hand_size) <= 60


def compute_collision_probability(queuing: Queuing, heavy_flows: int) -> float:
    """Return the probability that every queue of a light flow is shared with one of `heavy_flows` heavy flows."""
    queues, hand, _ = queuing
    hand_count = math.comb(queues, hand)
    # Inclusion-exclusion over the light flow's queues that no heavy flow uses.
    return float(
        sum(
            (-1) ** free * math.comb(hand, free) * Fraction(math.comb(queues - free, hand), hand_count) ** heavy_flows
            for free in range(hand + 1)
        )
    )
