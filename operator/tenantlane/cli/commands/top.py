import asyncio
import itertools
from contextlib import suppress
from typing import Annotated

import typer
from rich.console import Group
from rich.live import Live
from rich.text import Text

from tenantlane.cli import options
from tenantlane.cli.output.terminal import print_lines
from tenantlane.cli.output.triage import format_top_frame
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.cluster.sampler import WINDOW_SECONDS
from tenantlane.cluster.triage_session import open_triage_session
from tenantlane.containment.triage_report import build_triage_report
from tenantlane.errors import ToolError
from tenantlane.text import escape_unprintable


def top(
    interval: Annotated[float, typer.Option(metavar="SECONDS", min=0.5, max=300, help="The refresh interval.")] = 2,
    count: Annotated[int | None, typer.Option(metavar="N", min=1, help="Exit after N refreshes.")] = None,
    servers: options.Servers = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Watch levels and clients in a live table. Ctrl-C exits."""

    async def refresh_frames(live: Live) -> None:
        async with open_triage_session(
            ConnectionOptions(kubeconfig, context), servers or [], max(interval, WINDOW_SECONDS)
        ) as pool:
            for frame_index in range(count) if count else itertools.count():
                await pool.wait_for_samples(interval)
                try:
                    report = build_triage_report(pool.get_recording(), snapshot=pool.snapshot)
                    frame = format_top_frame(report, live.console)
                except ToolError as error:
                    if not frame_index:
                        raise
                    frame = [Text(escape_unprintable(str(error)), "red")]  # the server may restart during an incident
                if live.console.is_terminal:
                    live.update(Group(*frame), refresh=True)
                else:
                    print_lines(frame)

    with suppress(KeyboardInterrupt), Live(Text(), auto_refresh=False) as live:
        asyncio.run(refresh_frames(live))
