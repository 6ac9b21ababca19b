import asyncio
from typing import Annotated

import typer

from tenantlane.cli import options
from tenantlane.cli.output.terminal import print_json
from tenantlane.cli.output.triage import print_report
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.cluster.sampler import WINDOW_SECONDS
from tenantlane.cluster.triage_session import open_triage_session
from tenantlane.containment.triage_report import build_triage_report
from tenantlane.files.recording import load_samples, save_samples
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.sampling.recording import Recording

_MAX_UNDECIDED_SECONDS = 8.0


def triage(
    seconds: Annotated[
        float, typer.Option("--for", metavar="SECONDS", min=0.5, max=300, help="The minimum sampling duration.")
    ] = 4,
    servers: options.Servers = None,
    save: Annotated[str | None, typer.Option(metavar="FILE", help="Write the samples to a file too.")] = None,
    input_path: Annotated[
        str | None,
        typer.Option("--from", metavar="FILE", help="Read saved samples or a raw dump; no cluster."),
    ] = None,
    output: options.TextOrJson = "text",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Diagnose an incident: its cause, the responsible client, and the recommended action."""
    connection = ConnectionOptions(kubeconfig, context)

    async def collect_samples() -> tuple[Recording, Snapshot | None]:
        async with open_triage_session(connection, servers or [], seconds + WINDOW_SECONDS) as pool:
            await pool.wait_for_samples(seconds, _MAX_UNDECIDED_SECONDS)
            return pool.get_recording(), pool.snapshot

    recording, snapshot = (load_samples(input_path), None) if input_path else asyncio.run(collect_samples())
    (print_json if output == "json" else print_report)(build_triage_report(recording, connection.flags, snapshot))
    if save:
        save_samples(save, recording)
