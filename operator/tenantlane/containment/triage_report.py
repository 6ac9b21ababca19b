"""Merges the diagnoses of all API servers into the report of `triage -o json`, which the text output also uses."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from tenantlane.apf.meta import Json
from tenantlane.apf.server_info import ServerInfo
from tenantlane.api.timestamps import format_timestamp
from tenantlane.containment.recommendations import get_advice, get_client_rejection, get_fence_advice
from tenantlane.detection.diagnosis import VERDICTS, Diagnosis, diagnose_window, sort_by_severity
from tenantlane.detection.subjects import format_subject, parse_subject
from tenantlane.errors import ToolError
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.sampling.client_load import ClientLoad
from tenantlane.sampling.level_limits import ObservedLimit
from tenantlane.sampling.level_load import LevelLoad
from tenantlane.sampling.recording import Recording

_MAX_CLIENTS = 20
_STALE_SECONDS = 5


def build_triage_report(recording: Recording, flags: Sequence[str] = (), snapshot: Snapshot | None = None) -> Json:
    """If `snapshot` is None, containment is checked against the bootstrap objects."""
    windows, snapshot = recording.servers, snapshot or Snapshot.from_bootstrap(ServerInfo())
    diagnoses = [
        diagnose_window(window, recording.fence_levels) for window in windows if window.scrapes or window.dumps
    ]
    forbidden = sorted({url for window in windows for url in window.forbidden_urls})
    if not diagnoses:
        problems = "; ".join(dict.fromkeys(problem for w in windows for problem in w.errors)) or "no samples"
        raise ToolError(
            problems + (f". Triage needs `get` on the nonResourceURLs {', '.join(forbidden)}" if forbidden else "")
        )
    ranked = sort_by_severity(diagnoses)
    loops = [client for diagnosis in ranked if diagnosis.cause == "loop" for client in diagnosis.suspects]
    saturated = {level for diagnosis in diagnoses for level in diagnosis.saturated_fence_levels}
    fences = [fence.summary | {"busy": not saturated.isdisjoint(fence.levels)} for fence in recording.fences]
    unhealthy = [diagnosis for diagnosis in ranked if diagnosis.verdict != "healthy"]
    advice = [a for d in unhealthy or ranked for a in get_advice(d, snapshot, recording, flags)]
    advice += (get_fence_advice(fence, saturated, flags) for fence in recording.fences)
    contained = [(d, c) for d in ranked for c in d.evidence.clients if c.level in d.saturated_fence_levels]
    suspects = [*((d, client) for d in ranked for client in d.suspects), *contained]
    gaps = [f"{window.address}: {problem}" for window in windows for problem in window.errors]
    times = [at for window in windows for at in window.timestamps]
    return {
        "verdict": min((diagnosis.verdict for diagnosis in diagnoses), key=VERDICTS.index),
        "cause": ranked[0].cause,
        "subject": _get_subject_argument(loops[0]) or str(loops[0].subject) if loops else None,
        "fence": next((_get_subject_argument(c) for c in loops if not get_client_rejection(c, snapshot)), None),
        "from": format_timestamp(min(times)) if times else None,
        "to": format_timestamp(max(times)) if times else None,
        "suspects": [_serialize_client(client) | {"server": diagnosis.address} for diagnosis, client in suspects],
        "advice": [item._asdict() for item in dict.fromkeys(advice)],
        "fences": fences,
        "servers": [_serialize_server(diagnosis, recording.limits) for diagnosis in diagnoses],
        "gaps": [*gaps, *(f"{d.address}: {gap}" for d in diagnoses for gap in _get_gaps(d)), *recording.warnings],
        "missingRbac": [{"nonResourceURLs": forbidden, "verbs": ["get"]}] if forbidden else [],
    }


def _get_subject_argument(client: ClientLoad) -> str | None:
    """The argument of `contain` for `client`, or None if it would name another client, as the user `shop/web` would."""
    with suppress(ToolError):
        if parse_subject(argument := format_subject(client.subject)) == client.subject:
            return argument
    return None


def _get_gaps(diagnosis: Diagnosis) -> Iterator[str]:
    window, load = diagnosis.evidence.window, diagnosis.evidence.load
    if load.has_multiple_servers:
        yield "several processes answered here, or one restarted; give each server's address with --server"
    if not load.has_rates:
        yield "without two readings of one server's counters, rejections and other 429s cannot be seen"
    elif not load.has_metric_rates:
        yield "without two readings of the metrics, skipped on a busy server, waits and other 429s cannot be seen"
    if not window.dumps:
        yield "without the dump of requests, clients cannot be named"
    elif window.timestamps and (age := window.timestamps[-1] - window.dumps[-1].timestamp) > _STALE_SECONDS:
        yield f"the clients are as of {age:.0f} s ago: over a link this slow, more dumps would block the server"
    if diagnosis.evidence.has_forged_rows:
        yield "a path or a user name contains forged dump rows, so some clients were excluded"


def _serialize_server(diagnosis: Diagnosis, limits: Mapping[str, ObservedLimit]) -> Json:
    evidence, latency, overloaded = diagnosis.evidence, diagnosis.latency, diagnosis.overloaded_levels
    levels = [v for v in evidence.load.levels.values() if v.dispatched or v.executing_seats or v.name in overloaded]
    levels.sort(
        key=lambda level: (not level.rejected, level.name not in overloaded, -level.executing_seats, level.name)
    )
    others = [client for client in evidence.clients if not any(client.is_subset_of(s) for s in diagnosis.suspects)]
    clients = [*diagnosis.suspects, *others][:_MAX_CLIENTS]
    return {
        "address": diagnosis.address,
        "verdict": diagnosis.verdict,
        "cause": diagnosis.cause,
        "othersSlowed": latency.is_significant,
        "readDelaySeconds": round(latency.read_seconds, 3) if evidence.window.probes else None,
        "queueWaitSeconds": round(latency.queue_seconds, 3),
        "webhooks": _round_values(diagnosis.webhooks),
        "levels": [_serialize_level(level, diagnosis, limits.get(level.name)) for level in levels],
        "clients": [_serialize_client(client) | {"suspect": client in diagnosis.suspects} for client in clients],
        "victims": latency.affected_users[:_MAX_CLIENTS],
        "other429sPerSecond": _round_values(diagnosis.foreign_429s),
    }


def _round_values(values: dict[str, float]) -> dict[str, float]:
    return {key: round(value, 2) for key, value in sorted(values.items(), key=lambda item: -item[1])}


def _serialize_level(level: LevelLoad, diagnosis: Diagnosis, limit: ObservedLimit | None) -> Json:
    load = diagnosis.evidence.load
    return {
        "name": level.name,
        "seatsInUse": round(level.executing_seats, 2),
        "seatsNominal": level.nominal,
        "seatsLimit": level.limit,
        "queued": round(level.queued, 2),
        "meanWaitSeconds": round(level.mean_wait_seconds, 4) if load.has_metric_rates else None,
        "dispatchedPerSecond": round(level.dispatched, 2) if load.has_rates else None,
        "rejectedPerSecond": _round_values(level.rejected),
        "rejectedPerSecondBySchema": _round_values(level.rejected_by_schema),
        "seatsBySchema": _round_values(level.seats_by_schema),
        "troubled": level.name in diagnosis.overloaded_levels,
        "limit": _serialize_limit(limit, level.nominal) if limit else None,
    }


def _serialize_limit(limit: ObservedLimit, nominal_seats: int | None) -> Json:
    resting_seats, seats = limit.get_seats(nominal_seats)
    return {
        "seats": seats,
        "restingSeats": resting_seats,
        "reason": limit.reason,
        "adaptive": not limit.fixed_by,
        "fixedBy": limit.fixed_by,
    }


def _serialize_client(client: ClientLoad) -> Json:
    total = client.requests.total()
    return {
        "user": client.user,
        "members": len(client.users),
        "priorityLevel": client.level,
        "flowSchema": client.schema,
        "seats": round(client.seats, 2),
        "queued": round(client.queued, 2),
        "requests": [
            {"verb": verb, "path": path, "share": round(count / total, 2)}
            for (verb, path), count in client.requests.most_common(3)
        ],
    }
