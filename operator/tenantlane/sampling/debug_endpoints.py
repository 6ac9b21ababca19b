"""Parse the API server's debug dumps. Mirrors apiserver/pkg/util/flowcontrol/apf_controller_debug.go.

The dumps are padded CSV without quoting, and paths and user names are client-supplied. A line is therefore split at the
header's column offsets, never at commas, and a misaligned line is counted and discarded. A path can still inject
aligned lines; client_load.py detects those by comparison with the server's own counts.
"""

import csv
import re
from datetime import datetime
from itertools import pairwise

from tenantlane.sampling.samples import REQUEST_DUMP_PATH, Dump, InFlightRequest, LevelCounts

_HEADER_PATTERN = re.compile(r"^.*?PriorityLevelName, +FlowSchemaName,.*$", re.MULTILINE)
_COUNT_COLUMNS = ("Waiting", "Executing", "Dispatched", "Rejected", "Timedout", "Cancelled")
_SAMPLER_PATHS = (
    REQUEST_DUMP_PATH,
    "/apis/flowcontrol.apiserver.k8s.io/",
    "/apis/tenantlane.io/",
    "/apis/discovery.k8s.io/",
)
_ZERO_TIME_PREFIX = "0001-"


def parse_levels(text: str) -> dict[str, LevelCounts]:
    """Return the counts of the levels that have received a request. Raise ValueError if `text` is not a level dump."""
    try:
        rows = csv.DictReader(text.splitlines(), skipinitialspace=True, restval="")
        levels = {
            row["PriorityLevelName"]: LevelCounts(*(int(row[f"{c}Requests"]) for c in _COUNT_COLUMNS)) for row in rows
        }
    except (KeyError, csv.Error) as error:
        raise ValueError("the text is not dump_priority_levels output") from error
    return {name: counts for name, counts in levels.items() if any(counts)}


def parse_dump(text: str) -> Dump:
    """The dump's timestamp is that of its newest request. Raise ValueError if `text` is not a request dump."""
    if not (header := _HEADER_PATTERN.search(text)):
        raise ValueError("the text has no header line with PriorityLevelName and FlowSchemaName")
    columns = {name[0]: name.start() for name in re.finditer(r"\w+", header[0])}
    if not columns.keys() >= {"StartTime", "UserName", "SubResource"}:
        raise ValueError(f"the dump has no UserName column: fetch it from {REQUEST_DUMP_PATH}?includeRequestDetails=1")
    lines = [line for line in text[header.end() :].split("\n") if line.strip()]
    rows = [row for line in lines if (row := _parse_row(line, columns))]
    if lines and not rows:
        raise ValueError("no line is aligned with the header's columns: the dump's whitespace was modified")
    now = max((row.arrival_time + row.wait_seconds for row in rows), default=0.0)
    timed_rows = [_set_elapsed_time(row, now) for row in _exclude_own_requests(rows)]
    return Dump(now, timed_rows, len(lines) - len(rows))


def _parse_row(line: str, columns: dict[str, int]) -> InFlightRequest | None:
    *texts, last = (line[start:end].rstrip(" ") for start, end in pairwise([*columns.values(), None]))
    if "," in last or not all(text.endswith(",") for text in texts):
        return None
    cells = {name: text[:-1] for name, text in zip(columns, texts, strict=False)}
    try:
        arrival_time = datetime.fromisoformat(cells["ArriveTime"]).timestamp()
        is_waiting = cells["StartTime"].startswith(_ZERO_TIME_PREFIX)
        wait_seconds = 0.0 if is_waiting else datetime.fromisoformat(cells["StartTime"]).timestamp() - arrival_time
        seats = max(int(cells["InitialSeats"]), int(cells["FinalSeats"]), 1)
        level, schema, user, verb, path = (
            cells[name] for name in ("PriorityLevelName", "FlowSchemaName", "UserName", "Verb", "APIPath")
        )
    except (KeyError, ValueError, OverflowError):
        return None
    return InFlightRequest(level, schema, user, verb, path, seats, is_waiting, arrival_time, round(wait_seconds, 4))


def _set_elapsed_time(row: InFlightRequest, now: float) -> InFlightRequest:
    age = round(now - row.arrival_time - row.wait_seconds, 4)
    return row._replace(wait_seconds=age) if row.is_waiting else row._replace(execution_seconds=age)


def _exclude_own_requests(rows: list[InFlightRequest]) -> list[InFlightRequest]:
    """Exclude the sampler's own requests, since a LIST of a kind without statistics is charged 100 seats.

    Only one row per path is excluded, so that a flood of such requests is still detected.
    """
    dump_row = max(
        (row for row in rows if row.path == REQUEST_DUMP_PATH), key=lambda row: row.arrival_time, default=None
    )
    own_rows = {r.path: r for r in rows if dump_row and r.user == dump_row.user and r.path.startswith(_SAMPLER_PATHS)}
    return [row for row in rows if row is not own_rows.get(row.path)]
