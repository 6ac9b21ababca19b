from typing import Annotated, Literal

import typer

from tenantlane.analysis.lane_import import ImportResult, import_schema
from tenantlane.cli import options
from tenantlane.cli.inputs import SnapshotSource
from tenantlane.cli.output.layout import wrap_text
from tenantlane.cli.output.terminal import get_output_width, print_error, print_json, print_verbatim
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.files.yaml_dialect import to_yaml


def import_(
    flowschema: Annotated[str, typer.Argument(metavar="FLOWSCHEMA", help="The name of a hand-written FlowSchema.")],
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The lane's name. Default: the schema's.")
    ] = None,
    filenames: options.Filenames = None,
    live: options.Live = False,
    output: Annotated[Literal["yaml", "json"], typer.Option("--output", "-o", help="The output format.")] = "yaml",
    kubernetes_version: options.KubernetesVersion = None,
    server_seats: options.ServerSeats = None,
    operator_account: options.OperatorAccount = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Print a hand-written FlowSchema and its level as a TenantLane. Nothing is applied."""
    live = live or not filenames
    source = SnapshotSource(
        ConnectionOptions(kubeconfig, context), live, kubernetes_version, server_seats, operator_account
    )
    snapshot, files = source.load(filenames or ())
    files.require_valid()
    files.warn_unresolved_selectors(snapshot)
    result = import_schema(flowschema, snapshot, name)
    if output == "json":
        summaries = {"moves": [m.to_dict() for m in result.moves], "findings": [f.to_dict() for f in result.findings]}
        print_json(vars(result) | summaries)
    elif result.lane:
        for title, lines in _format_comments(result).items():
            if lines:
                print_verbatim(f"# {title}")
            for line in lines:
                for part in wrap_text(line, get_output_width() - len("#   ")):
                    print_verbatim(f"#   {part}")
        typer.echo(to_yaml([result.lane]), nl=False)
    if result.refusal:
        print_error(result.refusal)
        raise typer.Exit(1)


def _format_comments(result: ImportResult) -> dict[str, list[str]]:
    moves = (move.to_dict() for move in result.moves)
    rerouted = [f"- {m['subject']}: {m['example']} goes to {m['to']}, not {m['from']}." for m in moves]
    return {
        "Differences": [f"- {line}" for line in result.differences],
        "Routing changes": rerouted or ["None."] * bool(result.seats),
        "Inherited findings": [f"- {finding.rule}: {finding.message} {finding.fix}" for finding in result.findings],
        "Migration steps": [f"{number}. {step}" for number, step in enumerate(result.steps, 1)],
    }
