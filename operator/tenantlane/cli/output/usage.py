"""Output of `usage`: tables with bars and sparklines, Markdown, and suggested manifests."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence

from tenantlane.apf.identity import parse_user_name
from tenantlane.apf.meta import Json
from tenantlane.cli.output.tables import Row, Section, escape_markdown, format_markdown_table, print_section
from tenantlane.cli.output.terminal import format_duration, print_heading, print_message
from tenantlane.files.yaml_dialect import to_yaml
from tenantlane.text import escape_unprintable, pluralize

_MAX_TEXT_ROWS, _BAR_WIDTH, _SPARKLINE_WIDTH = 15, 10, 10
_COST_COLUMNS = (">SEAT-SECONDS", "?COST", ">PEAK", ">WAIT P99", ">REQUESTS", ">429s")


def print_text(data: Json) -> None:
    for line in _format_summary(data):
        print_message(line)
    if data["seatSeconds"]:
        print_message(
            f"Seats over time: {_format_sparkline(data['overTime'])} (highest mean: {max(data['overTime']):.3g})"
        )
    for title, columns, rows in _build_sections(data):
        if rows:
            print_section(Section(title, columns, rows[:_MAX_TEXT_ROWS]))
        if len(rows) > _MAX_TEXT_ROWS:
            print_message(f"And {len(rows) - _MAX_TEXT_ROWS:,} more; -o json has all.")
    print_notes(data["notes"])


def print_notes(notes: list[str]) -> None:
    if notes:
        print_heading("Notes")
    for note in notes:
        print_message(note)


def format_markdown(data: Json) -> Iterator[str]:
    yield "## tenantlane usage\n"
    yield from (f"- {line}" for line in _format_summary(data))
    yield from (f"- {escape_markdown(note)}" for note in data["notes"])
    for section in _build_sections(data):
        yield from format_markdown_table(section)
    if "suggestion" in data:
        yield "\n### Suggestion"
        yield format_yaml_block(format_manifests(data))


def format_yaml_block(text: str) -> str:
    delimiter = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"\n{delimiter}yaml\n{text}{delimiter}"


def format_manifests(data: Json) -> str:
    """A YAML stream for Git, in which everything else is a comment."""
    suggestion = data["suggestion"]
    loops = [
        f"A loop gets no seats: {loop['user']} sent {loop['request']} {loop['requests']:,} times in "
        f"{loop['seconds']:.0f} s. Fix the client."
        for loop in data["loops"]
    ]
    deleted = [
        f"{row['subject']} gets no lane: its namespace was deleted." for row in data["withoutLane"] if row["gone"]
    ]
    budget = f"The lanes need {pluralize(suggestion['budget'], 'share')} of the budget."
    no_changes = [] if suggestion["changes"] else ["Nothing needs to change."]
    comments = (*_format_summary(data), budget, *no_changes, *loops, *deleted, *data["notes"])
    return "".join(f"# {escape_unprintable(line)}\n" for line in comments) + "".join(
        f"---\n# {change['reason']}\n{to_yaml([change['manifest']])}" for change in suggestion["changes"]
    )


def _format_summary(data: Json) -> Iterator[str]:
    window, seats = data["window"], data["serverSeats"]
    time_range = f" from {window['since']} to {window['until']}" if window["since"] else ""
    cost = "" if data["seatSeconds"] is None else f" held {data['seatSeconds']:,.1f} seat-seconds and"
    yield f"{pluralize(data['requests'], 'request')}{time_range}{cost} got {pluralize(data['rejected'], '429')}."
    yield f"They went to {pluralize(data['servers'], 'API server')} of {seats['total']} seats ({seats['source']})."


def _build_sections(data: Json) -> Iterator[Section]:
    def build_ranking(
        title: str, columns: Sequence[str], rows: list[Json], get_labels: Callable[[Json], list[object]]
    ) -> Section:
        maximum = max(map(_get_cost, rows), default=0)
        cells: list[Row] = [
            [*get_labels(row), *_format_cost_cells(row, maximum), _format_sparkline(_downsample(row["overTime"]))]
            for row in rows
        ]
        return Section(title, (*columns, *_COST_COLUMNS, "?TREND"), cells)

    clients = data["clients"]
    yield build_ranking(
        "Clients", ("CLIENT", "LEVEL"), clients, lambda row: [_format_client(row["user"]), row["priorityLevel"]]
    )
    requests: list[Row] = [
        (
            _format_client(row["user"]),
            kind["request"],
            _format_seat_seconds(kind),
            f"{kind['requests']:,}",
            f"{kind['rejected']:,}",
        )
        for row in clients
        for kind in row["costliest"]
        if _get_cost(kind) >= _get_cost(row) / 10
    ]
    yield Section("Top requests by cost", ("CLIENT", "REQUEST", ">SEAT-SECONDS", ">REQUESTS", ">429s"), requests)
    yield build_ranking("Namespaces", ("NAMESPACE",), data["namespaces"], lambda row: [_mark_deleted(row["name"], row)])
    lanes = [row for row in data["lanes"] if row["shares"] or row["requests"]]
    yield build_ranking("Lanes", ("LANE", ">SHARES"), lanes, lambda row: [row["name"], row["shares"] or "-"])
    yield build_ranking("Levels", ("LEVEL",), data["levels"], lambda row: [row["name"]])
    unassigned: list[Row] = [
        (_mark_deleted(row["subject"], row), _format_seat_seconds(row), f"{row['requests']:,}", f"{row['rejected']:,}")
        for row in data["withoutLane"]
    ]
    yield Section("Tenants without a lane", ("TENANT", ">SEAT-SECONDS", ">REQUESTS", ">429s"), unassigned)
    loops: list[Row] = [
        (_format_client(r["user"]), r["request"], f"{r['requests']:,}", f"{r['seconds']:,.0f} s") for r in data["loops"]
    ]
    yield Section("Loops", ("CLIENT", "REQUEST", ">COUNT", ">DURATION"), loops)


def _get_cost(row: Json) -> float:
    return float(row["requests"] if row["seatSeconds"] is None else row["seatSeconds"])


def _format_cost_cells(row: Json, maximum: float) -> list[str]:
    bar = _select_glyphs("█", "#") * round(_BAR_WIDTH * _get_cost(row) / (maximum or 1))
    peak, wait = ("-", "-") if row["waitP99"] is None else (str(row["peakSeats"]), format_duration(row["waitP99"]))
    return [_format_seat_seconds(row), bar, peak, wait, f"{row['requests']:,}", f"{row['rejected']:,}"]


def _format_seat_seconds(row: Json) -> str:
    return "-" if row["seatSeconds"] is None else f"{row['seatSeconds']:,.2f}"


def _downsample(steps: list[float]) -> list[float]:
    size = len(steps) // _SPARKLINE_WIDTH
    return [max(steps[first : first + size]) for first in range(0, len(steps), size)]


def _format_sparkline(steps: list[float]) -> str:
    glyphs, maximum = _select_glyphs("▁▂▃▄▅▆▇█", "_.:-=+*#"), max(steps)
    return "".join(glyphs[math.ceil(step / maximum * (len(glyphs) - 1))] for step in steps) if maximum else ""


def _select_glyphs(blocks: str, plain: str) -> str:
    return blocks if (sys.stdout.encoding or "").lower().startswith("utf") else plain


def _format_client(user: str) -> str:
    subject = parse_user_name(user)
    return f"{subject.namespace}/{subject.name}" if subject.namespace else user


def _mark_deleted(name: str, row: Json) -> str:
    return f"{name} (gone)" if row["gone"] else name
