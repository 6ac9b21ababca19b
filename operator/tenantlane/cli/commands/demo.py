import shlex
import signal
from typing import Annotated

import typer

from tenantlane.cli.demo_scenario import DemoScenario
from tenantlane.cli.output.terminal import print_heading, print_message, print_verbatim
from tenantlane.sandbox.control_plane import ControlPlane


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Keep the cluster and operator running until Ctrl-C.")] = False,
    kubernetes_version: Annotated[
        str | None, typer.Option(metavar="VERSION", help="The control plane's version. Default: 1.34.")
    ] = None,
) -> None:
    """Flood a real local control plane, watch the operator fence the flood, and detect two misconfigurations."""
    signal.signal(signal.SIGHUP, signal.default_int_handler)
    print_message("Starting etcd, kube-apiserver and the operator on 127.0.0.1 ...")
    with ControlPlane(kubernetes_version) as plane:
        print_message(f"Using {plane.etcd_binary}.")
        scenario = DemoScenario(plane)
        scenario.run()
        if keep:
            print_heading("The cluster and the operator keep running until Ctrl-C. In another terminal:")
            print_verbatim(f"export KUBECONFIG={shlex.quote(str(plane.kubeconfig))}")
            print_verbatim(f'export PATH={shlex.quote(str(plane.binary_directory))}:"$PATH"  # for kubectl')
            print_verbatim(f"curl http://127.0.0.1:{scenario.operator.port}/metrics")
            signal.pause()
