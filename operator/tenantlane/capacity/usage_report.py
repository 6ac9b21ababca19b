"""Build the rows that `tenantlane usage` prints, in descending order of cost."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from tenantlane.analysis.default_lane import get_limit_notes
from tenantlane.apf.meta import Json
from tenantlane.apf.objects import Subject
from tenantlane.apf.request import Request
from tenantlane.capacity.audit.coverage import describe_coverage_gaps
from tenantlane.capacity.audit.loop_detection import LOOP_PERIOD_SECONDS
from tenantlane.capacity.recommendations import Suggestion
from tenantlane.capacity.unassigned_clients import get_unassigned_tenant, is_namespace_deleted
from tenantlane.capacity.usage import TIME_BUCKET_COUNT, ActivityUsage, Usage
from tenantlane.capacity.wait_histogram import WaitHistogram

_TOP_REQUEST_COUNT = 3
_Key = TypeVar("_Key", bound=Hashable)


def build_usage_report(usage: Usage, suggestion: Suggestion | None = None) -> Json:
    entries, snapshot = list(usage.by_activity.values()), usage.snapshot

    def build_row(members: list[ActivityUsage], *group: str) -> Json:
        return _sum_cost(usage, members) | _get_details(usage, members) | {"peakSeats": usage.get_peak_seats(*group)}

    clients = [
        {"user": user, "priorityLevel": level} | build_row(members, "client", user, level)
        for (user, level), members in _group_by(entries, lambda e: (e.key.user, e.key.level)).items()
    ]
    namespaces = [
        {"name": name, "gone": is_namespace_deleted(name, snapshot)} | build_row(members, "namespace", name)
        for name, members in _group_by(entries, lambda e: e.key.namespace or None).items()
    ]
    levels = [
        {"name": name, "executionSeconds": round(sum(e.seconds for e in group), 6)} | build_row(group, "level", name)
        for name, group in _group_by(entries, lambda e: e.key.level).items()
    ]
    by_lane, suggested = _group_by(entries, lambda e: e.key.lane or None), suggestion.shares if suggestion else {}
    shares = {name: lane.desired and lane.desired.spec.shares for name, lane in snapshot.lanes.items()}
    lanes = [
        {"name": name, "shares": shares.get(name), "suggestedShares": suggested.get(name)}
        | build_row(by_lane.get(name, []), "lane", name)
        for name in sorted({*by_lane, *shares, *suggested})
    ]
    report = {
        **_sum_cost(usage, entries),
        "overTime": _get_time_series(usage, entries),
        "servers": usage.server_count,
        "serverSeats": {"total": snapshot.server.seats, "source": snapshot.server.seats_source},
        "clients": _sort_by_cost(clients),
        "namespaces": _sort_by_cost(namespaces),
        "lanes": _sort_by_cost(lanes),
        "levels": _sort_by_cost(levels),
        "withoutLane": _sort_by_cost(_list_unassigned(usage)),
        "loops": _list_loops(usage),
        "notes": [
            *describe_coverage_gaps(usage.estimator),
            *get_limit_notes(snapshot),
            *(suggestion.notes if suggestion else ()),
        ],
    }
    if suggestion:
        changes = [{"reason": reason, "manifest": manifest} for reason, manifest in suggestion.manifests]
        report["suggestion"] = {"budget": suggestion.budget, "changes": changes}
    return report


def _group_by(
    entries: Iterable[ActivityUsage], key: Callable[[ActivityUsage], _Key | None]
) -> dict[_Key, list[ActivityUsage]]:
    groups: dict[_Key, list[ActivityUsage]] = {}
    for entry in entries:
        if (name := key(entry)) is not None:
            groups.setdefault(name, []).append(entry)
    return groups


def _sort_by_cost(rows: Iterable[Json]) -> list[Json]:
    return sorted(rows, key=lambda row: (-(row["seatSeconds"] or 0), -row["requests"]))


def _sum_cost(usage: Usage, members: list[ActivityUsage]) -> Json:
    requests, rejected = sum(e.request_count for e in members), sum(e.rejected_count for e in members)
    seat_seconds = round(sum(e.seat_seconds for e in members), 6) if usage.estimator.timed_count else None
    return {"requests": requests, "seatSeconds": seat_seconds, "rejected": rejected}


def _get_details(usage: Usage, members: list[ActivityUsage]) -> Json:
    served_count = sum(e.request_count - e.rejected_count for e in members)
    wait = WaitHistogram.merge(e.wait_histogram for e in members).get_p99(served_count)
    by_request = _group_by(members, lambda e: e.activity.request)
    rows = _sort_by_cost({"request": request} | _sum_cost(usage, group) for request, group in by_request.items())
    return {
        "waitP99": wait if usage.estimator.timed_count else None,
        "costliest": [row | {"request": _format_request(row["request"])} for row in rows[:_TOP_REQUEST_COUNT]],
        "overTime": _get_time_series(usage, members),
    }


def _get_time_series(usage: Usage, members: list[ActivityUsage]) -> list[float]:
    """Return the mean occupied seats in each time bucket."""
    buckets, length = (usage.time_buckets[key] for key in {e.key for e in members}), usage.bucket_seconds
    return [round(sum(values) / length, 3) for values in zip([0.0] * TIME_BUCKET_COUNT, *buckets, strict=True)]


def _format_request(request: Request) -> str:
    resource, slash, subresource = request.resource.partition("/")
    target = request.path or ".".join(filter(None, (resource, request.api_group))) + slash + subresource
    return f"{request.verb} {target}" + (f" in {request.namespace}" if request.namespace else "")


def _list_unassigned(usage: Usage) -> Iterable[Json]:
    tenants: dict[Subject, list[ActivityUsage]] = {}
    for activity_id, entry in usage.by_activity.items():
        schema = usage.estimator.destinations[activity_id].schema
        if tenant := get_unassigned_tenant(entry.key.user, schema, usage.snapshot):
            tenants.setdefault(tenant, []).append(entry)
    for tenant, members in tenants.items():
        subject = f"{tenant.namespace}/*" if tenant.namespace else tenant.name
        is_deleted = is_namespace_deleted(tenant.namespace, usage.snapshot)
        yield {"subject": subject, "gone": is_deleted} | _sum_cost(usage, members)


def _list_loops(usage: Usage) -> list[Json]:
    loops = [(usage.log.activities[activity_id], loop) for activity_id, loop in usage.loops.by_activity.items()]
    return [
        {
            "user": activity.user.name,
            "request": _format_request(activity.request),
            "requests": loop.request_count,
            "seconds": loop.period_count * LOOP_PERIOD_SECONDS,
        }
        for activity, loop in sorted(loops, key=lambda pair: -pair[1].request_count)
    ]
