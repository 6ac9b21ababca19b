import time
from typing import Annotated, Literal

import typer

from tenantlane.apf.meta import Json
from tenantlane.apf.names import find_closest_name
from tenantlane.api.incident import Incident
from tenantlane.cli import options
from tenantlane.cli.output.incidents import build_detail_sections, build_list_sections, format_markdown, print_text
from tenantlane.cli.output.terminal import print_error, print_json
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import ApiError, run_with_client
from tenantlane.cluster.containment_state import read_containment_state
from tenantlane.containment.containment_lanes import get_active_fences
from tenantlane.errors import ToolError


def incidents(
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="The name of a FlowIncident or of its fence.")
    ] = None,
    output: Annotated[
        Literal["text", "json", "markdown"], typer.Option("--output", "-o", help="The output format.")
    ] = "text",
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """List the active fences and the recorded incidents, or print one incident's timeline."""
    state = run_with_client(
        ConnectionOptions(kubeconfig, context), lambda client: read_containment_state(client, include_caller=False)
    )
    if isinstance(state.incident_listing, ApiError):
        raise state.incident_listing
    if not state.incident_listing.is_served:
        print_error("the FlowIncident CRD is not installed, so no incident is recorded", "note")
    records = sorted(state.incidents.values(), key=lambda record: (-(record.status.started_at or 0), record.name))
    if name is None:
        fences = get_active_fences(state.snapshot)
        data = {"fences": [fence.get_summary() for fence in fences], "incidents": [*map(_serialize_incident, records)]}
        page = "", "", build_list_sections(fences, records, time.time())
    else:
        record = _find_incident(name, records)
        data = _serialize_incident(record)
        page = f"{record.kind} {record.name}", record.status.summary, build_detail_sections(record.status, time.time())
    if output == "json":
        print_json(data)
    elif output == "markdown":
        typer.echo("\n".join(format_markdown(*page)))
    else:
        print_text(*page)


def _find_incident(name: str, records: list[Incident]) -> Incident:
    for record in records:
        if name in (record.name, record.status.fence):
            return record
    closest_name = find_closest_name(name, [record.name for record in records])
    hint = f"did you mean {closest_name}?" if closest_name else "list them with no NAME"
    raise ToolError(f"there is no FlowIncident {name}: {hint}")


def _serialize_incident(record: Incident) -> Json:
    return {"name": record.name, **record.status.dump()}
