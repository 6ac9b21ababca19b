"""Findings as text, JSON, SARIF and GitHub annotations."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

import typer

from tenantlane import __version__
from tenantlane.apf.meta import Json
from tenantlane.cli.inputs import InputFiles
from tenantlane.cli.output.layout import wrap_text
from tenantlane.cli.output.tables import format_names
from tenantlane.cli.output.terminal import get_output_width
from tenantlane.files.manifests import STDIN, InputError
from tenantlane.guardrails.rules.finding import RULES, SEVERITIES, Finding
from tenantlane.lanes.desired_state import get_child_name
from tenantlane.text import escape_unprintable, pluralize

_COLORS = {"error": "red", "warning": "yellow", "info": "blue"}
_SARIF_LEVELS = {"error": "error", "warning": "warning", "info": "note"}
_GITHUB_LEVELS = {"error": "error", "warning": "warning", "info": "notice"}


def locate_findings(findings: Iterable[Finding], files: InputFiles) -> list[Json]:
    return [
        finding.to_dict() | dict(zip(("file", "line"), files.locate_finding(finding), strict=True))
        for finding in findings
    ]


def should_fail(findings: Iterable[Finding], fail_on: str) -> bool:
    return fail_on in SEVERITIES and any(SEVERITIES.index(f.severity) <= SEVERITIES.index(fail_on) for f in findings)


def merge_findings(findings: list[Json]) -> list[Json]:
    """Merge findings that differ only in object name and numbers into the first, which lists the others."""
    groups: dict[tuple[str, ...], list[Json]] = defaultdict(list)
    for finding in findings:
        words = re.findall(r"\w(?:[-.\[\]\w]*\w)?", f"{finding['message']} {finding['fix']}")
        own_names = (finding["name"], get_child_name(finding["name"]))
        text = " ".join(word for word in words if word not in own_names and not word.isdecimal())
        groups[finding["rule"], finding["severity"], finding["kind"], text].append(finding)
    return [_append_similar(first, [f["name"] for f in others]) for first, *others in groups.values()]


def _append_similar(finding: Json, others: list[str]) -> Json:
    return (
        finding | {"message": f"{finding['message']} Also applies to {finding['kind']} {format_names(others)}."}
        if others
        else finding
    )


def print_findings(findings: list[Json]) -> None:
    lines, width = [], get_output_width()
    for finding in findings:
        location = escape_unprintable(f"{finding['file']}:{finding['line']}: ") if finding["file"] else ""
        rule = f"{finding['severity']} {finding['rule']}"
        label = typer.style(rule, fg=_COLORS[finding["severity"]], bold=True)
        subject = escape_unprintable(f"{finding['kind']} {finding['name']}")
        separator = " " if len(f"{location}{rule}: {subject}") <= width else "\n  "
        lines.append(f"{location}{label}:{separator}{subject}")
        for text in (finding["message"], f"Fix: {finding['fix']}"):
            lines += wrap_text(f"  {escape_unprintable(text)}", width)
    if lines:
        typer.echo("\n".join(lines))


def format_severity_counts(findings: list[Json]) -> str:
    counts = Counter(finding["severity"] for finding in findings)
    return (
        ", ".join(pluralize(counts[severity], severity) for severity in SEVERITIES if counts[severity]) or "no findings"
    )


def _format_message(finding: Json) -> str:
    return f"{finding['kind']} {finding['name']}: {finding['message']} {finding['fix']}"


def build_sarif_report(findings: list[Json], files: InputFiles) -> Json:
    rules = [
        {
            "id": rule,
            "shortDescription": {"text": info.summary},
            "defaultConfiguration": {"level": _SARIF_LEVELS[info.severity]},
        }
        for rule, info in RULES.items()
    ]
    results = [
        {
            "ruleId": finding["rule"],
            "level": _SARIF_LEVELS[finding["severity"]],
            "message": {"text": _format_message(finding)},
            "locations": [
                _build_sarif_location(*_get_sarif_file(finding, files))
                | {"logicalLocations": [{"fullyQualifiedName": f"{finding['kind']}/{finding['name']}"}]}
            ],
        }
        for finding in findings
    ]
    notifications = [
        {"level": "error", "message": {"text": str(e)}, "locations": [_build_sarif_location(e.file, e.line)]}
        for e in files.errors
    ]
    run = {
        "tool": {"driver": {"name": "tenantlane", "version": __version__, "rules": rules}},
        "invocations": [{"executionSuccessful": not files.errors, "toolExecutionNotifications": notifications}],
        "results": results,
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _get_sarif_file(finding: Json, files: InputFiles) -> tuple[str, int | None]:
    """GitHub rejects a result with no file, so an object that is in none gets a path made of its name."""
    if finding["file"] not in (None, STDIN):
        return finding["file"], finding["line"]
    if document := files.find_document(finding["kind"], finding["name"]):
        return document.template or f"stdin/{finding['kind']}/{finding['name']}", None
    return f"cluster/{finding['kind']}/{finding['name']}", None


def _build_sarif_location(file: str, line: int | None) -> Json:
    path = Path("stdin" if file == STDIN else file)
    uri = path.as_uri() if path.is_absolute() else quote(bytes(path))
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": line or 1}}}


def format_github_annotations(findings: list[Json], errors: list[InputError]) -> list[str]:
    lines = [_format_annotation("error", error.file, error.line, "unreadable input", error.message) for error in errors]
    for finding in findings:
        level = _GITHUB_LEVELS[finding["severity"]]
        lines.append(
            _format_annotation(level, finding["file"], finding["line"], finding["rule"], _format_message(finding))
        )
    return lines


def _format_annotation(level: str, file: str | None, line: int | None, title: str, message: str) -> str:
    def escape_value(text: object, special: str = "%") -> str:
        return "".join(f"%{ord(c):02X}" if c in special else c for c in escape_unprintable(str(text)))

    properties = {"title": title} if file in (None, STDIN) else {"file": file, "line": line, "title": title}
    encoded = ",".join(f"{key}={escape_value(value, '%:,')}" for key, value in properties.items() if value)
    return f"::{level} {encoded}::{escape_value(message)}"
