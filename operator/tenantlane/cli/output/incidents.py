"""Fences and FlowIncidents, for a terminal and for a post-mortem."""

from collections.abc import Iterator, Sequence

from tenantlane.api.incident import Incident, IncidentStatus
from tenantlane.api.timestamps import format_timestamp
from tenantlane.cli.output.tables import Row, Section, escape_markdown, format_markdown_table, print_section
from tenantlane.cli.output.terminal import print_message
from tenantlane.containment.containment_lanes import Fence


def build_list_sections(fences: Sequence[Fence], incidents: Sequence[Incident], now: float) -> list[Section]:
    fence_rows: list[Row] = [
        (
            f.name,
            f.formatted_subjects,
            _format_time(f.created_at),
            _format_time(f.settings.until) or "never",
            f.settings.by,
            f.settings.reason,
        )
        for f in fences
    ]
    incident_rows: list[Row] = [
        (
            incident.name,
            status.phase,
            status.cause,
            status.subject or "",
            _format_time(status.started_at),
            _format_incident_duration(status, now),
        )
        for incident in incidents
        for status in [incident.status]
    ]
    return [
        Section("Active fences", ("NAME", "SUBJECT", "CREATED", "EXPIRES", "CREATED BY", "~REASON"), fence_rows),
        Section("Incidents", ("NAME", "PHASE", "CAUSE", "SUBJECT", "STARTED", ">DURATION"), incident_rows),
    ]


def build_detail_sections(status: IncidentStatus, now: float) -> list[Section]:
    fields = {
        "Phase": status.phase,
        "Cause": status.cause,
        "Subject": status.subject,
        "Started": _format_time(status.started_at),
        "Duration": _format_incident_duration(status, now),
        "Fence": status.fence,
    }
    if evidence := status.evidence:
        fields |= {
            "Servers": ", ".join(evidence.servers),
            "Levels": ", ".join(evidence.priority_levels),
            "Requests": ", ".join(evidence.requests),
            "Affected clients": ", ".join(evidence.slowed),
        }
    start = status.started_at or 0
    entries: list[Row] = [
        (
            _format_time(entry.at),
            f"+{_format_elapsed((entry.at or start) - start)}",
            entry.action,
            entry.by or "?",
            entry.message,
        )
        for entry in status.timeline
    ]
    return [
        Section("Details", ("FIELD", "~VALUE"), [row for row in fields.items() if row[1]]),
        Section("Timeline", ("TIME", ">ELAPSED", "ACTION", "ACTOR", "~MESSAGE"), entries),
    ]


def print_text(title: str, summary: str, sections: Sequence[Section]) -> None:
    if title:
        print_message(title, bold=True)
        print_message(summary)
    for section in sections:
        if section.rows:
            print_section(section)
        else:
            print_message(f"{section.title}: none.")


def format_markdown(title: str, summary: str, sections: Sequence[Section]) -> Iterator[str]:
    if title:
        yield f"## {escape_markdown(title)}\n\n{escape_markdown(summary)}"
    for section in sections:
        yield from format_markdown_table(section) if section.rows else [f"\n{section.title}: none."]


def _format_time(seconds: float | None) -> str:
    return format_timestamp(seconds) if seconds else ""


def _format_incident_duration(status: IncidentStatus, now: float) -> str:
    return _format_elapsed((status.ended_at or now) - status.started_at) if status.started_at else ""


def _format_elapsed(seconds: float) -> str:
    minutes, remainder = divmod(max(0, round(seconds)), 60)
    return (
        f"{minutes // 60}h{minutes % 60:02}m"
        if minutes >= 60
        else f"{minutes}m{remainder:02}s"
        if minutes
        else f"{remainder}s"
    )
