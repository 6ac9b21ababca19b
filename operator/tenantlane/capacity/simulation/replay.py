"""Replay a log's requests through a model of each API server's priority levels, under any configuration."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from tenantlane.apf.borrowing import ADJUSTMENT_PERIOD_SECONDS, BorrowingController
from tenantlane.apf.seats import compute_seats_by_level
from tenantlane.capacity.audit.loop_detection import LOOP_PERIOD_SECONDS, AuditLoopDetector
from tenantlane.capacity.audit.request_log import RequestLog
from tenantlane.capacity.audit.request_record import RequestRecord
from tenantlane.capacity.audit.routing import get_destinations
from tenantlane.capacity.audit.work_estimator import estimate_widths
from tenantlane.capacity.simulation.adaptive_limit import AdaptiveLimit
from tenantlane.capacity.simulation.queue_set import QueueSet, deal_hand
from tenantlane.capacity.wait_histogram import WaitHistogram
from tenantlane.lanes.adaptive_levels import get_adaptive_bounds
from tenantlane.lanes.snapshot import Snapshot


class LevelReplayResult(NamedTuple):
    """The result for one level, aggregated over all servers."""

    served: int = 0
    rejected: int = 0
    wait_p99: float = 0.0
    """Over the requests that were dispatched."""
    peak_demand: int = 0
    """The peak of occupied plus queued seats on one server."""


class _QueueRoute(NamedTuple):
    level: str
    hand: list[int]
    width: int
    max_wait_seconds: float


class _SimulatedServer:
    def __init__(
        self,
        borrowing: BorrowingController,
        now: float,
        create_level: Callable[[str, BorrowingController, float], QueueSet],
    ) -> None:
        self.levels: dict[str, QueueSet] = {}
        self.borrowing = borrowing
        self._create_level = create_level
        self._next_adjustment = now + ADJUSTMENT_PERIOD_SECONDS

    def submit(self, record: RequestRecord, route: _QueueRoute) -> None:
        if record.arrival_time >= self._next_adjustment:
            self.advance(record.arrival_time)
        name, hand, width, max_wait_seconds = route
        if not (level := self.levels.get(name)):
            start = self._next_adjustment - ADJUSTMENT_PERIOD_SECONDS
            level = self.levels[name] = self._create_level(name, self.borrowing, start)
        level.submit(record, hand, width, max_wait_seconds)

    def advance(self, until: float) -> None:
        while self._next_adjustment <= until:
            demands = {name: level.end_period(self._next_adjustment) for name, level in self.levels.items()}
            is_idle = not any(demand.peak for demand in demands.values())
            periods = 1 + int((until - self._next_adjustment) // ADJUSTMENT_PERIOD_SECONDS) if is_idle else 1
            self.borrowing.adjust_limits(demands, periods)
            for name, level in self.levels.items():
                level.set_limit(self.borrowing.limits[name])
            self._next_adjustment += periods * ADJUSTMENT_PERIOD_SECONDS

    def drain(self, seconds: float) -> None:
        """Advance to the end of the current adjustment period, plus `seconds`."""
        self.advance(self._next_adjustment + seconds)


class ReplaySimulator:
    """Accepts records in arrival order, and replays each with its logged arrival time and duration."""

    def __init__(self, log: RequestLog, snapshot: Snapshot, loops: AuditLoopDetector | None = None) -> None:
        """Omit `loops` if the records exclude them."""
        self.destinations = get_destinations(log, snapshot)
        used_levels = {destination.level for destination in self.destinations}
        self.adaptive_bounds = {n: bounds for n, bounds in get_adaptive_bounds(snapshot).items() if n in used_levels}
        self.rejections: Counter[tuple[int, int]] = Counter()
        """By activity ID and loop detection period."""
        self._log, self._snapshot, self._loops = log, snapshot, loops
        self._seats = compute_seats_by_level(snapshot.levels, snapshot.server.seats)
        self._widths = estimate_widths(log, self.destinations, snapshot)
        self._routes: dict[int, _QueueRoute | None] = {}
        self._servers: dict[int, _SimulatedServer] = {}
        self._warm_borrowing: dict[int, BorrowingController] = {}

    def restart(self) -> None:
        """Discard the submitted records, but keep the seats that each level borrowed for them."""
        for server in self._servers.values():
            server.drain(0)
        self._warm_borrowing = {index: server.borrowing for index, server in self._servers.items()}
        self._servers = {}
        self.rejections.clear()

    def submit(self, record: RequestRecord) -> None:
        try:
            route = self._routes[record.activity]
        except KeyError:
            route = self._routes[record.activity] = self._build_route(record.activity)
        if route:
            if not (server := self._servers.get(record.server)):
                borrowing = self._warm_borrowing.get(record.server) or BorrowingController(self._seats)
                server = _SimulatedServer(borrowing, record.arrival_time, self._create_level)
                self._servers[record.server] = server
            server.submit(record, route)

    def finish(self) -> dict[str, LevelReplayResult]:
        """Return the result of each level that received a request."""
        levels: dict[str, list[QueueSet]] = {}
        for server in self._servers.values():
            server.drain(2 * ADJUSTMENT_PERIOD_SECONDS)  # no request queues for longer
            for name, level in server.levels.items():
                levels.setdefault(name, []).append(level)
        return {name: _merge_results(replicas) for name, replicas in levels.items()}

    def _build_route(self, activity_id: int) -> _QueueRoute | None:
        schema, name, distinguisher = self.destinations[activity_id]
        if not (schema and name) or (spec := self._snapshot.levels[name].spec).exempt:
            return None
        hand = deal_hand(schema, distinguisher, spec.queuing) if spec.queuing else [0]
        return _QueueRoute(name, hand, self._widths[activity_id], self._log.activities[activity_id].max_wait_seconds)

    def _create_level(self, name: str, borrowing: BorrowingController, now: float) -> QueueSet:
        bounds, queuing = self.adaptive_bounds.get(name), self._snapshot.levels[name].spec.queuing
        adaptive_limit = AdaptiveLimit(name, bounds, borrowing, self._is_looping, now) if bounds else None
        return QueueSet(queuing, borrowing.limits[name], now, self._count_rejection, adaptive_limit)

    def _is_looping(self, record: RequestRecord) -> bool:
        period = int(record.arrival_time // LOOP_PERIOD_SECONDS)
        return self._loops is not None and self._loops.is_looping(record.activity, period)

    def _count_rejection(self, record: RequestRecord) -> None:
        self.rejections[record.activity, int(record.arrival_time // LOOP_PERIOD_SECONDS)] += 1


def _merge_results(replicas: list[QueueSet]) -> LevelReplayResult:
    served, rejected = sum(level.served for level in replicas), sum(level.rejected for level in replicas)
    wait = WaitHistogram.merge(level.wait_histogram for level in replicas).get_p99(served)
    return LevelReplayResult(served, rejected, wait, max(level.max_demand for level in replicas))
