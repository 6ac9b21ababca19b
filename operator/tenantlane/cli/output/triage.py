"""An incident report as text, and as a frame of `top`."""

import sys
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from tenantlane.apf.meta import Json
from tenantlane.apf.objects import EXEMPT
from tenantlane.cli.output.terminal import (
    format_duration,
    format_table,
    print_heading,
    print_lines,
    print_message,
    print_verbatim,
)
from tenantlane.text import escape_unprintable

_VERDICTS = {
    "rejecting": ("red", "APF is rejecting requests with 429."),
    "queueing": ("yellow", "Requests are waiting for seats."),
    "crowded": ("yellow", "No queueing, but one client or herd is most of the load."),
    "not-apf": ("yellow", "Requests are slow or get 429s, and APF is not the cause."),
    "healthy": ("green", "APF is neither rejecting nor delaying requests."),
}
_CAUSES = {
    "loop": "{subject} repeats the same requests without backoff.",
    "herd": "Many clients list at once.",
    "webhook": "Writes wait for an admission webhook.",
    "storage": "etcd is slow.",
    "undersized": "A lane's limit is too low for its legitimate traffic.",
    "unknown": "The samples are inconclusive.",
    "none": "No client needs throttling.",
}
_LIMIT_REASONS = {
    "Queueing": ("raised", "requests queued"),
    "Latency": ("cut", "it slowed the API server"),
    "Idle": ("lowered", "its demand fell"),
}
_MAX_REPORT_ROWS, _MAX_TOP_ROWS, _BAR_WIDTH = 8, 12, 11
_FENCE_COLUMNS = {"since": "CREATED", "until": "EXPIRES", "by": "CREATED BY", "reason": "~REASON"}


def _format_verdict(report: Json) -> tuple[str, str]:
    color, description = _VERDICTS[report["verdict"]]
    return f"Verdict: {report['verdict']}. {description}{' The data is partial.' * bool(report['gaps'])}", color


def _format_cause(report: Json) -> str:
    return f"Cause: {report['cause']}. {_CAUSES[report['cause']].format(subject=report['subject'])}"


def _format_fences(fences: Sequence[Json], *keys: str) -> list[Text]:
    rows = [(f["name"], ", ".join(f["subjects"]), *(f[key] or "-" for key in keys)) for f in fences]
    return format_table(("FENCE", "SUBJECT", *(_FENCE_COLUMNS[key] for key in keys)), rows)


def _format_rates(rates: Json) -> str:
    return ", ".join(f"{name} {rate:.1f}/s" for name, rate in rates.items())


def _get_limit_seats(level: Json) -> int | None:
    """A lane level's upper limit, which is fresher than /metrics. For any other level, the server's current limit."""
    seats: int | None = (level["limit"] or {}).get("seats") or level["seatsLimit"]
    return seats


def _format_moved_limits(levels: Sequence[Json]) -> Iterator[str]:
    for level in levels:
        if (limit := level["limit"]) and limit["reason"]:
            change, cause = _LIMIT_REASONS.get(limit["reason"], ("moved", limit["reason"]))
            seats = f" to {limit['seats']} ({limit['restingSeats']} at rest)" if limit["seats"] else ""
            yield f"{level['name']}: limit {change}{seats}, because {cause}."


def _format_utilization(level: Json) -> Text:
    if level["name"] == EXEMPT or not (limit_seats := _get_limit_seats(level)):
        return Text()
    filled = min(_BAR_WIDTH, round(_BAR_WIDTH * level["seatsInUse"] / limit_seats))
    color = "red" if level["rejectedPerSecond"] else "yellow" if level["troubled"] else "green"
    return Text.assemble(("█" * filled, color), ("░" * (_BAR_WIDTH - filled), "dim"))


def _is_active(level: Json) -> bool:
    """False for an idle level: nothing queued or rejected, 0.0 seats in use, and under 1 request per second."""
    is_congested = level["troubled"] or level["queued"] or level["rejectedPerSecond"]
    return bool(is_congested or level["seatsInUse"] >= 0.05 or (level["dispatchedPerSecond"] or 0) >= 1)


def _format_levels(levels: Sequence[Json], *, bars: bool) -> list[Text]:
    rows = [
        (
            level["name"],
            *[_format_utilization(level)] * bars,
            f"{level['seatsInUse']:.1f}",
            *(
                "-" if level["name"] == EXEMPT else "?" if seats is None else seats
                for seats in (_get_limit_seats(level), level["seatsNominal"])
            ),
            f"{level['queued']:.0f}",
            "?" if level["meanWaitSeconds"] is None else format_duration(level["meanWaitSeconds"]),
            "?" if level["dispatchedPerSecond"] is None else f"{level['dispatchedPerSecond']:.0f}",
            _format_rates(level["rejectedPerSecond"]) or "-",
        )
        for level in levels
    ]
    columns = ("LEVEL", *["?UTILIZATION"] * bars, ">SEATS", ">LIMIT", ">NOMINAL", ">QUEUED", ">WAIT", ">REQ/S")
    return format_table((*columns, "REJECTED"), rows) if rows else [Text("No level is active.")]


