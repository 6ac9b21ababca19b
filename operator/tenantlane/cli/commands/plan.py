from typing import Annotated, Literal

import typer

from tenantlane.analysis.plan import make_plan
from tenantlane.capacity.prediction import predict_impact
from tenantlane.cli import options
from tenantlane.cli.inputs import SnapshotSource, read_files
from tenantlane.cli.output import plans
from tenantlane.cli.output.findings import should_fail
from tenantlane.cli.output.prediction import add_prediction
from tenantlane.cli.output.terminal import print_error
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.files.audit_log import AuditReader
from tenantlane.guardrails.overlay import simulate_apply, simulate_delete
from tenantlane.lanes.simulate_reconcile import simulate_reconcile


def plan(
    paths: options.Paths,
    live: options.Live = False,
    before: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH", help="The same files before the change. Objects found only there count as deleted."
        ),
    ] = None,
    audit_log: options.AuditLogPath = None,
    output: Annotated[
        Literal["text", "json", "markdown"], typer.Option("--output", "-o", help="The output format.")
    ] = "text",
    fail_on: options.FailOn = "error",
    kubernetes_version: options.KubernetesVersion = None,
    server_seats: options.ServerSeats = None,
    operator_account: options.OperatorAccount = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Show what applying files would do to seats, routing, the budget and the findings."""
    source = SnapshotSource(
        ConnectionOptions(kubeconfig, context), live, kubernetes_version, server_seats, operator_account
    )
    base = source.load_base()
    old_files = read_files(before or (), base, allow_empty=True)
    new_files = read_files(paths, base, allow_empty=bool(old_files.object_count))
    for error in (*old_files.errors, *new_files.errors):
        print_error(str(error))
    if old_files.errors or new_files.errors:  # skipping a file would show its objects as deleted
        raise typer.Exit(2)
    base = source.with_namespaces(base, old_files, new_files)
    start = simulate_reconcile(base if live else simulate_apply(base, old_files.objects.values()))
    removed = [obj for key, obj in old_files.objects.items() if key not in new_files.documents]
    rejected_keys = {(finding.kind, finding.name) for finding in new_files.findings}
    end = simulate_reconcile(
        simulate_apply(
            simulate_delete(start, removed), (obj for key, obj in new_files.objects.items() if key not in rejected_keys)
        )
    )
    if live:
        start, end = map(source.cluster.load_named_subjects, (start, end))
    # An edit of an object that the server already rejects is rejected too, so that finding counts as new.
    edited_keys = {
        key
        for key in rejected_keys
        if key in old_files.documents and old_files.documents[key].manifest != new_files.documents[key].manifest
    }
    existing_findings = [finding for finding in old_files.findings if (finding.kind, finding.name) not in edited_keys]
    reader = AuditReader(audit_log, start, end) if audit_log else None
    prediction = predict_impact(reader.read(), start, end) if reader else None
    result = make_plan(
        start, end, existing_findings, [*new_files.findings, *(prediction.findings if prediction else ())]
    )
    plans.print_plan(add_prediction(plans.serialize_plan(result, new_files), prediction, end), output)
    if reader:
        reader.raise_if_incomplete()
    raise typer.Exit(int(result.has_rejections or should_fail(result.added_findings, fail_on)))
