"""A model of one priority level on one API server.

Mirrors apiserver/pkg/util/flowcontrol/fairqueuing/queueset/queueset.go, and `hashFlowID` in apf_controller.go.
"""

import hashlib
import math
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from typing import Any

from tenantlane.apf.borrowing import SeatDemand
from tenantlane.apf.objects import Queuing
from tenantlane.capacity.audit.request_record import ESTIMATED_SECONDS, RequestRecord
from tenantlane.capacity.simulation.adaptive_limit import REACTION_SECONDS, AdaptiveLimit
from tenantlane.capacity.wait_histogram import WaitHistogram

RejectHandler = Callable[[RequestRecord], None]


@dataclass(slots=True)
class _Queue:
    waiting: deque["_QueuedRequest"] = field(default_factory=deque)
    waiting_seats: int = 0
    running: int = 0
    next_start: float = 0.0
    """In the level's virtual time, which counts the seat-seconds allotted to each active queue."""


@dataclass(slots=True, eq=False)
class _QueuedRequest:
    job: RequestRecord
    width: int
    queue: _Queue
    virtual_arrival: float
    is_dequeued: bool = False


def deal_hand(schema: str, distinguisher: str, queuing: Queuing) -> list[int]:
    """Shuffle sharding: return the indices of the queues that a flow may use."""
    digest = hashlib.sha256(f"{schema}\0{distinguisher}".encode(errors="replace")).digest()
    value, deck_size, hand = int.from_bytes(digest[:8], "little"), queuing.queues, list[int]()
    for dealt in range(queuing.hand_size):
        value, card = divmod(value, deck_size - dealt)
        for taken in sorted(hand):
            card += card >= taken
        hand.append(card)
    return hand


