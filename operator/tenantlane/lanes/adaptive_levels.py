"""Which levels the limiter may move, and between which limits."""

from typing import NamedTuple

from tenantlane.apf.objects import Level
from tenantlane.apf.seats import compute_seats, get_max_request_seats, sum_shares
from tenantlane.lanes.children import find_foreign_lease_level, get_owner_lane
from tenantlane.lanes.desired_state import LEASE_LEVEL
from tenantlane.lanes.lane import AUTOMATIC_ANNOTATION, Lane
from tenantlane.lanes.snapshot import Snapshot


class Bounds(NamedTuple):
    """In seats."""

    floor: int
    resting: int
    ceiling: int
    request_seats: int = 1
    """The most seats that the server charges one request in this level."""


def is_adaptive(lane: Lane) -> bool:
    """A fence that a person made keeps the limit that they chose."""
    is_manual_fence = lane.is_fence and lane.meta.annotations.get(AUTOMATIC_ANNOTATION) != "true"
    spec = lane.desired.spec if lane.desired else None
    return bool(spec and spec.adaptive and not (spec.suspend or is_manual_fence or lane.meta.is_deleting))


def get_adaptive_bounds(snapshot: Snapshot) -> dict[str, Bounds]:
    """By level name."""
    policy, all_shares = snapshot.policy.adaptive, sum_shares(snapshot.levels)
    bounds = {}
    for name, level in snapshot.levels.items() if policy.enabled else ():
        seats = compute_seats(level.spec, all_shares, snapshot.server.seats)
        if level.spec.queuing and seats.nominal and _is_adaptive_level(level, snapshot):
            request_seats = get_max_request_seats(seats.nominal, level.spec.queuing)
            bounds[name] = Bounds(seats.nominal, seats.upper, max(seats.upper, policy.max_seats), request_seats)
    return bounds


def get_limit_seats(level: Level, all_shares: int, server_seats: int) -> int:
    """The upper limit that the server has now."""
    percent = level.moved_limit.borrowing_percent if level.moved_limit else level.spec.borrowing_percent
    return compute_seats(level.spec._replace(borrowing_percent=percent), all_shares, server_seats).upper


def _is_adaptive_level(level: Level, snapshot: Snapshot) -> bool:
    if level.spec.borrowing_percent is None:
        return False
    if level.name == LEASE_LEVEL:
        return find_foreign_lease_level(snapshot) is None
    lane = snapshot.lanes.get(get_owner_lane(level) or "")
    return lane is not None and is_adaptive(lane)
