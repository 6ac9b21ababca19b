import shlex
import time
from typing import Annotated

import typer

from tenantlane.cli import containment_options, options
from tenantlane.cli.output.terminal import print_error, print_message
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import Client, run_with_client
from tenantlane.cluster.containment_state import read_containment_state
from tenantlane.cluster.containment_writer import FenceWriter
from tenantlane.containment.containment_lanes import get_active_fences
from tenantlane.containment.incident_records import IncidentLog
from tenantlane.containment.release_plan import plan_release
from tenantlane.detection.subjects import format_subject, parse_group
from tenantlane.errors import ToolError


def release(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="SUBJECT-OR-LANE...", help="A subject as given to contain, or a fence's name."),
    ] = None,
    groups: containment_options.Groups = None,
    release_all: Annotated[bool, typer.Option("--all", help="Release every active fence.")] = False,
    reason: containment_options.Reason = "",
    literal: containment_options.LiteralUser = False,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Undo contain: remove these fences, and nothing else."""
    if release_all == bool(names or groups):
        raise ToolError("name the subjects or the fences to release, or give --all alone")
    connection, group_subjects = ConnectionOptions(kubeconfig, context), [*map(parse_group, groups or ())]

    async def release_fences(client: Client) -> bool:
        state = await read_containment_state(client)
        active_fences = get_active_fences(state.snapshot)
        requested = [fence.name for fence in active_fences] if release_all else names or ()
        plan = plan_release(
            requested, group_subjects, active_fences, state.snapshot, literal=literal and not release_all
        )
        for obj in await FenceWriter(client).delete_fences(plan.fences, state.snapshot):
            print_message(f"Deleted {obj.kind} {obj.name}")
        incident_log = IncidentLog(state.incidents)
        for fence in plan.fences:
            print_message(f"{fence.formatted_subjects} is released from {fence.name}.")
            incident_log.record_release(fence, state.caller, reason, time.time())
        if incident_log.patches:
            await containment_options.record_patches(client, state, incident_log.patches)
        for subject in plan.unfenced_subjects:
            print_message(f"No fence matches {format_subject(subject)}: there is nothing to remove.")
        if plan.unfenced_subjects or not (plan.fences or plan.skipped):
            print_message(
                "Active fences: "
                f"{'; '.join(f.formatted_subjects for f in active_fences if f not in plan.fences) or 'none'}."
            )
        for message, blocking_fence in plan.skipped:
            command = blocking_fence and shlex.join(["tenantlane", "release", blocking_fence.name, *connection.flags])
            print_error(f"{message} To remove it: {command}" if command else message, "not released")
        return not plan.skipped

    raise typer.Exit(0 if run_with_client(connection, release_fences) else 1)
