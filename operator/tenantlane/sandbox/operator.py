"""`tenantlane run` as a child process of the sandbox, observed through its HTTP endpoints and its log."""

import http.client
import sys
from pathlib import Path

from tenantlane.cluster.server_metrics import select_series
from tenantlane.sandbox.control_plane import ControlPlane
from tenantlane.sandbox.process import LOOPBACK, find_free_port


class OperatorProcess:
    def __init__(self, plane: ControlPlane, *flags: str, kubeconfig: Path | None = None) -> None:
        self.port = find_free_port()
        command = [sys.executable, "-m", "tenantlane", "run", f"--listen={LOOPBACK}:{self.port}", *flags]
        self.process = plane.start_process(
            f"operator-{self.port}", [*command, f"--kubeconfig={kubeconfig or plane.kubeconfig}"]
        )

    def get(self, path: str, timeout: float = 10.0) -> tuple[int, bytes]:
        connection = http.client.HTTPConnection(LOOPBACK, self.port, timeout=timeout)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def wait_until_ready(self) -> None:
        self.process.wait_until(lambda: self.get("/readyz")[0] == 200, "the operator to be ready")

    def get_series(self, name: str) -> dict[tuple[str, ...], float]:
        """The samples of metric `name`, keyed by their label values in the order of the label names."""
        samples = select_series(self.get("/metrics")[1], [name + "[{ ]"])
        return {tuple(labels[key] for key in sorted(labels)): value for _, labels, value in samples}
