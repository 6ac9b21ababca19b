"""Load tests in the sandbox: seed data, and a flood from one tenant."""

import random
import secrets
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import orjson

from tenantlane.sandbox.api import SandboxClient
from tenantlane.sandbox.control_plane import ControlPlane
from tenantlane.sandbox.process import wait_for

CONFIG_MAP_COUNT, CONFIG_MAP_BYTES = 1500, 2048
DEFAULT_CONNECTIONS = 150
LIST_PATH = "/api/v1/configmaps"
CACHED_LIST_PATH = f"{LIST_PATH}?resourceVersion=0"
"""Served from the watch cache on any etcd. `LIST_PATH` is too, from Kubernetes 1.31 with etcd 3.5.13 or later."""
OBJECT_PATH = "/api/v1/namespaces/data/configmaps/data-0"
SMALL_LIST_PATH = "/api/v1/namespaces/data/serviceaccounts"
TENANT_RBAC_RULES = (
    {"apiGroups": [""], "resources": ["serviceaccounts"], "verbs": ["list"]},
    {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch", "patch"]},
    {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["get"]},
)
LEASE_PATH = "/apis/coordination.k8s.io/v1/namespaces/data/leases/leader"
STARTED_MESSAGE = "the load has started"


class LoadSpec(NamedTuple):
    """Connections that each repeat a request.

    Placeholders in `path`, `body` and `user`: `{n}` is the connection's index, `{turn}` the request's index on that
    connection, `{any}` the index of a random ConfigMap, and `{second}` the monotonic clock in whole seconds.
    """

    path: str = CACHED_LIST_PATH
    connections: int = DEFAULT_CONNECTIONS
    method: str = "GET"
    body: str | None = None
    think_time_seconds: float = 0.0
    """The mean time from a response to the next request."""
    user: str = ""
    """The user to impersonate."""
    request_count: int | None = None
    """Each connection stops after this many requests."""
    watch_afterwards: bool = False
    """After its last request each connection watches `path`, as an informer does."""
    ramp_up_seconds: float = 0.0
    """The connections start evenly spaced over this many seconds."""


def create_seed_objects(api: SandboxClient) -> None:
    """Create the ConfigMaps that a flood lists, and a Lease."""
    api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "data"}})
    lease = {"namespace": "data", "name": "leader"}
    api.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": lease})

    def create_config_maps(first_index: int) -> None:
        connection, rng = api.with_token(api.token), random.Random(first_index)
        for index in range(first_index, CONFIG_MAP_COUNT, 4):
            metadata = {"namespace": "data", "name": f"data-{index}"}
            data = {"payload": rng.randbytes(CONFIG_MAP_BYTES // 2).hex()}
            connection.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
        connection.close()

    with ThreadPoolExecutor() as pool:
        list(pool.map(create_config_maps, range(4)))


@contextmanager
def run_flood(
    plane: ControlPlane, client: SandboxClient, load: LoadSpec | Sequence[LoadSpec], seconds: float = 180
) -> Iterator[None]:
    """Generate `load` from a separate process until the block exits or `seconds` have elapsed."""
    loads = [entry._asdict() for entry in ([load] if isinstance(load, LoadSpec) else load)]
    config_path = plane.directory / f"flood-{secrets.token_hex(4)}.json"
    config = {
        "port": client.port,
        "token": client.token,
        "authority": str(client.ca_path),
        "seconds": seconds,
    }
    config_path.write_bytes(orjson.dumps(config | {"loads": loads}))
    process = plane.start_process(
        config_path.stem, [sys.executable, "-m", "tenantlane.sandbox.closed_loop_load", config_path]
    )
    try:
        wait_for(
            lambda: STARTED_MESSAGE in process.log.read_text(), f"the load process, which logs to {process.log}", 90
        )
        yield
    finally:
        process.stop()
