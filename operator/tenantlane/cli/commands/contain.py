import asyncio
import time
from collections import Counter
from dataclasses import replace
from typing import Annotated

import typer

from tenantlane.analysis.routing_diff import RoutingDiffer
from tenantlane.apf.codec import dump_manifest
from tenantlane.cli import containment_options, inputs, options
from tenantlane.cli.durations import parse_duration
from tenantlane.cli.output.fences import print_plan, print_routing_result
from tenantlane.cli.output.terminal import print_error, print_message, print_verbatim
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import Client, open_client
from tenantlane.cluster.containment_state import (
    ContainmentState,
    filter_rows_by_subject,
    is_operator_running,
    read_containment_state,
    read_in_flight_requests,
)
from tenantlane.cluster.containment_writer import FenceWriter
from tenantlane.cluster.routing_verification import verify_routing
from tenantlane.containment.containment_lanes import FenceSettings
from tenantlane.containment.incident_records import IncidentLog
from tenantlane.containment.plan import CannotContainError, ContainmentPlan, plan_containment
from tenantlane.detection.subjects import SYSTEM_READS_FLAG, format_command, parse_group, parse_subject
from tenantlane.errors import ToolError
from tenantlane.files.yaml_dialect import to_yaml
from tenantlane.sampling.samples import InFlightRequest
from tenantlane.text import escape_unprintable

_MAX_DURATION_SECONDS = 366 * 86_400
_MAX_REASON_LENGTH = 1024


def contain(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="SUBJECT...", help="NAMESPACE/ACCOUNT, NAMESPACE/* or a user name.")
    ] = None,
    groups: containment_options.Groups = None,
    duration: Annotated[
        str | None, typer.Option("--for", metavar="TIME", help="Expire after this duration: 90s, 2h or 1h30m.")
    ] = None,
    reason: containment_options.Reason = "",
    system_reads: Annotated[
        bool, typer.Option(SYSTEM_READS_FLAG, help="Fence the reads of a kube-system account, which is protected.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Skip the confirmation prompt.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print a manifest for Git, and write nothing.")] = False,
    literal: containment_options.LiteralUser = False,
    operator_account: options.OperatorAccount = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Fence each subject into a lane of 1 share, at once, with or without the operator."""
    parsed_subjects = [*(parse_subject(name, literal=literal) for name in names or ()), *map(parse_group, groups or ())]
    connection, subjects = ConnectionOptions(kubeconfig, context), list(dict.fromkeys(parsed_subjects))
    if not subjects:
        raise ToolError("no subject given: give NAMESPACE/ACCOUNT, NAMESPACE/*, a user name, or --group GROUP")
    if duration and dry_run:
        raise ToolError("--for cannot be combined with --dry-run: GitOps would recreate the expired fence")
    until = None if duration is None else time.time() + _parse_fence_duration(duration)
    with open_client(connection) as (client, loop):
        state, rows = loop.run(_load_state(client, dry_run=dry_run))
        snapshot = replace(
            state.snapshot, operator=inputs.parse_operator_account(operator_account) or state.snapshot.operator
        )
        settings, plans = (
            FenceSettings(state.caller, escape_unprintable(reason)[:_MAX_REASON_LENGTH], until),
            list[ContainmentPlan](),
        )
        series = RoutingDiffer()
        try:
            for subject in subjects:
                previous = plans[-1].after if plans else snapshot
                schema_counts = Counter(row.schema for row in filter_rows_by_subject(subject, rows))
                plans.append(
                    plan_containment(
                        subject, previous, schema_counts, settings, system_reads=system_reads, has_crd=state.has_crd
                    )
                )
                if not dry_run:
                    moves = series.diff_snapshots(previous, plans[-1].after)
                    print_plan(plans[-1], previous, moves, is_idle=rows is not None and not schema_counts)
        except CannotContainError as error:
            print_error(f"{error}{' Nothing was written.' if plans else ''}", "refused")
            raise typer.Exit(1) from error
        if dry_run:
            _print_manifests(plans)
            return
        if not yes:
            typer.confirm(f"Contain {'them' if len(plans) > 1 else 'it'}?", abort=True)
        try:
            raise typer.Exit(0 if loop.run(_apply_plans(client, plans, state)) else 1)
        finally:
            for subject in subjects:
                print_verbatim(f"To undo: {format_command('release', subject, connection.flags)}")


def _parse_fence_duration(duration: str) -> float:
    seconds = parse_duration(duration)
    if seconds is None or not 1 <= seconds <= _MAX_DURATION_SECONDS:
        raise ToolError(f"--for {duration!r} is not a duration from 1s to 366d: give one such as 90s, 15m, 2h or 1h30m")
    return seconds


async def _load_state(client: Client, *, dry_run: bool) -> tuple[ContainmentState, list[InFlightRequest] | None]:
    return await asyncio.gather(
        read_containment_state(client, include_caller=not dry_run, cached=True), read_in_flight_requests(client)
    )


def _print_manifests(plans: list[ContainmentPlan]) -> None:
    manifests = [
        manifest
        for plan in plans
        for manifest in (map(dump_manifest, plan.children) if plan.without_lane else [plan.manifest])
    ]
    typer.echo(
        to_yaml({(manifest["kind"], manifest["metadata"]["name"]): manifest for manifest in manifests}.values()),
        nl=False,
    )


async def _apply_plans(client: Client, plans: list[ContainmentPlan], state: ContainmentState) -> bool:
    writer = FenceWriter(client)
    snapshot = await writer.create_fences(plans, state.snapshot, single_step=state.is_server_slow)
    incident_log = IncidentLog(state.incidents)
    for plan in plans:
        incident_log.record_fence(plan.lane.name, plan.subject, plan.settings, time.time())

    async def report_routing() -> list[bool]:
        observed_levels = await verify_routing(client, plans, snapshot)
        return [
            print_routing_result(plan, levels, snapshot) for plan, levels in zip(plans, observed_levels, strict=True)
        ]

    verified, *_ = await asyncio.gather(
        report_routing(),
        writer.adopt_children(plans, snapshot),
        containment_options.record_patches(client, state, incident_log.patches),
    )
    if plans[0].settings.until and not (is_running := state.has_crd and await is_operator_running(client, snapshot)):
        status = "none is running" if is_running is False else "its Lease cannot be read to check that one is running"
        print_message(f"Only an operator removes an expired fence, and {status}. You may have to release it.", "yellow")
    return all(verified)
