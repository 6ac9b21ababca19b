"""Find the minimum shares for each lane by replaying request records through the rendered lanes."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from tenantlane.apf.meta import Json
from tenantlane.api.lane import LaneQueuing
from tenantlane.capacity.audit.request_log import RequestLog
from tenantlane.capacity.audit.request_record import RequestRecord
from tenantlane.capacity.simulation.adaptive_limit import get_ramp_seconds
from tenantlane.capacity.simulation.replay import LevelReplayResult, ReplaySimulator
from tenantlane.guardrails.overlay import simulate_apply
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.lane import parse_lane
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.snapshot import Snapshot

MAX_LANE_SHARES = 50
"""A larger lane has over a sixth of the seats under the bootstrap configuration, and so provides no isolation."""
_DEFAULT_QUEUE_LENGTH: int = LaneQueuing.model_fields["queue_length_limit"].default
_WAIT_FACTOR, _MIN_WAIT_SECONDS, _MAX_WAIT_SECONDS = 10, 1.0, 5.0


class LaneSize(NamedTuple):
    shares: int
    queue_length: int


class SizingResult(NamedTuple):
    sizes: dict[str, LaneSize]
    snapshot: Snapshot
    results: dict[str, LevelReplayResult]
    undersized: set[str]
    """The lanes for which the maximum size is insufficient."""
    has_adaptive_levels: bool


def resize_manifest(manifest: Json, size: LaneSize) -> Json:
    spec = manifest["spec"] | {"shares": size.shares}
    if size.queue_length != get_lane_size(manifest).queue_length:
        spec["queuing"] = spec.get("queuing", {}) | {"queueLengthLimit": size.queue_length}
    return manifest | {"spec": spec}


def get_lane_size(manifest: Json) -> LaneSize:
    resolved_spec = parse_lane(manifest).desired
    assert resolved_spec
    return LaneSize(resolved_spec.spec.shares, resolved_spec.spec.queuing.queue_length_limit)


def size_lanes(
    lanes: Mapping[str, Json],
    sizes: Mapping[str, LaneSize],
    base: Snapshot,
    log: RequestLog,
    records: list[RequestRecord],
) -> SizingResult:
    """Increase `sizes` until no lane rejects a request or exceeds its p99 wait target."""
    sizes, configured = dict(sizes), {name: get_lane_size(manifest).shares for name, manifest in lanes.items()}
    while True:
        resized_lanes = [parse_lane(resize_manifest(lanes[name], size)) for name, size in sizes.items()]
        snapshot = simulate_reconcile(simulate_apply(base, resized_lanes))
        replay = ReplaySimulator(log, snapshot)
        cold, warm = _replay_records(replay, records), _replay_records(replay, records)
        wait_targets = _get_wait_targets(replay, records)
        lane_by_level = {name: get_owner_lane(level) or "" for name, level in snapshot.levels.items()}
        saturated = {lane_by_level[name] for name, result in warm.items() if result.wait_p99 > wait_targets[name]}
        overflowing = {lane_by_level[name] for name in cold if cold[name].rejected or warm[name].rejected}
        failing, previous = (saturated | overflowing) & sizes.keys(), dict(sizes)
        for name in failing:
            shares, length = sizes[name]
            if name not in saturated and length < _DEFAULT_QUEUE_LENGTH:
                sizes[name] = LaneSize(shares, _DEFAULT_QUEUE_LENGTH)
            else:
                max_shares = configured[name] if shares < configured[name] else max(shares, MAX_LANE_SHARES)
                sizes[name] = LaneSize(min(max_shares, max(shares + 1, shares * 4 // 3)), length)
        if sizes == previous:
            return SizingResult(sizes, snapshot, warm, failing, bool(replay.adaptive_bounds))


def _replay_records(replay: ReplaySimulator, records: list[RequestRecord]) -> dict[str, LevelReplayResult]:
    """The first call starts from an idle server; later calls start with the seats that the levels borrowed."""
    for record in records:
        replay.submit(record)
    results = replay.finish()
    replay.restart()
    return results


def _get_wait_targets(replay: ReplaySimulator, records: list[RequestRecord]) -> dict[str | None, float]:
    """Return each level's p99 wait target, which is longer for slow requests such as a restart's LISTs.

    An adaptive level's target includes the limiter's ramp time, since that wait ends without more shares.
    """
    durations: dict[str | None, list[float]] = defaultdict(list)
    for record in records:
        durations[replay.destinations[record.activity].level].append(record.seconds)
    # Weighted by duration, so that many fast requests do not mask the few slow ones that occupy the seats.
    means = {level: sum(t * t for t in values) / (sum(values) or 1) for level, values in durations.items()}
    targets = {level: min(_MAX_WAIT_SECONDS, max(_MIN_WAIT_SECONDS, _WAIT_FACTOR * t)) for level, t in means.items()}
    for name, bounds in replay.adaptive_bounds.items():
        if name in targets:
            targets[name] += get_ramp_seconds(bounds)
    return targets
