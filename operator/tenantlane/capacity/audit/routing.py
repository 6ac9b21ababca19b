"""Classify the requests of an audit log by schema and level."""

from collections import Counter
from typing import NamedTuple

from tenantlane.analysis.routing_diff import get_destination
from tenantlane.apf.identity import User
from tenantlane.apf.meta import Json
from tenantlane.apf.request import Request
from tenantlane.apf.routing import Routing
from tenantlane.capacity.audit.request_log import RequestLog
from tenantlane.lanes.snapshot import Snapshot


class RouteDestination(NamedTuple):
    """`schema` and `level` are None for a request that bypasses APF: a long-running or an unauthenticated one."""

    schema: str | None
    level: str | None
    distinguisher: str = ""


def get_destinations(log: RequestLog, snapshot: Snapshot) -> list[RouteDestination]:
    """Return the destinations, indexed by activity ID."""
    routing = Routing(snapshot.schemas, snapshot.levels)

    def classify_request(user: User, request: Request) -> RouteDestination:
        if request.bypasses_apf or not user.name:
            return RouteDestination(None, None)
        schema = routing.classify(user, request)
        flow = {"ByUser": user.name, "ByNamespace": request.namespace}.get(schema.spec.distinguisher or "", "")
        return RouteDestination(schema.name, schema.spec.level, flow)

    return [classify_request(activity.user, activity.request) for activity in log.activities]


def count_requests_by_user(log: RequestLog, snapshot: Snapshot) -> Json:
    routes = get_destinations(log, snapshot)
    counts: Counter[tuple[str, str | None]] = Counter()
    throttled: Counter[tuple[str, str | None]] = Counter()
    for (activity, code), count in Counter((entry[8], entry[6]) for entry in log).items():
        key = log.activities[activity].user.name, routes[activity].level
        counts[key] += count
        throttled[key] += count * (code == 429)
    rows = [
        {"user": user, "priorityLevel": level, "requests": count, "throttled": throttled[user, level]}
        for (user, level), count in counts.most_common()
    ]
    return {"requests": counts.total(), "users": rows}


def get_rerouted_traffic(log: RequestLog, before: Snapshot, after: Snapshot) -> Json:
    old, new = _get_route_names(log, before), _get_route_names(log, after)
    counts: Counter[tuple[str, str | None, str | None]] = Counter()
    for activity, count in Counter(entry[8] for entry in log).items():
        counts[log.activities[activity].user.name, old[activity], new[activity]] += count
    moved = [{"user": u, "from": a, "to": b, "requests": count} for (u, a, b), count in counts.most_common() if a != b]
    return {"requests": counts.total(), "moved": moved}


def _get_route_names(log: RequestLog, snapshot: Snapshot) -> list[str | None]:
    names = {name: get_destination(schema) for name, schema in snapshot.schemas.items()}
    return [names.get(schema or "", level) for schema, level, _ in get_destinations(log, snapshot)]
