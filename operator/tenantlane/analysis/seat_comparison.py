"""Compare a client's seats in a hand-written level with its seats in an imported lane."""

from bisect import bisect_left
from dataclasses import replace

from tenantlane.apf.meta import Json
from tenantlane.apf.objects import Level
from tenantlane.apf.seats import Seats, compute_seats, sum_shares
from tenantlane.lanes.desired_state import get_desired_state
from tenantlane.lanes.resolved_spec import ResolvedSpec
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.text import pluralize

_SHARES = range(1, 1001)
_SIZING_HINT = "`tenantlane usage --suggest` sizes a lane from an audit log."


def compare_seats(level_name: str, before: Snapshot, desired: ResolvedSpec, after: Snapshot) -> tuple[Json, list[str]]:
    """Return the seat counts as JSON and as sentences. `after` must contain the lane's levels."""
    server, level = after.server, before.levels.get(level_name)
    main, *writes = _get_lane_seats(desired.spec.shares, desired, after)
    old = None if not level or level.spec.exempt else compute_seats(level.spec, sum_shares(before.levels), server.seats)
    lane_seats = _format_seats(main) + "".join(f" for reads, and {_format_seats(seats)} for writes" for seats in writes)
    total = f"{server.seats} ({server.seats_source})"
    sentences = [f"{_describe_level(level_name, level, old)} The lane has {lane_seats}, of the server's {total}."]
    suggested = None
    if old and old.nominal > main.nominal:
        # The lane's shares dilute every level, including its own, so there is no closed form.
        index = bisect_left(_SHARES, old.nominal, key=lambda shares: _get_lane_seats(shares, desired, after)[0].nominal)
        suggested = _SHARES[index] if index < len(_SHARES) else None
        fix = f"To keep them, give it shares: {suggested}" if suggested else "No lane can have so many"
        sentences.append(
            f"{'Its reads drop' if writes else 'It drops'} from {old.nominal} seats to {main.nominal}. {fix}; the "
            f"budget for all lanes is {after.policy.budget.max_shares}. The client may need far less: {_SIZING_HINT}"
        )
    elif old is None:
        sentences.append(f"The lane has the default shares, which may be too few: {_SIZING_HINT}")
    return {
        "before": old and old._asdict(),
        "after": main._asdict(),
        "writesAfter": writes[0]._asdict() if writes else None,
        "suggestedShares": suggested,
    }, sentences


def _get_lane_seats(shares: int, desired: ResolvedSpec, after: Snapshot) -> list[Seats]:
    """Return the seats of each of the lane's levels with `shares`, the main level first."""
    levels = get_desired_state(replace(desired, spec=desired.spec.model_copy(update={"shares": shares}))).levels
    all_shares = sum_shares(after.levels) - desired.spec.shares + shares
    return [compute_seats(level, all_shares, after.server.seats) for level in levels.values()]


def _describe_level(name: str, level: Level | None, seats: Seats | None) -> str:
    if level is None:
        return f"The level {name} does not exist, so the schema limits nothing today."
    if seats is None:
        return f"The level {name} has no limit."
    if level.spec.borrowing_percent is None:
        return f"The level {name} has {pluralize(seats.nominal, 'seat')}, and borrows without limit."
    return f"The level {name} has {_format_seats(seats)}."


def _format_seats(seats: Seats) -> str:
    return pluralize(seats.nominal, "seat") + (
        f" (up to {seats.upper} by borrowing)" if seats.upper > seats.nominal else ""
    )
