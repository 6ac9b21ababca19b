from typing import Annotated, Literal

import typer

from tenantlane.cli import options
from tenantlane.cli.inputs import SnapshotSource
from tenantlane.cli.output import findings as formats
from tenantlane.cli.output.terminal import print_error, print_json, print_message
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.guardrails.evaluator import Evaluator
from tenantlane.text import pluralize


def lint(
    paths: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[PATH...]", help="Files and directories; - is standard input. With none, the cluster is checked."
        ),
    ] = None,
    live: options.Live = False,
    output: Annotated[
        Literal["text", "json", "sarif", "github"], typer.Option("--output", "-o", help="The output format.")
    ] = "text",
    fail_on: options.FailOn = "error",
    kubernetes_version: options.KubernetesVersion = None,
    server_seats: options.ServerSeats = None,
    operator_account: options.OperatorAccount = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Find silent APF misconfigurations in files or in a cluster."""
    source = SnapshotSource(
        ConnectionOptions(kubeconfig, context), live or not paths, kubernetes_version, server_seats, operator_account
    )
    snapshot, files = source.load(paths or ())
    if source.live and snapshot.lanes:
        snapshot = source.cluster.load_named_subjects(snapshot)
    evaluation = Evaluator().evaluate(snapshot, files.findings, creation_order_known=source.live)
    findings = formats.locate_findings(evaluation.findings, files)
    notes = [
        f"TenantLane {name}: {note}" for name, result in evaluation.admission_results.items() for note in result.notes
    ]
    for error in files.errors:
        print_error(str(error))
    if output == "json":
        print_json({"findings": findings, "notes": notes, "errors": [error._asdict() for error in files.errors]})
    else:
        for note in notes:
            print_error(note, "note")
    if output == "sarif":
        print_json(formats.build_sarif_report(findings, files))
    elif output == "github":
        for line in formats.format_github_annotations(findings, files.errors):
            print(line)
    elif output == "text" and (files.object_count or not paths):
        formats.print_findings(findings)
        checked = [pluralize(files.object_count, "object")] * bool(paths) + ["the cluster"] * source.live
        counts = formats.format_severity_counts(findings)
        print_message(f"Checked {' over '.join(checked)} for Kubernetes 1.{snapshot.server.minor}: {counts}.")
    raise typer.Exit(2 if files.errors else int(formats.should_fail(evaluation.findings, fail_on)))
