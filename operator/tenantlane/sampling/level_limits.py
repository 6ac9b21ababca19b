"""The limit of each lane level, as the cluster's objects give it: where the limiter has moved it, and why."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tenantlane.apf.objects import Level, LevelSpec
from tenantlane.apf.seats import compute_seats, sum_shares
from tenantlane.lanes.adaptive_levels import get_adaptive_bounds
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.desired_state import LEASE_LEVEL, get_level_names
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.sampling.level_load import ServerLoad
from tenantlane.sampling.samples import SampleWindow


class ObservedLimit(NamedTuple):
    resting_percent: int
    current_percent: int
    reason: str | None
    """Why the limit last moved. None at the resting limit."""
    fixed_by: str | None
    """Why the limiter does not move it: `policy`, `spec`, `suspend`, `fence` or `unmanaged`. None if it does."""
    nominal_seats: int | None
    """From the lane's status, for a server that is too busy to be asked for /metrics."""
    max_seats: int
    target_latency_seconds: float

    def get_seats(self, measured_nominal_seats: int | None) -> tuple[int, int] | tuple[None, None]:
        """Return the resting and the current upper limit, or None twice if the nominal seats are unknown."""
        if not (nominal := measured_nominal_seats or self.nominal_seats):
            return None, None
        resting, current = (
            compute_seats(LevelSpec(1, 0, percent), 1, nominal).upper
            for percent in (self.resting_percent, self.current_percent)
        )
        return resting, current


def list_active_levels(windows: Iterable[SampleWindow]) -> list[str]:
    """Return the levels that had requests in `windows`, in descending order of the number in flight."""
    in_flight: Counter[str] = Counter()
    for window in windows:
        in_flight.update(row.level for dump in window.dumps for row in dump.rows)
        for name, level in ServerLoad(window).levels.items():
            if level.dispatched or level.executing_seats or level.queued or level.rejected:
                in_flight[name] += round(level.executing_seats + level.queued)
    return [name for name, _ in in_flight.most_common()]


def get_observed_limits(snapshot: Snapshot, level_names: Iterable[str]) -> dict[str, ObservedLimit]:
    """By level name. A level that belongs to no lane and is not the Lease level is omitted."""
    policy, adaptive_levels = snapshot.policy.adaptive, get_adaptive_bounds(snapshot)
    all_shares, limits = sum_shares(snapshot.levels), {}
    for level in filter(None, map(snapshot.levels.get, level_names)):
        lane_name, resting_percent, moved = get_owner_lane(level), level.spec.borrowing_percent, level.moved_limit
        if resting_percent is None or not (lane_name or level.name == LEASE_LEVEL):
            continue
        lane = snapshot.lanes.get(lane_name or "")
        limits[level.name] = ObservedLimit(
            resting_percent=resting_percent,
            current_percent=moved.borrowing_percent if moved else resting_percent,
            reason=moved.reason if moved else None,
            fixed_by=None if level.name in adaptive_levels else _get_fixed_by(lane, snapshot),
            nominal_seats=_infer_nominal_seats(level, lane, snapshot, all_shares) if lane else None,
            max_seats=policy.max_seats,
            target_latency_seconds=policy.target_latency_milliseconds / 1000,
        )
    return limits


def _get_fixed_by(lane: Lane | None, snapshot: Snapshot) -> str:
    if not snapshot.policy.adaptive.enabled:
        return "policy"
    if not (lane and lane.desired):
        return "unmanaged"
    if not lane.desired.spec.adaptive:
        return "spec"
    return "suspend" if lane.desired.spec.suspend else "fence" if lane.is_fence else "unmanaged"


def _infer_nominal_seats(level: Level, lane: Lane, snapshot: Snapshot, all_shares: int) -> int | None:
    """Split `status.seats` between the lane's levels.

    Each level's seats are monotonic in the server's total, so all totals that give this sum give the same split.
    """
    specs = [snapshot.levels[name].spec for name in get_level_names(lane.name) if name in snapshot.levels]

    def sum_seats(server_seats: int) -> int:
        return sum(compute_seats(spec, all_shares, server_seats).nominal for spec in specs)

    if not (lane_seats := lane.status.get("seats")):
        return None
    server_seats = bisect_left(range(lane_seats * all_shares), lane_seats, key=sum_seats)
    return (
        compute_seats(level.spec, all_shares, server_seats).nominal if sum_seats(server_seats) == lane_seats else None
    )
