"""Maps an event to its FlowIncident and to a patch of that incident.

The operator, `contain` and `release` all write the same FlowIncidents. So an IncidentPatch is idempotent, and applies
to whichever version the server has.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tenantlane.apf.meta import Meta
from tenantlane.apf.objects import Subject, make_account, make_group, make_user
from tenantlane.api.incident import (
    MAX_TEXT_LENGTH,
    MAX_TIMELINE_ENTRIES,
    Action,
    Incident,
    IncidentStatus,
    TimelineEntry,
)
from tenantlane.api.timestamps import format_timestamp
from tenantlane.containment.containment_lanes import Fence, FenceSettings, get_fence_name
from tenantlane.detection.subjects import format_subject, has_overlap
from tenantlane.text import escape_unprintable

REOPEN_SECONDS = 120.0
"""An anomaly that recurs within this time reopens its incident."""
_RETAINED_HEAD_ENTRIES = 10


class IncidentPatch(NamedTuple):
    incident: str
    fields: Mapping[str, Any]
    entry: TimelineEntry | None = None
    defaults: Mapping[str, Any] = {}
    """Fields that are set only when the incident is created."""


def apply_incident_patch(incident: Incident | None, patch: IncidentPatch) -> Incident:
    incident = incident or Incident(Meta(patch.incident), IncidentStatus().model_copy(update=patch.defaults))
    timeline = list(incident.status.timeline)
    if patch.entry in timeline:
        return incident
    timeline += [patch.entry] if patch.entry else []
    if len(timeline) > MAX_TIMELINE_ENTRIES:
        del timeline[_RETAINED_HEAD_ENTRIES]
    return Incident(incident.meta, incident.status.model_copy(update={**patch.fields, "timeline": timeline}))


def get_subject(status: IncidentStatus) -> Subject | None:
    if not status.subject:
        return None
    if status.subject_kind == "ServiceAccount" and "/" in status.subject:
        return make_account(*status.subject.split("/", 1))
    return (
        make_group(status.subject.removeprefix("group "))
        if status.subject_kind == "Group"
        else make_user(status.subject)
    )


def get_subject_fields(subject: Subject | None) -> dict[str, str]:
    return {"subject": format_subject(subject)[:MAX_TEXT_LENGTH], "subject_kind": subject.kind} if subject else {}


def matches_incident(status: IncidentStatus, subject: Subject | None, cause: str) -> bool:
    recorded = get_subject(status)
    return has_overlap(recorded, subject) if recorded and subject else recorded == subject and status.cause == cause


class IncidentLog:
    """The stored incidents with the patches applied so far."""

    def __init__(self, records: Mapping[str, Incident], patches: Iterable[IncidentPatch] = ()) -> None:
        self.records, self.patches = dict(records), list[IncidentPatch]()
        for patch in patches:
            self.apply_patch(patch)

    def apply_patch(self, patch: IncidentPatch) -> None:
        self.records[patch.incident] = apply_incident_patch(self.records.get(patch.incident), patch)
        self.patches.append(patch)

    def add_entry(self, name: str, action: Action, at: float, by: str, message: str, /, **fields: Any) -> None:
        entry = TimelineEntry(
            at=int(at), action=action, by=by[:MAX_TEXT_LENGTH], message=escape_unprintable(message)[:MAX_TEXT_LENGTH]
        )
        self.apply_patch(IncidentPatch(name, fields, entry, {"started_at": entry.at, "summary": entry.message}))

    def resolve_incident(self, name: str, action: Action, at: float, by: str, message: str, /, **fields: Any) -> None:
        self.add_entry(name, action, at, by, message, phase="Resolved", ended_at=int(at), **fields)

    def list_in_phase(self, phase: str) -> list[Incident]:
        return [record for record in self.records.values() if record.status.phase == phase]

    def get_incident_name(self, subject: Subject | None, cause: str, now: float) -> str:
        """The name of the matching incident that is open or recently resolved, or else the next unused name.

        Two writers that open the same incident choose the same name, so the server lets only one create it.
        """
        recent = [r for r in self.list_in_phase("Resolved") if now - (r.status.ended_at or 0) < REOPEN_SECONDS]
        for record in (*self.list_in_phase("Open"), *recent):
            if matches_incident(record.status, subject, cause):
                return record.name
        prefix = get_fence_name(subject).removeprefix("contain-") if subject else cause
        numbers = (name.removeprefix(f"{prefix}-") for name in self.records)
        return f"{prefix}-{1 + max((int(number) for number in numbers if number.isdecimal()), default=0)}"

    def find_by_fence(self, fence: str) -> Incident | None:
        return next((record for record in self.list_in_phase("Contained") if record.status.fence == fence), None)

    def record_fence(self, fence: str, subject: Subject, settings: FenceSettings, at: float) -> None:
        record = self.find_by_fence(fence)
        expiry = f"until {format_timestamp(settings.until)}" if settings.until else "until it is released"
        message = f"{format_subject(subject)} is fenced {expiry}. {settings.reason}".strip()
        name = record.name if record else self.get_incident_name(subject, "", at)
        fields = {} if record else {"contained_at": int(at), "ended_at": None, **get_subject_fields(subject)}
        fields |= {"cause": "loop"} if settings.automatic else {}
        self.add_entry(name, "Fenced", at, settings.by, message, phase="Contained", fence=fence, **fields)

    def record_release(self, fence: Fence, by: str, reason: str, at: float) -> None:
        """A fence with no incident gets one, since the operator reads the release cooldown from it."""
        record = self.find_by_fence(fence.name)
        for subject in fence.subjects[:1] if record else fence.subjects:
            name = record.name if record else self.get_incident_name(subject, "", at)
            fields = {} if record else {"fence": fence.name, **get_subject_fields(subject)}
            message = f"{format_subject(subject)} is released. {reason}".strip()
            self.resolve_incident(name, "Released", at, by, message, **fields)
