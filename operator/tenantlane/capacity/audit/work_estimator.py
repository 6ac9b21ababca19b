"""Estimate a request's seats. Mirrors apiserver/pkg/util/flowcontrol/request, as far as a log allows.

The server charges a LIST by the number or the size of its objects, and logs neither. Both determine the LIST's duration
on an idle server, so the minimum duration of each LIST type is used as a proxy.
"""

import math
from collections.abc import Sequence

from tenantlane.apf.objects import LevelSpec
from tenantlane.apf.seats import compute_seats_by_level, get_max_request_seats
from tenantlane.capacity.audit.request_log import RequestLog
from tenantlane.capacity.audit.routing import RouteDestination
from tenantlane.lanes.snapshot import Snapshot

_MAX_SEATS = 10
_SECONDS_PER_SEAT = 0.003


def estimate_widths(log: RequestLog, routes: Sequence[RouteDestination], snapshot: Snapshot) -> list[int]:
    """Return the seats per request in the destination level, indexed by activity ID."""
    seats = compute_seats_by_level(snapshot.levels, snapshot.server.seats)
    max_widths = {name: _get_max_width(level.spec, seats[name].nominal) for name, level in snapshot.levels.items()}
    return [
        max(1, min(max_widths[level], round(min_seconds / _SECONDS_PER_SEAT)))
        if level and activity.request.verb == "list" and min_seconds < math.inf
        else 1
        for activity, min_seconds, (_, level, _) in zip(log.activities, log.min_seconds, routes, strict=True)
    ]


def _get_max_width(level: LevelSpec, nominal_seats: int) -> int:
    """Return the maximum seats that `level` charges for one request."""
    if level.queuing is None:
        return _MAX_SEATS
    return min(_MAX_SEATS, get_max_request_seats(nominal_seats, level.queuing))
