import asyncio
from typing import Annotated, Literal

import typer

from tenantlane.apf.names import is_dns_label
from tenantlane.cli.options import Context, Kubeconfig, Servers
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.controllers.main import get_operator_namespace, run_operator
from tenantlane.controllers.operator import OperatorConfig
from tenantlane.runtime.logs import configure_logs


def run(
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Address for /metrics, /healthz and /readyz.")] = (
        "127.0.0.1:8080"
    ),
    observe_only: Annotated[bool, typer.Option("--observe-only", help="Report only; write nothing.")] = False,
    namespace: Annotated[
        str | None,
        typer.Option(metavar="NS", help="The Lease's namespace. Default: the pod's, else tenantlane-system."),
    ] = None,
    default_policy: Annotated[
        bool, typer.Option(help="Create a default GuardrailPolicy if none exists, to hold the summary.")
    ] = True,
    default_lane: Annotated[
        bool, typer.Option("--default-lane", help="Turn the default lane on, whatever the GuardrailPolicy says.")
    ] = False,
    servers: Servers = None,
    log_format: Annotated[Literal["plain", "json"], typer.Option(help="The log format.")] = "plain",
    verbose: Annotated[bool, typer.Option("--verbose", help="Include kopf's log messages.")] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
) -> None:
    """Run the operator."""
    host, colon, port = listen.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise typer.BadParameter(f"{listen!r} is not HOST:PORT, as in 127.0.0.1:8080", param_hint="--listen")
    if namespace is not None and not is_dns_label(namespace):
        raise typer.BadParameter(f"{namespace!r} is not a valid namespace name", param_hint="--namespace")

    configure_logs(json=log_format == "json", verbose=verbose)
    connection = ConnectionOptions(kubeconfig, context)
    settings = OperatorConfig(
        connection,
        namespace or get_operator_namespace(),
        observe_only,
        default_policy,
        tuple(servers or ()),
        default_lane,
    )
    asyncio.run(run_operator(settings, host.strip("[]"), int(port)))
