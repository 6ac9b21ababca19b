from typing import Annotated, Literal

import typer

from tenantlane.analysis import explain as analysis
from tenantlane.apf.identity import impersonate_user
from tenantlane.cli import options
from tenantlane.cli.inputs import SnapshotSource
from tenantlane.cli.output import explanation as formats
from tenantlane.cli.output.audit import print_audit
from tenantlane.cli.request_arguments import parse_resource_request, parse_url_request
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.detection.subjects import get_user_name, parse_client_subject
from tenantlane.errors import ToolError


def explain(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[METHOD URL | VERB RESOURCE | UID]", help="A request, or a UID from a 429's headers."),
    ] = None,
    user: Annotated[
        str | None, typer.Option("--as", metavar="USER", help="A user name, or NAMESPACE/ACCOUNT. Default: you.")
    ] = None,
    groups: Annotated[list[str] | None, typer.Option("--as-group", metavar="GROUP", help="As in kubectl.")] = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", metavar="NS", help="A resource's namespace. Default: default.")
    ] = None,
    all_namespaces: Annotated[bool, typer.Option("--all-namespaces", "-A", help="Across all namespaces.")] = False,
    subresource: Annotated[str | None, typer.Option(metavar="NAME", help="Such as status.")] = None,
    audit_log: options.AuditLogPath = None,
    filenames: options.Filenames = None,
    live: options.Live = False,
    output: Annotated[
        Literal["text", "json", "jsonl"],
        typer.Option("--output", "-o", help="jsonl: one line per request of the audit log."),
    ] = "text",
    kubernetes_version: options.KubernetesVersion = None,
    server_seats: options.ServerSeats = None,
    operator_account: options.OperatorAccount = None,
    kubeconfig: options.Kubeconfig = None,
    context: options.Context = None,
) -> None:
    """Explain how a request is classified, or classify the requests of an audit log.

    Reads the cluster, unless -f or --kubernetes-version is given without --live.
    """
    arguments = arguments or []
    is_request, is_uid = len(arguments) == 2, len(arguments) == 1 and not user
    if (arguments or user) if audit_log else not (is_request or is_uid):
        raise ToolError("give METHOD URL or VERB RESOURCE, or one UID, or --audit-log FILE")
    if output == "jsonl" and not audit_log:
        raise ToolError("-o jsonl requires --audit-log")
    live = live or not (filenames or kubernetes_version)
    if is_request and not user and (groups or not live):
        raise ToolError("give --as USER: it is required offline and with --as-group")
    source = SnapshotSource(
        ConnectionOptions(kubeconfig, context), live, kubernetes_version, server_seats, operator_account
    )
    snapshot, files = source.load(filenames or (), measure_seats=not audit_log)
    files.require_valid()
    files.warn_unresolved_selectors(snapshot)
    if audit_log:
        print_audit(audit_log, snapshot, output)
    elif is_request:
        verb, resource_or_url = arguments
        if resource_or_url.startswith(("/", "http://", "https://")):
            request = parse_url_request(verb, resource_or_url)
        else:
            request = parse_resource_request(
                verb, resource_or_url, "" if all_namespaces else namespace, subresource, source
            )
        identity = (
            impersonate_user(get_user_name(parse_client_subject(user)), tuple(groups or ()))
            if user
            else source.cluster.get_caller()
        )
        formats.print_explanation(
            analysis.explain_request(identity, request, snapshot, has_all_groups=not user), output
        )
    elif explanation := analysis.explain_uid(arguments[0], snapshot, source.connection.flags):
        formats.print_uid(explanation, output)
    else:
        raise ToolError(
            f"no FlowSchema or priority level has the UID {arguments[0]}: it is another cluster's (give --context), "
            "or the object was deleted. To classify a request, give --as USER and VERB RESOURCE"
        )
