from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Literal

import typer

from tenantlane.apf.meta import Json
from tenantlane.apf.server_info import DEFAULT_VERSION
from tenantlane.capacity import recommendations as sizing
from tenantlane.capacity.usage import Usage
from tenantlane.capacity.usage_report import build_usage_report
from tenantlane.cli import options
from tenantlane.cli.durations import parse_duration
from tenantlane.cli.inputs import SnapshotSource
from tenantlane.cli.output import usage as formats
from tenantlane.cli.output.terminal import print_json
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.errors import ToolError
from tenantlane.files.audit_log import AuditReader
from tenantlane.lanes.snapshot import Snapshot

_TIME_FORMATS = (
    "a time such as 2026-05-01T10:00:00Z (UTC if no zone is given), or a duration before the log's end such as 30m"
)


def usage(
    more_logs: Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help="More audit logs.")] = None,
    audit_log: options.AuditLogPath = None,
    since: Annotated[str | None, typer.Option(metavar="WHEN", help=f"Start at {_TIME_FORMATS}.")] = None,
    until: Annotated[str | None, typer.Option(metavar="WHEN", help="End time, in the format of --since.")] = None,
    suggest: Annotated[
        bool, typer.Option("--suggest", help="Print manifests: lanes, their shares and the budget. Nothing is applied.")
    ] = False,
    filenames: options.Filenames = None,
    live: options.Live = False,
    output: Annotated[
        Literal["text", "json", "markdown"], typer.Option("--output", "-o", help="The output format.")
    ] = "text",
    kubernetes_version: options.KubernetesVersion = None,
    server_seats: options.ServerSeats = None,
    operator_account: options.OperatorAccount = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Report usage by client from audit logs, list tenants without a lane, and suggest lane sizes.

    Reads the configuration from the cluster, unless -f or --kubernetes-version is given without --live.
    """
    if not (paths := [*(audit_log or ()), *(more_logs or ())]):
        raise ToolError("give --audit-log FILE")
    for text in filter(None, (since, until)):
        _parse_time(text, 0)  # validate before reading a long log
    live = live or not (filenames or kubernetes_version)
    source = SnapshotSource(
        ConnectionOptions(kubeconfig, context), live, kubernetes_version, server_seats, operator_account
    )
    snapshot = _load_snapshot(source, filenames or [])
    reader = AuditReader(paths, snapshot)
    log = reader.read()
    first, last = log.time_range
    log.since, log.until = (
        _parse_time(since, last) if since else log.since,
        _parse_time(until, last) if until else log.until,
    )
    measured_usage = Usage(log, snapshot)
    if (since or until) and not measured_usage.by_activity:
        log_range = (
            f"runs from {_format_timestamp(first)} to {_format_timestamp(last)}" if last else "has no timestamps"
        )
        raise ToolError(f"no request arrived between --since and --until: the log {log_range}")
    suggestion = sizing.compute_suggestion(measured_usage) if suggest else None
    data: Json = {
        "window": {"since": _format_timestamp(measured_usage.start), "until": _format_timestamp(measured_usage.end)}
    }
    data |= build_usage_report(measured_usage, suggestion)
    if output == "json":
        print_json(data)
    elif output == "markdown":
        print(*formats.format_markdown(data), sep="\n")
    elif suggestion:
        typer.echo(formats.format_manifests(data).encode(), nl=False)
    else:
        formats.print_text(data)
    reader.raise_if_incomplete()


def _load_snapshot(source: SnapshotSource, paths: list[str]) -> Snapshot:
    try:
        snapshot, files = source.load(paths)
    except ToolError as error:
        if not source.live or paths:
            raise
        raise ToolError(f"{error}. With no cluster, give -f PATH or --kubernetes-version {DEFAULT_VERSION}") from error
    files.require_valid()
    files.warn_unresolved_selectors(snapshot)
    if source.live and not snapshot.has_all_namespaces:
        with suppress(ToolError):  # without permission to list them, no namespace counts as deleted
            return source.cluster.load_namespaces(snapshot)
    return snapshot


def _parse_time(text: str, end: float) -> float:
    if (seconds := parse_duration(text)) is not None:
        return end - seconds
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise ToolError(f"{text!r} is not {_TIME_FORMATS}") from None
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def _format_timestamp(seconds: float) -> str | None:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}" if seconds > 0 else None
