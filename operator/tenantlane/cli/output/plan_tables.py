"""The tables of a plan. They hold only changes, with a lane's levels as one row and similar rows merged."""

from collections import defaultdict

import orjson

from tenantlane.apf.meta import Json
from tenantlane.cli.output.tables import Row, Section, format_names, merge_rows
from tenantlane.lanes.desired_state import parse_lane_name

_MAX_MOVE_ROWS = 10
"""With more rows than this, the moves of different lanes share a row."""


def build_seats_section(levels: list[Json], server_seats: int) -> Section:
    levels_by_owner: dict[str, list[Json]] = defaultdict(list)
    for level in levels:
        levels_by_owner[f"TenantLane {level['lane']}" if level["lane"] else level["name"]].append(level)
    changes = []
    for name, parts in levels_by_owner.items():
        before, after = (_format_capacity(parts, suffix, server_seats) for suffix in ("Before", "After"))
        if before != after:
            changes.append((name, *map(_format_change, before, after)))
    changes.sort(key=lambda row: not row[0].startswith("TenantLane "))
    return Section("Seats", ("~LANE OR LEVEL", "SEATS", "MIN SEATS", "MAX SEATS"), merge_rows(changes))


def _format_capacity(parts: list[Json], suffix: str, server_seats: int) -> tuple[str, str, str]:
    """Return the nominal, minimum and maximum seats of one level, or of a lane's main and write levels."""
    existing = [(part[f"seats{suffix}"], part[f"limits{suffix}"]) for part in parts if part[f"limits{suffix}"]]
    if not existing:
        return "none", "none", "none"
    upper_limits = [
        "no limit" if limits["upper"] >= server_seats + seats else limits["upper"] for seats, limits in existing
    ]
    return (
        str(sum(seats for seats, _ in existing)),
        str(sum(limits["lower"] for _, limits in existing)),
        "{} (writes {})".format(*upper_limits) if len(upper_limits) > 1 else str(upper_limits[0]),
    )


def _format_change(before: str, after: str) -> str:
    return after if before == after else f"{before} → {after}"


def build_settings_section(settings: list[Json]) -> Section:
    def format_value(value: object) -> str:
        return "none" if value in (None, []) else value if isinstance(value, str) else orjson.dumps(value).decode()

    rows = (
        (f"{s['kind']} {s['name']}", s["field"], _format_change(format_value(s["before"]), format_value(s["after"])))
        for s in settings
    )
    return Section("Settings", ("~OBJECT", "SETTING", "~CHANGE"), merge_rows(rows))


def build_moves_section(moves: list[Json], title: str = "Routing changes") -> Section:
    rows: list[Row] = [(move["subject"], move["from"], move["to"], _describe_requests(move)) for move in moves]
    if len(merged_rows := merge_rows(rows)) > _MAX_MOVE_ROWS:
        merged_rows = merge_rows(((*row[:3], str(row[3]).partition(", ")[0]) for row in rows), _get_merge_key)
    return Section(title, ("~SUBJECT", "~FROM", "~TO", "~REQUESTS"), merged_rows)


def _describe_requests(move: Json) -> str:
    if move["unless"]:
        return f"depends on groups, since a schema for {format_names(move['unless'])} takes precedence"
    return "all" if move["whole"] else f"some, such as {move['example']}"


def _get_merge_key(row: Row) -> tuple[object, ...]:
    """Treat all lanes' levels as equal."""
    return *(bool(parse_lane_name(str(level))) or level for level in row[1:3]), row[3]