def _format_clients(clients: Sequence[Json]) -> list[Text]:
    rows = []
    for client in clients:
        name = client["user"] + f" ({client['members']} users)" * (client["members"] > 1)
        frequent = [r for i, r in enumerate(client["requests"]) if not i or (client["suspect"] and r["share"] >= 0.2)]
        requests = ", ".join(f"{request['verb']} {request['path']}" for request in frequent)
        label = Text(escape_unprintable(name), "bold red" if client["suspect"] else "")
        rows.append((label, client["priorityLevel"], f"{client['seats']:.1f}", f"{client['queued']:.0f}", requests))
    return format_table(("CLIENT", "LEVEL", ">SEATS", ">QUEUED", "~REQUESTS"), rows)


def _format_server_notes(server: Json) -> Iterator[str]:
    yield from _format_moved_limits(server["levels"])
    for level in server["levels"]:
        if level["rejectedPerSecondBySchema"]:
            yield f"Rejected in {level['name']}, by schema: {_format_rates(level['rejectedPerSecondBySchema'])}"
        elif level["troubled"] and level["seatsBySchema"] and not server["clients"]:
            yield f"Running in {level['name']}, by schema: {', '.join(level['seatsBySchema'])}"
    if server["othersSlowed"]:
        delays = {"per read": server["readDelaySeconds"], "in the suspects' queues": server["queueWaitSeconds"]}
        yield "Added latency: " + ", ".join(f"{format_duration(v)} {scope}" for scope, v in delays.items() if v)
    if server["other429sPerSecond"]:
        yield f"429s not from APF: {_format_rates(server['other429sPerSecond'])}"


def print_report(report: Json) -> None:
    print_message(*_format_verdict(report), bold=True)
    print_message(_format_cause(report), bold=True)
    if report["from"]:
        print_message(f"Sampled from {report['from']} to {report['to']}.")
    for server in report["servers"]:
        print_heading(
            f"Levels on {server['address']}" + (f": {server['verdict']}" if len(report["servers"]) > 1 else "")
        )
        levels = enumerate(filter(_is_active, server["levels"]))
        print_lines(
            _format_levels([level for i, level in levels if i < _MAX_REPORT_ROWS or level["troubled"]], bars=False)
        )
        for note in _format_server_notes(server):
            print_message(note)
        if server["clients"]:
            print_heading("Clients")
            print_lines(
                _format_clients([c for i, c in enumerate(server["clients"]) if i < _MAX_REPORT_ROWS or c["suspect"]])
            )
        if server["victims"]:
            print_message(f"Affected clients: {', '.join(server['victims'][:_MAX_REPORT_ROWS])}")
    if report["fences"]:
        print_heading("Active fences")
        print_lines(_format_fences(report["fences"], *_FENCE_COLUMNS))
    print_heading("Recommendations")
    for advice in report["advice"]:
        print_message(f"- {advice['text']}")
        if advice["command"]:
            print_verbatim(f"    {advice['command']}", bold=True)
    if report["gaps"]:
        print_heading("Missing data")
    for gap in report["gaps"]:
        print_message(f"- {gap}")
    for rule in report["missingRbac"]:
        urls = ", ".join(rule["nonResourceURLs"])
        print_message(
            f"- Missing RBAC: verbs [get] on nonResourceURLs [{urls}], as in the ClusterRole tenantlane-triage."
        )


def format_top_frame(report: Json, console: Console) -> list[Text]:
    """Shorten the tables, then truncate, until the frame fits the terminal with one line left for the prompt."""
    height = console.height - 1 if console.is_terminal else sys.maxsize
    for max_rows in range(_MAX_TOP_ROWS, 0, -1):
        lines = [*_format_top_lines(report, max_rows)]
        if not console.is_terminal:
            break
        lines = [part for line in lines for part in line.wrap(console, console.width)]
        if len(lines) <= height:
            break
    return lines if len(lines) <= height else [*lines[: height - 1], Text("Truncated: run tenantlane triage.", "dim")]


def _format_top_lines(report: Json, max_rows: int) -> Iterator[Text]:
    def format_omitted(rows: Sequence[Json]) -> list[Text]:
        return [Text(f"And {len(rows) - max_rows} more.", "dim")] * (len(rows) > max_rows)

    verdict, color = _format_verdict(report)
    yield from (Text(verdict, f"bold {color}"), Text(escape_unprintable(_format_cause(report)), "bold"))
    for server in report["servers"]:
        yield from (Text(), Text(escape_unprintable(f"{server['address']}: {server['verdict']}"), "bold"))
        levels = [*filter(_is_active, server["levels"])]
        yield from (*_format_levels(levels[:max_rows], bars=True), *format_omitted(levels))
        yield from (Text(escape_unprintable(note)) for note in _format_moved_limits(levels[:max_rows]))
        if clients := server["clients"]:
            yield from (Text(), *_format_clients(clients[:max_rows]), *format_omitted(clients))
    if fences := sorted(report["fences"], key=lambda fence: not fence["busy"]):
        yield from (Text(), *_format_fences(fences[:max_rows], "until"), *format_omitted(fences))
    yield from (Text(escape_unprintable(gap), "dim") for gap in report["gaps"])
