"""Finds each API server of a cluster. Each has its server_url queues, and a flood often affects only one."""

from yarl import URL

from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import Client

ENDPOINT_SLICES_PATH = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices"


def parse_server_addresses(options: ConnectionOptions, addresses: list[str]) -> list[ConnectionOptions]:
    """Return connection options for each distinct address."""
    urls = dict.fromkeys(address if "://" in address else f"https://{address}" for address in addresses)
    return [options._replace(server=url) for url in urls]


async def discover_servers(client: Client, options: ConnectionOptions) -> list[ConnectionOptions]:
    """List the endpoints of the Service default/kubernetes, each verified against the kubeconfig's TLS name.

    Returns none if TLS verification is off, because any address in a slice would then receive the credentials.
    """
    credentials = client.credentials
    server_url = URL(credentials.server)
    if server_url.scheme != "https" or not credentials.tls.check_hostname:
        return []
    slices = await client.get(ENDPOINT_SLICES_PATH, labelSelector="kubernetes.io/service-name=kubernetes")
    urls = {
        str(URL.build(scheme="https", host=address, port=port["port"]))
        for item in slices.get("items") or ()
        for port in item.get("ports") or ()
        for endpoint in item.get("endpoints") or ()
        for address in endpoint["addresses"][:1]
        if port.get("port") and endpoint.get("conditions", {}).get("ready") is not False
    }
    return [options._replace(server=url, tls_name=credentials.server_name or server_url.host) for url in sorted(urls)]
