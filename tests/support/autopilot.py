"""Reads the autopilot's incidents and fences from a cluster, and starts a second API server."""

from contextlib import contextmanager

from tenantlane.cluster.endpoints import ENDPOINT_SLICES_PATH
from tenantlane.cluster.resources import INCIDENTS, LANES
from tenantlane.lanes.lane import INCIDENT_LABEL
from tenantlane.sandbox.api import SandboxClient
from tenantlane.sandbox.process import LOOPBACK, find_free_port


def list_incidents(api):
    return [item["status"] for item in api.get(INCIDENTS.path)["items"]]


def list_incident_timelines(api):
    """Each incident's phase, cause, subject and actions."""
    return [
        (status["phase"], status["cause"], status.get("subject"), [entry["action"] for entry in status["timeline"]])
        for status in list_incidents(api)
    ]


def list_fences(api):
    return [item["metadata"] for item in api.get(f"{LANES.path}?labelSelector={INCIDENT_LABEL}")["items"]]


@contextmanager
def run_second_server(plane):
    """Run another API server on the same etcd, with both in EndpointSlices. Yields the admin's connection to it."""
    port = find_free_port()
    server = plane.start_apiserver(port)
    for server_port in (plane.api.port, port):
        metadata = {"name": f"kubernetes-{server_port}", "labels": {"kubernetes.io/service-name": "kubernetes"}}
        fields = {"addressType": "FQDN", "endpoints": [{"addresses": [LOOPBACK]}], "ports": [{"port": server_port}]}
        plane.api.request("POST", ENDPOINT_SLICES_PATH, fields | {"metadata": metadata}).json()
    try:
        yield SandboxClient(port, plane.api.ca_path, plane.api.token)
    finally:
        plane.api.request("DELETE", ENDPOINT_SLICES_PATH)
        server.stop()
