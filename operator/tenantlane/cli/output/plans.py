"""A plan as JSON, as text, and as Markdown for a pull request."""

from collections.abc import Iterator

import orjson

from tenantlane.analysis.plan import Plan
from tenantlane.apf.meta import Json
from tenantlane.apf.seats import Seats
from tenantlane.cli.inputs import InputFiles
from tenantlane.cli.output.findings import locate_findings, merge_findings, print_findings
from tenantlane.cli.output.plan_tables import build_moves_section, build_seats_section, build_settings_section
from tenantlane.cli.output.prediction import build_replay_section
from tenantlane.cli.output.tables import (
    Row,
    Section,
    escape_markdown,
    format_markdown_table,
    format_names,
    merge_rows,
    print_section,
)
from tenantlane.cli.output.terminal import print_heading, print_json, print_message, print_verbatim
from tenantlane.cli.output.usage import format_yaml_block, print_notes
from tenantlane.files.yaml_dialect import to_yaml
from tenantlane.text import pluralize


def serialize_plan(plan: Plan, files: InputFiles) -> Json:
    levels = [
        {
            "name": name,
            "lane": lane,
            "seatsBefore": before and before.nominal,
            "seatsAfter": after and after.nominal,
            "limitsBefore": _serialize_limits(before),
            "limitsAfter": _serialize_limits(after),
        }
        for name, lane, before, after in plan.levels
    ]
    before, after = plan.before.budget_usage, plan.after.budget_usage
    return {
        "refused": plan.has_rejections,
        "leftOut": plan.rejected_objects,
        "serverSeats": {"total": plan.server.seats, "source": plan.server.seats_source},
        "levels": levels,
        "settings": [setting._asdict() for setting in plan.settings],
        "moves": [move.to_dict() for move in plan.routing_changes],
        "budget": {
            "usedBefore": before.used,
            "usedAfter": after.used,
            "limit": after.limit,
            "needed": plan.required_shares,
        },
        "findingsAdded": locate_findings(plan.added_findings, files),
        "findingsMended": [finding.to_dict() for finding in plan.resolved_findings],
        "warnings": plan.warnings,
    }


def _serialize_limits(seats: Seats | None) -> Json | None:
    return seats and {"lower": seats.lower, "upper": seats.upper}


def print_plan(data: Json, output: str) -> None:
    if output == "json":
        print_json(data)
    elif output == "markdown":
        print(*_format_markdown(data), sep="\n")
    else:
        _print_text(data)


def _format_summary(data: Json, sections: list[Section]) -> Iterator[str]:
    budget, seats = data["budget"], data["serverSeats"]
    if data["leftOut"]:
        yield f"These would be rejected, and are excluded below: {format_names(data['leftOut'])}."
    elif not (sections or data["warnings"]):
        yield "No seats, queues or routing change."
    previous = f" (before: {budget['usedBefore']})" if budget["usedBefore"] != budget["usedAfter"] else ""
    yield f"Lanes use {budget['usedAfter']} of {budget['limit']} shares{previous}."
    if budget["needed"] > budget["limit"]:
        yield f"All lanes would fit if budget.maxShares in GuardrailPolicy default were {budget['needed']}."
    if sections:
        hint = ": give --server-seats, or --live with permission to read /metrics" * (seats["source"] == "assumed")
        yield f"The server's total of {seats['total']} seats is {seats['source']}{hint}."


def _build_sections(data: Json) -> list[Section]:
    sections = [
        build_seats_section(data["levels"], data["serverSeats"]["total"]),
        build_replay_section(data["levels"]),
        build_settings_section(data["settings"]),
        build_moves_section(data["moves"]),
    ]
    if traffic := data["traffic"]:
        rows: list[Row] = [(r["user"], r["from"], r["to"], r["requests"]) for r in traffic["moved"]]
        title = f"Rerouted requests, of {pluralize(traffic['requests'], 'request')} in the audit log"
        sections.append(Section(title, ("USER", "FROM", "TO", ">REQUESTS"), rows))
    return [section for section in sections if section.rows]


def _build_warnings_section(data: Json) -> Section:
    return Section(
        "Warnings", ("OBJECT", "WARNING"), merge_rows(warning.split(": ", 1) for warning in data["warnings"])
    )


def _build_resolved_section(data: Json) -> Section:
    rows = ((f"{finding['kind']} {finding['name']}", finding["rule"]) for finding in data["findingsMended"])
    return Section("Resolved findings", ("~OBJECT", "RULE"), merge_rows(rows))


def _get_workload_low_suggestion(data: Json) -> Json | None:
    """The manifest for `workload-low` is shown only with a change that gives lanes more shares."""
    return data["workloadLow"] if data["budget"]["usedAfter"] > data["budget"]["usedBefore"] else None


def _print_text(data: Json) -> None:
    sections = _build_sections(data)
    for line in _format_summary(data, sections):
        print_message(line)
    for section in sections:
        print_section(section)
    if data["warnings"]:
        print_heading("Warnings")
    for names, warning in _build_warnings_section(data).rows:
        print_message(f"{names}: {warning}", "yellow")
    print_heading("New findings" if data["findingsAdded"] else "New findings: none")
    print_findings(merge_findings(data["findingsAdded"]))
    if data["findingsMended"]:
        print_section(_build_resolved_section(data))
    print_notes(data["notes"])
    if suggestion := _get_workload_low_suggestion(data):
        print_message(f"Optional: {suggestion['advice']} Its manifest:")
        print_verbatim(orjson.dumps(suggestion["manifest"]).decode())


def _format_markdown(data: Json) -> Iterator[str]:
    sections = _build_sections(data)
    yield "## tenantlane plan\n"
    yield from (f"- {escape_markdown(line)}" for line in _format_summary(data, sections))
    added: list[Row] = [
        (f["severity"], f["rule"], f"{f['kind']} {f['name']}", f"{f['message']} {f['fix']}")
        for f in merge_findings(data["findingsAdded"])
    ]
    findings = Section("New findings", ("SEVERITY", "RULE", "OBJECT", "CAUSE AND FIX"), added)
    for section in (findings, _build_warnings_section(data), *sections, _build_resolved_section(data)):
        yield from format_markdown_table(section)
    yield from (f"\n{escape_markdown(note)}" for note in data["notes"])
    if suggestion := _get_workload_low_suggestion(data):
        yield f"\n### Optional\n\n{suggestion['advice']}"
        yield format_yaml_block(to_yaml([suggestion["manifest"]]))
