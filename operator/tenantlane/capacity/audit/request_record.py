"""One request that APF handled, with its queue wait separated from its execution time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from heapq import heappop, heappush

ESTIMATED_SECONDS = 0.003
"""The API server's own duration estimate for a request that has not executed yet."""
_REORDER_WINDOW_SECONDS = 17
"""Longer than both the maximum queue wait and the time to detect a loop."""


@dataclass(slots=True)
class RequestRecord:
    activity: int
    server: int
    repeat_key: int
    """Equal for repetitions of one request from one address, or 0."""
    arrival_time: float
    start_time: float
    seconds: float
    """The execution time. If not `is_timed`, that of the previous request of the same activity."""
    is_timed: bool
    is_rejected: bool


def sort_by_arrival(records: Iterable[RequestRecord]) -> Iterator[RequestRecord]:
    """Reorder `records` from start time order to arrival order."""
    heap: list[tuple[float, int, RequestRecord]] = []
    for sequence, record in enumerate(records):
        heappush(heap, (record.arrival_time, sequence, record))
        while heap and heap[0][0] < record.start_time - _REORDER_WINDOW_SECONDS:
            yield heappop(heap)[2]
    yield from (record for _, _, record in sorted(heap))