class QueueSet:
    def __init__(
        self,
        queuing: Queuing | None,
        limit: int,
        now: float,
        on_reject: RejectHandler,
        adaptive_limit: AdaptiveLimit | None,
    ) -> None:
        self.limit = limit
        self.served = self.rejected = self.demand = self.max_demand = 0
        self.wait_histogram = WaitHistogram()
        self._length_limit = queuing.length_limit if queuing else 0
        self._on_reject = on_reject
        self._queues: dict[int, _Queue] = defaultdict(_Queue)
        self._backlog: dict[int, _Queue] = {}
        """The non-empty queues by `id`, least recently served first."""
        self._events: list[tuple[float, int, Any, int, float]] = []
        """A completion as (time, sequence number, queue, width, seconds). With a width of 0, a request's timeout, or
        an update of the adaptive limit."""
        self._sequence = count()
        self._now = self._period_start = now
        self._virtual_time = self._demand_sum = self._square_sum = 0.0
        self._occupied = self._active_queues = self._arrival_count = self._period_peak = 0
        self._adaptive_limit = adaptive_limit
        self._is_update_scheduled = False
        if adaptive_limit and adaptive_limit.is_raised:
            self._schedule_limit_update()

    def submit(self, record: RequestRecord, hand: list[int], width: int, max_wait_seconds: float) -> None:
        self.advance(record.arrival_time)
        offset = self._arrival_count % len(hand)
        self._arrival_count += 1
        queue = self._queues[hand[offset]]
        if queue.waiting:
            queue = min((self._queues[n] for n in hand[offset:] + hand[:offset]), key=lambda q: q.waiting_seats)
        can_start = not self._backlog and self._has_capacity(width)
        is_full = len(queue.waiting) >= self._length_limit and (self._occupied >= self.limit or not self._length_limit)
        if is_full and not can_start:
            self._reject(record)
            return
        if not (queue.running or queue.waiting):
            queue.next_start = self._virtual_time
            self._active_queues += 1
        self.demand += width
        if self.demand > self._period_peak:
            self._period_peak = self.demand
        if can_start:
            queue.next_start = max(queue.next_start, self._virtual_time)
            self._start_request(record, width, queue)
            return
        request = _QueuedRequest(record, width, queue, self._virtual_time)
        queue.waiting.append(request)
        queue.waiting_seats += width
        self._backlog[id(queue)] = queue
        heappush(self._events, (self._now + max_wait_seconds, next(self._sequence), request, 0, 0.0))
        if self._adaptive_limit and not self._is_update_scheduled:
            self._schedule_limit_update()
        self._dispatch()

    def advance(self, until: float) -> None:
        events = self._events
        while events and events[0][0] <= until:
            now, _, payload, width, seconds = heappop(events)
            if width:
                self._advance_clock(now)
                self._occupied -= width
                payload.running -= 1
                payload.next_start += width * (seconds - ESTIMATED_SECONDS)
                self._remove_demand(payload, width)
                if self._backlog:
                    self._dispatch()
            elif type(payload) is AdaptiveLimit:
                self._advance_clock(now)
                self._update_limit(payload)
            elif not payload.is_dequeued:
                self._advance_clock(now)
                self._dequeue(payload)
                self._remove_demand(payload.queue, payload.width)
                self._reject(payload.job)
        self._advance_clock(until)

    def end_period(self, now: float) -> SeatDemand:
        self.advance(now)
        length = max(now - self._period_start, 1e-9)
        mean = self._demand_sum / length
        demand = SeatDemand(self._period_peak, mean + math.sqrt(max(0.0, self._square_sum / length - mean * mean)))
        self.max_demand = max(self.max_demand, self._period_peak)
        self._period_start, self._period_peak, self._demand_sum, self._square_sum = now, self.demand, 0.0, 0.0
        return demand

    def set_limit(self, limit: int) -> None:
        self.limit = limit
        self._dispatch()

    def _schedule_limit_update(self) -> None:
        self._is_update_scheduled = True
        heappush(self._events, (self._now + REACTION_SECONDS, next(self._sequence), self._adaptive_limit, 0, 0.0))

    def _update_limit(self, adaptive_limit: AdaptiveLimit) -> None:
        """Each queue is classified by its first request, so the cost does not grow with the queue length."""
        looping = sum(q.waiting_seats for q in self._backlog.values() if adaptive_limit.is_looping(q.waiting[0].job))
        queued = self.demand - self._occupied
        self.set_limit(adaptive_limit.update_limit(self.limit, self._occupied, queued, looping, self._now))
        self._is_update_scheduled = False
        if self._backlog or adaptive_limit.is_raised:
            self._schedule_limit_update()

    def _advance_clock(self, now: float) -> None:
        if (elapsed := now - self._now) > 0:
            self._now = now
            if demand := self.demand:
                self._virtual_time += elapsed * min(demand, self.limit) / self._active_queues
                self._demand_sum += elapsed * demand
                self._square_sum += elapsed * demand * demand

    def _has_capacity(self, width: int) -> bool:
        """A request wider than the level executes alone. A queuing level with zero seats executes nothing."""
        return self._occupied + width <= self.limit or (
            not self._occupied and bool(self.limit or not self._length_limit)
        )

    def _dispatch(self) -> None:
        while self._backlog and self._occupied < self.limit:
            queue = min(self._backlog.values(), key=_get_virtual_finish)
            request = queue.waiting[0]
            if not self._has_capacity(request.width):
                return
            queue.next_start = max(queue.next_start, request.virtual_arrival)
            self._dequeue(request)
            self.wait_histogram.add(self._now - request.job.arrival_time)
            self._start_request(request.job, request.width, queue)

    def _start_request(self, record: RequestRecord, width: int, queue: _Queue) -> None:
        self.served += 1
        self._occupied += width
        queue.running += 1
        queue.next_start += width * ESTIMATED_SECONDS
        heappush(self._events, (self._now + record.seconds, next(self._sequence), queue, width, record.seconds))

    def _dequeue(self, request: _QueuedRequest) -> None:
        queue, request.is_dequeued = request.queue, True
        queue.waiting.remove(request)
        queue.waiting_seats -= request.width
        del self._backlog[id(queue)]
        if queue.waiting:
            self._backlog[id(queue)] = queue
            queue.next_start = max(queue.next_start, queue.waiting[0].virtual_arrival)

    def _remove_demand(self, queue: _Queue, width: int) -> None:
        self.demand -= width
        if not (queue.running or queue.waiting):
            self._active_queues -= 1

    def _reject(self, record: RequestRecord) -> None:
        self.rejected += 1
        self._on_reject(record)


def _get_virtual_finish(queue: _Queue) -> float:
    first = queue.waiting[0]
    return max(queue.next_start, first.virtual_arrival) + first.width * ESTIMATED_SECONDS
