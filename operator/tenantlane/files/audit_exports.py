"""Extract audit events from the envelopes of the webhook backend, EKS, AKS and GKE."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import msgspec

from tenantlane.apf.meta import Json
from tenantlane.files.audit_event import AuditEvent, parse_duration_seconds

BATCH_KEYS = ("items", "events", "logEvents", "records", "entries")
"""The keys that contain a batch's records."""

_AKS_COLUMNS = {
    "AuditId": "auditID",
    "Stage": "stage",
    "Verb": "verb",
    "RequestUri": "requestURI",
    "RequestReceivedTime": "requestReceivedTimestamp",
    "StageReceivedTime": "stageTimestamp",
}
_AKS_JSON_COLUMNS = {
    "User": "user",
    "SourceIps": "sourceIPs",
    "ResponseStatus": "responseStatus",
    "Annotations": "annotations",
}
_HTTP_BY_GRPC_CODE = {0: 200, 8: 429}

decode_event = msgspec.json.Decoder(AuditEvent).decode


def extract_events(record: Json, server: str = "") -> Iterator[tuple[str, AuditEvent]]:
    """Yield each event with the name of its API server, if the export has one.

    Records of other components in the same export are skipped. An unknown record raises an exception.
    """
    if "auditID" in record:
        yield server, msgspec.convert(record, AuditEvent)
    elif "protoPayload" in record:
        yield from _convert_gke_entry(record)
    elif "AuditId" in record:
        yield str(record.get("PodName") or ""), _convert_aks_row(record)
    elif category := record.get("category") or record.get("Category"):
        if category.startswith("kube-audit"):
            properties = record.get("properties") or {"log": record["log_s"], "pod": record.get("pod_s")}
            yield str(properties.get("pod") or ""), decode_event(properties["log"])
    else:
        stream = str(record.get("logStreamName") or record.get("logStream") or server)
        yield from _extract_batch_or_cloudwatch(record, stream)


def _extract_batch_or_cloudwatch(record: Json, stream: str) -> Iterator[tuple[str, AuditEvent]]:
    if "searchedCompletely" in record or record.get("messageType") == "CONTROL_MESSAGE":
        return
    if "message" in record:
        if '"auditID"' in record["message"]:
            yield stream, decode_event(record["message"])
        return
    (key,) = record.keys() & BATCH_KEYS
    for item in record[key]:
        yield from extract_events(item, stream)


def _convert_aks_row(row: Json) -> AuditEvent:
    """Convert a row of the Log Analytics table AKSAudit. Query results encode nested values as JSON strings."""
    event: dict[str, Any] = {name: row.get(column) for column, name in _AKS_COLUMNS.items()}
    for column, name in _AKS_JSON_COLUMNS.items():
        if (value := row.get(column)) not in (None, "", "None"):
            event[name] = msgspec.json.decode(value) if isinstance(value, str) else value
    return msgspec.convert(event, AuditEvent)


def _convert_gke_entry(entry: Json) -> Iterator[tuple[str, AuditEvent]]:
    """Convert a Cloud Logging entry. It has no groups or query string, and a duration only if a label has one."""
    payload, operation, labels = entry["protoPayload"], entry.get("operation") or {}, entry.get("labels") or {}
    if payload["serviceName"] != "k8s.io" or (operation.get("last") and not operation.get("first")):
        return  # another service's entry, or the end of a watch whose start is a separate entry
    verb, name = payload["methodName"].rpartition(".")[2], payload.get("resourceName") or ""
    if payload["methodName"] == f"io.k8s.{verb}":
        uri = f"/{name.lstrip('/')}"
    else:
        uri = f"/api/{name.removeprefix('core/')}" if name.startswith("core/") else f"/apis/{name}"
    fields = {
        "auditID": operation.get("id") or entry["insertId"],
        "stage": "ResponseComplete",
        "verb": verb,
        "requestURI": uri,
        "user": {"username": (payload.get("authenticationInfo") or {}).get("principalEmail", "")},
        "responseStatus": {"code": _HTTP_BY_GRPC_CODE.get((payload.get("status") or {}).get("code", 0), 400)},
        "requestReceivedTimestamp": entry["timestamp"],
        "sourceIPs": [(payload.get("requestMetadata") or {}).get("callerIp", "")],
        "annotations": labels,
    }
    event = msgspec.convert(fields, AuditEvent)
    total_seconds = parse_duration_seconds(labels.get("apiserver.latency.k8s.io/total") or "")
    if event.received_at and total_seconds is not None:
        event.logged_at = event.received_at + timedelta(seconds=total_seconds)
    yield "gke", event  # entries do not identify their server, and one cluster writes several logs
