"""The control law for one priority level: its load and state in, its next limit out.

A request holds its seat whether it computes or waits. A level that queues is raised while the server has room, and a
level is cut when the server's latency is over the target. The exception to both is a level whose requests only wait:
their service time does not grow with their number, so that level does not cause the latency and needs no room.

It settles because limits stand still between the idle latency and the target, and because after a cut the level grows
only in small steps, with a backoff that doubles at each cut.
"""

import math
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto

from tenantlane.lanes.adaptive_levels import Bounds
from tenantlane.limiter.measurement import WINDOW_SECONDS, LevelLoad

IDLE_LATENCY_RATIO = 0.12
"""Under this fraction of the target the server has room."""
GROWTH = 4
"""The factor of a raise: four steps lead from 3 seats to 256."""
HEADROOM = 2.0
"""The limit as a multiple of the demand. A measurement that differs by this factor has changed."""
TOLERANCE = 1.4
"""A measurement within this factor has not changed. It is also the factor of a raise after a cut."""
WAITING_RATIO = 6.0
"""Requests that saturate the CPU take two to three times the added latency. At this multiple they may be waiting."""
RETURN_SECONDS = 10.0
"""How long a limit outlasts its demand, so that a client that pauses between bursts causes no writes."""


class Reason(StrEnum):
    QUEUEING = "Queueing"
    LATENCY = "Latency"
    IDLE = "Idle"


class _Attribution(Enum):
    """Whether the level causes the server's latency."""

    CAUSE = auto()
    UNKNOWN = auto()
    UNLIKELY = auto()
    """Enough for a raise as a trial."""
    DISPROVED = auto()


_HARMLESS = (_Attribution.UNLIKELY, _Attribution.DISPROVED)


@dataclass(frozen=True)
class LevelState:
    """Kept from when a level becomes busy until it is idle at its resting limit."""

    limit: int
    changed_at: float
    needed_at: float
    """When the demand last justified the limit."""
    idle_since: float
    """Since when the server has had room at this limit."""
    ambient_latency: float
    """What the server had before the level became busy, or while its requests only waited."""
    reference: LevelLoad | None = None
    """The load to compare with. Raises on a busy server keep it, so they cannot ratchet."""
    overload_seats: float = math.inf
    """The fewest seats in use at which the level was cut."""
    cut_count: int = 0
    cut_latency: float = 0.0
    reason: Reason | None = None
    """For the last change."""
    is_on_trial: bool = False
    """The limit has changed, and has not yet been observed for a whole window."""


def update_level(state: LevelState, bounds: Bounds, load: LevelLoad, target_latency: float, now: float) -> LevelState:
    idle_latency = target_latency * IDLE_LATENCY_RATIO + min(state.ambient_latency, target_latency / HEADROOM)
    attribution, age = _attribute_latency(state, load, target_latency), now - state.changed_at
    backoff_seconds = WINDOW_SECONDS * 2 ** (state.cut_count - 1)
    overload_latency = _get_overload_latency(state, load, target_latency, idle_latency, age)
    if attribution is _Attribution.DISPROVED and state.reason is Reason.LATENCY:
        if age < backoff_seconds:
            return replace(state, needed_at=now)
        state = replace(state, reference=load, overload_seats=math.inf, reason=None)
    elif attribution in _HARMLESS and state.reference and load.has_turned_over and not state.is_on_trial:
        state = replace(state, ambient_latency=max(state.ambient_latency, load.latency))
    state = _update_evidence(state, bounds, load, idle_latency, now)
    seats_in_use = min(state.limit, load.executing * bounds.request_seats)

    if overload_latency and seats_in_use > bounds.floor and attribution is _Attribution.CAUSE:
        limit = max(bounds.floor, int(seats_in_use * idle_latency * TOLERANCE / overload_latency))
        return _change_limit(_record_cut(state, load, seats_in_use), limit, Reason.LATENCY, now)

    # Under its limit a level queues until the server next shares out its seats, which any write makes it do at once.
    useful_seats = max(int(HEADROOM * load.demand * bounds.request_seats), bounds.resting + 1)
    is_harmless = attribution in _HARMLESS and age > WINDOW_SECONDS / 2
    if load.is_queueing and (load.recent_latency < idle_latency or is_harmless):
        has_overloaded = state.overload_seats < math.inf
        safe_seats = min(state.overload_seats / HEADROOM, state.limit * HEADROOM) if has_overloaded else math.inf
        if now - state.idle_since > backoff_seconds:
            safe_seats = max(safe_seats, math.ceil(state.limit * TOLERANCE))
        limit = int(min(max(state.limit + 1, seats_in_use * GROWTH), useful_seats, safe_seats, bounds.ceiling))
        if limit > state.limit:
            return _change_limit(replace(state, reference=state.reference or load), limit, Reason.QUEUEING, now)

    if now - state.needed_at > RETURN_SECONDS:
        limit = bounds.resting if load.demand * bounds.request_seats < bounds.resting else useful_seats
        return _change_limit(state, limit, Reason.IDLE, now)
    return state


