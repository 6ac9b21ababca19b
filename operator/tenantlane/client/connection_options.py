"""The options that select a cluster and an API server."""

from typing import NamedTuple


class ConnectionOptions(NamedTuple):
    kubeconfig: str | None = None
    context: str | None = None
    server: str | None = None
    """Overrides the kubeconfig's server URL."""
    tls_name: str | None = None
    """The hostname to verify the server's certificate against, if it differs from that of `server`."""

    @property
    def flags(self) -> list[str]:
        """The flags that make a suggested command use the same cluster."""
        values = {"kubeconfig": self.kubeconfig, "context": self.context}
        return [f"--{name}={value}" for name, value in values.items() if value]
