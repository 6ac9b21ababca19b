"""Options and incident recording shared by `contain` and `release`."""

from typing import Annotated

import typer

from tenantlane.cli.output.terminal import print_error, print_message
from tenantlane.client.transport import ApiError, Client
from tenantlane.cluster.containment_state import ContainmentState
from tenantlane.cluster.incident_store import write_incident_patches
from tenantlane.containment.incident_records import IncidentPatch
from tenantlane.errors import ToolError

Groups = Annotated[
    list[str] | None, typer.Option("--group", metavar="GROUP", help="A group's members. Repeat it for each group.")
]
LiteralUser = Annotated[
    bool, typer.Option("--user", help="Each SUBJECT is a user name, although it looks like NAMESPACE/ACCOUNT.")
]
Reason = Annotated[str, typer.Option("--reason", metavar="TEXT", help="The reason to record.")]


async def record_patches(client: Client, state: ContainmentState, patches: list[IncidentPatch]) -> None:
    """Write the patches if the FlowIncident CRD is installed. A failure is only a warning."""
    try:
        if isinstance(state.incident_listing, ApiError):
            raise state.incident_listing
        if state.incident_listing.is_served:
            for incident in await write_incident_patches(
                client, lambda request: client.write_with_retries(*request), state.incidents, patches
            ):
                print_message(f"Recorded in FlowIncident {incident.name}.")
    except ToolError as error:
        print_error(f"failed to record a FlowIncident: {error}", "warning")
