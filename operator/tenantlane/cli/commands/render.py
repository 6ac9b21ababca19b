from typing import Annotated, Literal

import typer

from tenantlane.analysis.default_lane import get_limit_notes
from tenantlane.apf.codec import dump_manifest
from tenantlane.apf.objects import FlowSchema
from tenantlane.cli import options
from tenantlane.cli.inputs import SnapshotSource
from tenantlane.cli.output.terminal import print_error, print_json
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.errors import ToolError
from tenantlane.files.yaml_dialect import to_yaml
from tenantlane.guardrails.evaluator import Evaluator
from tenantlane.lanes import children
from tenantlane.lanes.admission_result import Reason
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.resolved_spec import DEFAULT_LANE


def render(
    paths: options.Paths,
    live: options.Live = False,
    output: Annotated[Literal["yaml", "json"], typer.Option("--output", "-o", help="The output format.")] = "yaml",
    kubernetes_version: options.KubernetesVersion = None,
    operator_account: options.OperatorAccount = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Print the priority levels and FlowSchemas generated from lanes, and from a policy's default lane."""
    source = SnapshotSource(ConnectionOptions(kubeconfig, context), live, kubernetes_version, operator=operator_account)
    snapshot, files = source.load(paths, measure_seats=False)
    files.require_valid()
    names = [name for kind, name in files.objects if kind == Lane.kind and name in snapshot.lanes]
    if files.enables_default_lane and DEFAULT_LANE not in names:
        names.append(DEFAULT_LANE)
    if not names:
        raise ToolError(f"there is no TenantLane in {', '.join(paths)}, and no policy there enables the default lane")
    admission_results, has_rejection = Evaluator().evaluate(snapshot).admission_results, False
    objects: dict[tuple[str, str], children.Child] = {}  # by name, since lanes share the Lease level
    for name in filter(admission_results.__contains__, names):
        result = admission_results[name]
        if result.reason is Reason.SUSPENDED:
            print_error(f"TenantLane {name} is suspended, so nothing is written for it.", "note")
        elif result.reason.is_stalled:
            print_error(f"TenantLane {name}: {result.reason}: {result.cause}. {result.fix}")
        for note in (*result.notes, *(get_limit_notes(snapshot) if name == DEFAULT_LANE else ())):
            print_error(f"TenantLane {name}: {note}", "error" if result.unresolved else "note")
        has_rejection |= result.reason.is_stalled or result.unresolved
        if result.resolved_spec and not result.unresolved:
            objects |= {
                (o.kind, o.name): o
                for o in children.render_children(snapshot.lanes[name], result.resolved_spec, snapshot)
            }
    manifests = [dump_manifest(obj) for obj in sorted(objects.values(), key=lambda obj: isinstance(obj, FlowSchema))]
    if output == "json":
        print_json({"apiVersion": "v1", "kind": "List", "items": manifests})
    else:
        typer.echo(to_yaml(manifests), nl=False)
    raise typer.Exit(int(has_rejection))