def _get_overload_latency(
    state: LevelState, load: LevelLoad, target_latency: float, idle_latency: float, age: float
) -> float:
    """Return the latency that calls for a cut, or 0. The fewer probes show it, the higher it must be."""
    if _has_demand_surged(state, load, target_latency):
        return max(load.latency, load.last_latency)
    if state.reason is None and age < WINDOW_SECONDS and not load.has_turned_over:
        return 0.0  # a client's first burst loads the server before its requests have taken their seats
    is_over_target = load.latency > target_latency * (HEADROOM if state.is_on_trial or age < WINDOW_SECONDS / 2 else 1)
    return load.latency if is_over_target and load.sustained_latency > idle_latency * HEADROOM else 0.0


def _has_demand_surged(state: LevelState, load: LevelLoad, target_latency: float) -> bool:
    """New requests have filled a raised level, and the latency has jumped. Every further probe would take seconds."""
    if not state.reference or state.reason is not Reason.QUEUEING or load.demand < state.reference.demand * HEADROOM:
        return False
    return load.last_latency > (target_latency + max(state.ambient_latency, state.reference.latency)) * HEADROOM


def _attribute_latency(state: LevelState, load: LevelLoad, target_latency: float) -> _Attribution:
    reference = state.reference or load
    is_measured = load.has_turned_over and reference.has_turned_over
    has_service_changed = is_measured and _get_ratio(load.service_seconds, reference.service_seconds) > TOLERANCE
    if has_service_changed or _has_demand_surged(state, load, target_latency):
        return _Attribution.CAUSE

    # On a slow server the level's concurrency has changed a lot, and its service time or the latency has not.
    concurrency_ratio = _get_ratio(load.executing, reference.executing)
    is_latency_unchanged = state.reason is Reason.LATENCY and load.latency * HEADROOM > reference.latency
    is_experiment = min(load.latency * HEADROOM, reference.latency) > target_latency and concurrency_ratio > HEADROOM
    if is_experiment and not state.is_on_trial and (is_measured or is_latency_unchanged):
        return _Attribution.DISPROVED

    earlier_latency = max(state.ambient_latency, state.reference.latency if state.reference else 0.0)
    has_demand_grown = load.demand > reference.demand * TOLERANCE and load.recent_latency > earlier_latency * HEADROOM
    has_load_grown = has_demand_grown or (state.is_on_trial and not is_measured)
    could_be_computing = load.service_seconds < WAITING_RATIO * min(load.latency / TOLERANCE, load.sustained_latency)
    has_latency_risen = load.latency > earlier_latency * HEADROOM * (TOLERANCE if state.is_on_trial else 1)
    if state.overload_seats < math.inf or (has_latency_risen and (has_load_grown or could_be_computing)):
        return _Attribution.CAUSE

    is_ambient = load.latency < state.ambient_latency * TOLERANCE and not state.reason and load.has_turned_over
    is_waiting = load.service_seconds > WAITING_RATIO * load.latency and not has_demand_grown
    is_waiting &= is_measured or not reference.has_turned_over  # if it can be compared, wait for that
    return _Attribution.UNLIKELY if is_waiting or is_ambient else _Attribution.UNKNOWN


def _update_evidence(state: LevelState, bounds: Bounds, load: LevelLoad, idle_latency: float, now: float) -> LevelState:
    needed_seats = min(state.limit, max(bounds.resting, state.limit / GROWTH))
    if load.is_queueing or load.demand * bounds.request_seats >= needed_seats:
        state = replace(state, needed_at=now)
    if now - state.changed_at > WINDOW_SECONDS:
        state = replace(state, is_on_trial=False)
    if load.recent_latency < idle_latency * HEADROOM and _was_cut_for_a_burst(state, load):
        state = replace(state, reference=load, overload_seats=math.inf)
    if max(load.latency, load.recent_latency) >= idle_latency:
        return replace(state, idle_since=now)
    reference = load if load.demand <= state.limit else state.reference
    return replace(state, reference=reference, ambient_latency=min(state.ambient_latency, load.latency * HEADROOM))


def _was_cut_for_a_burst(state: LevelState, load: LevelLoad) -> bool:
    """On an idle server its requests are no quicker than at the cut, and long beside the latency of that time.

    Each further cut makes this harder to meet, so a level that does cause latency cannot keep using it.
    """
    if state.overload_seats == math.inf or not state.reference:
        return False
    is_long = load.service_seconds * HEADROOM > state.cut_latency * state.cut_count**2
    return is_long and load.service_seconds * TOLERANCE > state.reference.service_seconds


def _record_cut(state: LevelState, load: LevelLoad, seats_in_use: int) -> LevelState:
    """Successive cuts count as one, and are compared with the load at the first whose service time was measured."""
    is_first = state.reason is not Reason.LATENCY
    is_better = load.has_turned_over and not (state.reference and state.reference.has_turned_over)
    return replace(
        state,
        reference=load if is_first or is_better else state.reference,
        overload_seats=min(state.overload_seats, seats_in_use),
        cut_count=state.cut_count + is_first,
        cut_latency=max(load.latency, load.last_latency),
    )


def _get_ratio(first: float, second: float) -> float:
    return max(first, second) / min(first, second) if first and second else math.inf


def _change_limit(state: LevelState, limit: int, reason: Reason, now: float) -> LevelState:
    if limit == state.limit:
        return state
    return replace(state, limit=limit, changed_at=now, needed_at=now, idle_since=now, reason=reason, is_on_trial=True)
