"""Merges the diagnoses of all API servers into anomalies, each of which can become a FlowIncident."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tenantlane.apf.objects import Subject
from tenantlane.api.incident import MAX_LIST_ITEMS, IncidentEvidence
from tenantlane.detection.diagnosis import Diagnosis, sort_by_severity
from tenantlane.detection.subjects import format_subject
from tenantlane.sampling.client_load import ClientLoad
from tenantlane.text import escape_unprintable, pluralize

_MAX_TEXT_LENGTH = 200
_Occurrence = tuple[Diagnosis, list[ClientLoad]]


class Anomaly(NamedTuple):
    cause: str
    subject: Subject | None
    """The looping client. None for any other cause."""
    summary: str
    """Names no other tenant, so the subject's tenant may read it."""
    evidence: IncidentEvidence
    schemas: Counter[str]
    suspects: list[ClientLoad]
    since: float
    """The time of the first dump that contains a suspect, or infinity. The diagnosis comes some seconds later."""


def get_anomalies(diagnoses: Iterable[Diagnosis]) -> list[Anomaly]:
    """One for each looping client and for each other cause, across all servers, the most severe first."""
    grouped: dict[tuple[str, Subject | None], list[_Occurrence]] = defaultdict(list)
    for diagnosis in sort_by_severity(diagnoses):
        if diagnosis.cause == "loop":
            for client in diagnosis.suspects:
                grouped["loop", client.subject].append((diagnosis, [client]))
        elif diagnosis.cause != "none" and (diagnosis.cause != "unknown" or diagnosis.latency.is_significant):
            grouped[diagnosis.cause, None].append((diagnosis, diagnosis.suspects))
    return [_build_anomaly(cause, subject, occurrences) for (cause, subject), occurrences in grouped.items()]


def _build_anomaly(cause: str, subject: Subject | None, occurrences: Sequence[_Occurrence]) -> Anomaly:
    worst = max((diagnosis for diagnosis, _ in occurrences), key=lambda d: (d.latency.is_significant, _get_delay(d)))
    clients = [client for _, suspects in occurrences for client in suspects]
    requests = sum((client.requests for client in clients), Counter[tuple[str, str]]())
    evidence = IncidentEvidence(
        servers=_sanitize_list(sorted(diagnosis.address for diagnosis, _ in occurrences)),
        priority_levels=_sanitize_list([client.level for client in clients] or sorted(worst.overloaded_levels)),
        requests=_sanitize_list(f"{verb.upper()} {path}" for (verb, path), _ in requests.most_common(MAX_LIST_ITEMS)),
        in_flight=round(sum(client.in_flight for client in clients)),
        delay_milliseconds=round(_get_delay(worst) * 1000),
        slowed=_sanitize_list(worst.latency.affected_users),
        slowing=worst.latency.is_significant,
    )
    affected = "Other clients" + ("" if worst.latency.read_seconds >= worst.latency.queue_seconds else " in its level")
    latency = f"{affected} see at least {evidence.delay_milliseconds:,} ms of added latency per request."
    summary = f"{_describe_cause(subject, worst, evidence)} {latency if evidence.slowing else 'No others are slowed.'}"
    times = (
        dump.timestamp
        for diagnosis, suspects in occurrences
        for client in suspects
        for dump, rows in zip(diagnosis.evidence.window.dumps, client.rows_by_dump, strict=True)
        if rows
    )
    schemas = sum((client.schemas for client in clients), Counter[str]())
    return Anomaly(cause, subject, summary, evidence, schemas, clients, min(times, default=math.inf))


def _describe_cause(subject: Subject | None, diagnosis: Diagnosis, evidence: IncidentEvidence) -> str:
    in_flight = f"{pluralize(evidence.in_flight, 'request')} in flight"
    if subject:
        return f"{_sanitize_list([format_subject(subject)])[0]} repeats {evidence.requests[0]}, with {in_flight}."
    match diagnosis.cause:
        case "herd":
            return f"{pluralize(len(diagnosis.suspects[0].users), 'client')} list at once, with {in_flight}."
        case "webhook":
            return f"Writes wait for {' and '.join(_sanitize_list(diagnosis.webhooks)[:3]) or 'an admission webhook'}."
        case "storage":
            return f"A request to etcd takes {diagnosis.evidence.slow_etcd_seconds * 1000:,.0f} ms."
        case "undersized":
            return f"{' and '.join(_sanitize_list(diagnosis.undersized_lanes)[:3])} is undersized for its traffic."
    return "The API server is slow, and the cause is unknown."


def _get_delay(diagnosis: Diagnosis) -> float:
    return max(diagnosis.latency.read_seconds, diagnosis.latency.queue_seconds)


def _sanitize_list(texts: Iterable[str]) -> list[str]:
    return [escape_unprintable(text)[:_MAX_TEXT_LENGTH] for text in dict.fromkeys(texts)][:MAX_LIST_ITEMS]
