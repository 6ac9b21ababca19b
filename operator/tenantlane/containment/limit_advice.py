"""Explains what holds the limit of an undersized lane level. Only a fixed limit is a reason for more shares."""

import math
from collections.abc import Mapping

from tenantlane.analysis.default_lane import DEFAULT_LEVEL
from tenantlane.detection.diagnosis import Diagnosis
from tenantlane.lanes.desired_state import get_child_name, parse_lane_name
from tenantlane.limiter.control_law import IDLE_LATENCY_RATIO, Reason
from tenantlane.sampling.level_limits import ObservedLimit
from tenantlane.sampling.probe_latency import ProbeLatency
from tenantlane.sampling.recording import Recording

_MAX_GROWTH_FACTOR = 4
_FIX_BY_FIXED_BY = {
    "policy": "the GuardrailPolicy has adaptive.enabled: false. Set it to true",
    "spec": "the lane has spec.adaptive: false. Set it to true",
    "suspend": "the lane has spec.suspend: true. Set it to false",
}
_UNMANAGED_FIX = "no operator manages it through a TenantLane. Install the operator and apply the lane"
_DEFAULT_LANE_FIX = (
    "This is the default lane, which the operator sizes: give its heaviest clients lanes of their own, which "
    "`tenantlane usage --suggest` prints."
)


def explain_undersized_level(level: str, diagnosis: Diagnosis, recording: Recording, latency: ProbeLatency) -> str:
    """`latency` is that of the slowest API server, which limits follow."""
    demand, limit = diagnosis.undersized_lanes[level], recording.limits.get(level)
    finding = f"No client loops in {level}, and its demand is {demand:.1f} times its seats."
    if level == DEFAULT_LEVEL:
        finding += f" {_DEFAULT_LANE_FIX}"
        if limit and limit.fixed_by == "policy":
            return f"{finding} Its limit is fixed, because {_FIX_BY_FIXED_BY['policy']}."
        if not limit or limit.fixed_by:
            return f"{finding} Check that the operator is running, since it raises the limit."
    if limit and not limit.fixed_by:
        _, seats = limit.get_seats(diagnosis.evidence.load.get_level(level).nominal)
        return f"{finding} It is adaptive, and needs no more shares. {_explain_held_limit(limit, seats, latency)}"
    change = _describe_shares_change(level, demand, recording.lane_shares)
    if limit:
        fix = _FIX_BY_FIXED_BY.get(limit.fixed_by or "", _UNMANAGED_FIX)
        return f"{finding} Its limit is fixed, because {fix}, or give the lane more shares: {change}"
    return (
        f"{finding} These samples do not say whether it is adaptive. If it is, check that the operator is running, "
        f"and read the lane's LimitHeld Event. If not, give the lane more shares: {change}"
    )


def _explain_held_limit(limit: ObservedLimit, seats: int | None, latency: ProbeLatency) -> str:
    if seats and seats >= limit.max_seats:
        return f"Its limit has reached adaptive.maxSeats ({limit.max_seats}). Raise that in the GuardrailPolicy."
    target = limit.target_latency_seconds
    if limit.reason == Reason.LATENCY:
        cause = "Its limit was cut, because its requests slowed the API server"
    elif latency.cpu >= target * IDLE_LATENCY_RATIO or latency.read >= target:
        cause = f"The API server is too busy for a raise (added latency: {latency.read * 1000:.0f} ms)"
    else:
        return (
            "The API server has spare capacity, so the limit should rise within seconds. If it does not, check that "
            "the operator is running, has a leader, and is not observe-only."
        )
    return (
        f"{cause}. Reduce the load, add API server capacity, or raise adaptive.targetLatencyMilliseconds "
        f"({target * 1000:.0f}) in the GuardrailPolicy. If the lane has no recent Limit Event, check that the operator "
        "is running."
    )


def _describe_shares_change(level: str, demand: float, shares: Mapping[str, int]) -> str:
    lane, factor = parse_lane_name(level), min(max(2, math.ceil(demand)), _MAX_GROWTH_FACTOR)
    change = f"multiply spec.shares of TenantLane {lane} by {factor}"
    if lane in shares:
        change = f"change spec.shares of TenantLane {lane} from {shares[lane]} to {shares[lane] * factor}"
    if level != get_child_name(lane):
        change += ", or raise its spec.writeBorrowingLimitPercent"
    return f"in Git, {change}. `tenantlane plan` shows what that costs the other levels."
