"""One control plane for all loads: its topology, seed objects, extensions and a running operator."""

import os
import time
from collections.abc import Mapping
from contextlib import contextmanager
from datetime import datetime
from types import MappingProxyType
from typing import NamedTuple

import orjson

from tenantlane.cluster.server_metrics import select_series
from tenantlane.sampling.debug_endpoints import parse_levels
from tenantlane.sampling.samples import LEVEL_DUMP_PATH
from tenantlane.sandbox import load_test
from tenantlane.sandbox.api import SandboxClient, create_tls_context
from tenantlane.sandbox.control_plane import ControlPlane
from tenantlane.sandbox.process import LOOPBACK, find_free_port, wait_for
from tests.support.cluster import OPERATOR_LEVEL, Cluster
from tests.support.extensions import start_extensions
from tests.support.http1_transport import Http1Transport
from tests.support.http2_transport import Http2Transport, create_http2_tls_context
from tests.support.load_client import LoadReport
from tests.support.load_generator import run_generators
from tests.support.manifests import make_namespace

TOPOLOGIES = ("one", "two", "one-cpu")
_FLAGS = ("--etcd-count-metric-poll-period=3s",)
"""A LIST's seats follow the object statistics. By default those would omit the seed objects for the first minutes."""
_STATISTICS_METRIC = 'apiserver_storage_objects{resource="configmaps"'
_IDLE_RESPONSE_SECONDS = 0.02
_RBAC_GROUP = "rbac.authorization.k8s.io"


class LimitWrite(NamedTuple):
    offset_seconds: float
    message: str


class Run(NamedTuple):
    seconds: float
    """The planned duration of the load."""
    reports: dict[str, LoadReport]
    limit_writes: list[LimitWrite]
    details: Mapping = MappingProxyType({})
    """What a load has read from the cluster, by name."""

    @property
    def rejection_count(self):
        return sum(report.rejection_count for report in self.reports.values())


class _SingleCpuControlPlane(ControlPlane):
    def start_process(self, name, command):
        launcher = ["env", "GOMAXPROCS=1", "taskset", "--cpu-list", str(max(os.sched_getaffinity(0)))]
        return super().start_process(name, [*launcher, *command] if name.startswith("kube-apiserver") else command)


@contextmanager
def start_testbed(topology, duration_scale=1.0):
    with (_SingleCpuControlPlane if topology == "one-cpu" else ControlPlane)(flags=_FLAGS) as plane:
        cluster, servers = Cluster(plane, audit_log=None), [plane.api]
        server_processes = [plane.apiserver]
        load_test.create_seed_objects(plane.api)
        plane.install_crds()
        cluster.install_rbac()
        if topology == "two":
            servers.append(SandboxClient(find_free_port(), plane.api.ca_path, plane.api.token))
            server_processes.append(plane.start_apiserver(servers[-1].port))
        start_extensions(plane, servers)
        yield Testbed(cluster, servers, server_processes, duration_scale)


class Testbed:
    def __init__(self, cluster, servers, server_processes, duration_scale):
        self.cluster, self.plane, self.api = cluster, cluster.plane, cluster.api
        self.servers = servers
        """An admin client for each API server."""
        self.server_processes = server_processes
        self._duration_scale = duration_scale
        self._http1_tls = create_tls_context(self.api.ca_path)
        self._http2_tls = create_http2_tls_context(self.api.ca_path)

    def start_operator(self, *flags):
        addresses = [f"--server=https://{LOOPBACK}:{server.port}" for server in self.servers]
        self.operator = self.cluster.start_operator(
            "--log-format=json", *flags, *addresses if len(addresses) > 1 else ()
        )

    def restart_servers(self):
        """Return as soon as they are ready."""
        for server, process in zip(self.servers, self.server_processes, strict=True):
            process.stop()
            server.close()
        self.server_processes = [self.plane.start_apiserver(server.port) for server in self.servers]
        self.plane.apiserver = self.server_processes[0]

    def wait_for_statistics(self):
        wait_for(
            lambda: min(self.read_metric(_STATISTICS_METRIC)) >= load_test.CONFIG_MAP_COUNT,
            "the statistics of the seed objects",
            interval=0.5,
        )
        self.wait_until_drained()

    def scale_duration(self, seconds):
        return seconds * self._duration_scale

    def create_namespace(self, name):
        """Its ServiceAccounts may do anything."""
        self.api.create(make_namespace(name))
        header = {"apiVersion": f"{_RBAC_GROUP}/v1", "kind": "ClusterRoleBinding", "metadata": {"name": name}}
        role = {"apiGroup": _RBAC_GROUP, "kind": "ClusterRole", "name": "cluster-admin"}
        accounts = {"apiGroup": _RBAC_GROUP, "kind": "Group", "name": f"system:serviceaccounts:{name}"}
        self.api.create(header | {"roleRef": role, "subjects": [accounts]})

    def create_token(self, namespace, account):
        return self.api.create_service_account(namespace, account).token

    def create_transports(self, token, count, *, http2=True, **options):
        """Consecutive transports connect to different servers."""
        transport_type, tls = (Http2Transport, self._http2_tls) if http2 else (Http1Transport, self._http1_tls)
        ports = [self.servers[index % len(self.servers)].port for index in range(count)]
        return [transport_type(port, tls, token, **options) for port in ports]

    def read_metric(self, prefix):
        """For each server, the sum of the series that start with `prefix`."""
        expositions = (server.request("GET", "/metrics").body for server in self.servers)
        return [sum(value for *_, value in select_series(exposition, [prefix])) for exposition in expositions]

    def run_load(self, seconds, **generators):
        """Return once the generators have ended and the servers have drained."""
        log_offset = self.operator.process.log.stat().st_size
        reports = run_generators(list(generators.values()))
        self.wait_until_drained()
        writes = self._read_limit_writes(log_offset, time.time() - reports[0].get_elapsed_seconds())
        return Run(seconds, dict(zip(generators, reports, strict=True)), writes)

    def wait_until_drained(self):
        def is_drained(server):
            started = time.monotonic()
            levels = parse_levels(server.request("GET", LEVEL_DUMP_PATH).body.decode())
            counts = [count for name, count in levels.items() if name not in ("exempt", OPERATOR_LEVEL)]
            is_busy = any(count.waiting or count.executing for count in counts)
            return not is_busy and time.monotonic() - started < _IDLE_RESPONSE_SECONDS

        self.operator.process.wait_until(lambda: all(map(is_drained, self.servers)), "the servers to drain")

    def _read_limit_writes(self, log_offset, start_timestamp):
        lines = self.operator.process.log.read_bytes()[log_offset:].split(b"\n")[:-1]
        entries = [orjson.loads(line) for line in lines if b'"msg":"The limit of ' in line]
        return [LimitWrite(datetime.fromisoformat(e["time"]).timestamp() - start_timestamp, e["msg"]) for e in entries]
