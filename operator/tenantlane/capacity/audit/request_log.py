"""The requests of audit logs, in arrival order."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from tenantlane.apf.identity import User
from tenantlane.apf.request import Request

UNKNOWN_SECONDS = -1.0
_REQUEST_TIMEOUT_SECONDS = 60.0

LogEntry = tuple[float, str, int, int, float, float, int, bool, int, int]
"""One request, as a plain tuple for speed.

The fields are: arrival time; audit ID; `AuditStage`; source; seconds until it freed its seat and seconds queued, each
possibly `UNKNOWN_SECONDS`; status code; whether APF rejected it; activity ID; and a key that is equal for repetitions
of a request, or 0 if it cannot be a repetition.
"""


class AuditStage:
    """Among the events of one request, the lowest stage is the most informative."""

    SEAT_FREED: Final = 0
    """A watch frees its seat when it has started, and any other request when it is complete."""
    OTHER: Final = 1
    RECEIVED: Final = 2


class Activity(NamedTuple):
    """One request type from one user."""

    user: User
    request: Request
    has_selector: bool = False
    """A label selector or a field selector."""
    max_wait_seconds: float = _REQUEST_TIMEOUT_SECONDS / 4


def get_max_wait(timeout: float) -> float:
    """Mirrors `getRequestWaitContext` in filters/priority-and-fairness.go."""
    return min(timeout or _REQUEST_TIMEOUT_SECONDS, _REQUEST_TIMEOUT_SECONDS) / 4


@dataclass
class RequestLog:
    events: Iterable[Any]
    """Sorted entries. A request has one for each retained event."""
    activities: list[Activity] = field(default_factory=list)
    min_seconds: list[float] = field(default_factory=list)
    """By activity ID, the minimum duration of a successful request. Infinite if none has a duration."""
    source_ranges: dict[int, tuple[float, float]] = field(default_factory=dict)
    """By source (a file or an export's stream), the timestamps of the first and last events."""
    first_arrival: float = math.inf
    trivial_seconds: float = 0.0
    """The mean duration of requests that did almost no work."""
    lacks_groups: bool = False
    since: float = -math.inf
    until: float = math.inf

    def add_activity(self, activity: Activity) -> int:
        self.activities.append(activity)
        self.min_seconds.append(math.inf)
        return len(self.activities) - 1

    def extend_time_range(self, source: int, first_arrival: float, first: float, last: float) -> None:
        self.first_arrival = min(self.first_arrival, first_arrival)
        previous = self.source_ranges.get(source, (first, last))
        self.source_ranges[source] = min(first, previous[0]), max(last, previous[1])

    @property
    def time_range(self) -> tuple[float, float]:
        """The start and end of the log, clamped to `since` and `until`."""
        if not self.source_ranges:
            return 0.0, 0.0
        end = max(last for _, last in self.source_ranges.values())
        return max(self.first_arrival, self.since), min(end, self.until)

    @property
    def overhead_seconds(self) -> float:
        """The time before a request occupies a seat. A tenant's token takes longer to authenticate than a probe's."""
        return 1.5 * self.trivial_seconds

    def infer_servers(self) -> dict[int, int]:
        """Map each source to a server index. Rotated files are consecutive in time; files of two servers overlap."""
        ends: list[float] = []
        servers = {}
        for source, (first, last) in sorted(self.source_ranges.items(), key=lambda item: item[1]):
            tolerance = min(1.0, (last - first) / 10)  # a server does not write its events in strict order
            servers[source] = index = next((n for n, end in enumerate(ends) if end <= first + tolerance), len(ends))
            ends[index : index + 1] = [last]
        return servers

    def __iter__(self) -> Iterator[LogEntry]:
        """Yield one entry per request, regardless of how many stages and duplicates were logged."""
        since, until = self.since, self.until
        pending: Any = None
        for entry in self.events:
            is_same_request = pending and entry[1] == pending[1] and entry[0] == pending[0]
            if is_same_request and (entry[2] > pending[2] or entry[8] == pending[8]):
                if entry[5] > pending[5]:  # a watch's wait is logged when the watch ends
                    pending = (*pending[:5], entry[5], *pending[6:])
            elif entry[0] >= until:
                break
            elif entry[0] >= since:
                if pending:
                    yield pending
                pending = entry
        if pending:
            yield pending
