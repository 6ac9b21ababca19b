"""Options that several commands share."""

from typing import Annotated, Literal

import typer

Kubeconfig = Annotated[
    str | None,
    typer.Option("--kubeconfig", metavar="FILE", help="The kubeconfig. Default: KUBECONFIG, then ~/.kube/config."),
]
Context = Annotated[str | None, typer.Option("--context", metavar="NAME", help="The kubeconfig's context to use.")]
Paths = Annotated[list[str], typer.Argument(metavar="PATH...", help="Files and directories; - is standard input.")]
Filenames = Annotated[
    list[str] | None, typer.Option("--filename", "-f", metavar="PATH", help="Use these files in place of the cluster.")
]
Live = Annotated[bool, typer.Option("--live", help="Overlay the files on the cluster, not on the bootstrap objects.")]
KubernetesVersion = Annotated[
    str | None,
    typer.Option(
        "--kubernetes-version",
        metavar="VERSION",
        help="The target version, as in 1.31 or 1.31-eks. Default: the cluster's, else 1.34.",
    ),
]
ServerSeats = Annotated[
    int | None,
    typer.Option(
        "--server-seats",
        metavar="N",
        min=1,
        max=1_000_000,
        help="The sum of the server's two inflight limits. Default: measured on a cluster, else 600.",
    ),
]
OperatorAccount = Annotated[
    str | None,
    typer.Option(
        "--operator-account",
        metavar="NS/NAME",
        envvar="TENANTLANE_OPERATOR_ACCOUNT",
        help="The operator's account, which no lane may match. Default: tenantlane-system/tenantlane.",
    ),
]
FailOn = Annotated[
    Literal["error", "warning", "info", "never"],
    typer.Option("--fail-on", help="Exit with 1 at or above this severity."),
]
TextOrJson = Annotated[Literal["text", "json"], typer.Option("--output", "-o", help="The output format.")]
AuditLogPath = Annotated[
    list[str] | None,
    typer.Option(
        "--audit-log",
        metavar="FILE",
        help="An audit log or provider export, gzipped or not; a directory of them; - is standard input. Repeatable.",
    ),
]
Servers = Annotated[
    list[str] | None,
    typer.Option(
        "--server", metavar="URL", help="An API server's address, in place of the kubeconfig's. Repeat it for each."
    ),
]
