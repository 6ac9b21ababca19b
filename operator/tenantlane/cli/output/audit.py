"""Output of `explain --audit-log`."""

import sys
from collections.abc import Sequence

import orjson

from tenantlane.capacity.audit.routing import count_requests_by_user, get_destinations
from tenantlane.cli.output.terminal import format_table, print_json, print_lines, print_message
from tenantlane.files.audit_log import AuditReader
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.text import pluralize


def print_audit(paths: Sequence[str], snapshot: Snapshot, output: str) -> None:
    reader = AuditReader(paths, snapshot)
    log = reader.read()
    if output == "jsonl":
        destination_by_activity, write = get_destinations(log, snapshot), sys.stdout.buffer.write
        for _, audit_id, *_, activity, _ in log:
            user, (schema, level, _) = log.activities[activity].user.name, destination_by_activity[activity]
            line = {"auditID": audit_id, "user": user, "flowSchema": schema, "priorityLevel": level}
            write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))
    elif output == "json":
        print_json(count_requests_by_user(log, snapshot))
    else:
        summary = count_requests_by_user(log, snapshot)
        rows = (
            (
                row["user"] or "(unauthenticated)",
                row["priorityLevel"] or "(outside APF)",
                row["requests"],
                row["throttled"],
            )
            for row in summary["users"]
        )
        print_lines(format_table(("USER", "LEVEL", ">REQUESTS", ">429s"), rows))
        print_message(f"{pluralize(summary['requests'], 'request')} in total.")
    reader.raise_if_incomplete()
