"""etcd, kube-apiserver and the garbage collector, on loopback, in a temporary directory."""

import os
import secrets
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import orjson

from tenantlane.apf import bootstrap
from tenantlane.api.crd import build_crds
from tenantlane.cluster.resources import INCIDENTS, LANES, POLICIES, SCHEMAS
from tenantlane.sandbox.api import SandboxClient
from tenantlane.sandbox.binaries import get_binary_directory, select_etcd
from tenantlane.sandbox.process import LOOPBACK, Process, find_free_port, wait_for


class ControlPlane:
    def __init__(self, version: str | None = None, flags: Sequence[str] = (), *, collect_garbage: bool = True) -> None:
        self.binary_directory = get_binary_directory(version)
        self.etcd_binary = select_etcd(self.binary_directory)
        self._flags, self._collect_garbage = flags, collect_garbage
        self._processes: list[Process] = []
        self.etcd_url, self._peer_url = (f"http://{LOOPBACK}:{find_free_port()}" for _ in range(2))

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="tenantlane-"))
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self._processes):
            process.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def _start(self) -> None:
        self.api = SandboxClient(find_free_port(), self.directory / "certs" / "apiserver.crt", secrets.token_hex(16))
        (self.directory / "tokens.csv").write_text(f"{self.api.token},admin,admin,system:masters\n")
        self.kubeconfig = self.write_kubeconfig("admin", self.api.token)
        self.start_etcd()
        self.apiserver = self.start_apiserver(self.api.port)
        wait_for(lambda: self.api.request("GET", f"{SCHEMAS.path}/{bootstrap.CATCH_ALL.name}").status == 200, "APF")

    @property
    def environment(self) -> dict[str, str]:
        """The environment with KUBECONFIG set to this cluster alone."""
        return os.environ | {"KUBECONFIG": str(self.kubeconfig)}

    def start_process(self, name: str, command: Sequence[str | Path]) -> Process:
        """Start a process that is stopped with the control plane."""
        self._processes = [process for process in self._processes if process.exit_code is None]
        self._processes.append(Process(command, self.directory / f"{name}.log", self.environment))
        return self._processes[-1]

    def start_etcd(self) -> None:
        flags = {
            "data-dir": self.directory / "etcd",
            "listen-client-urls": self.etcd_url,
            "advertise-client-urls": self.etcd_url,
            "listen-peer-urls": self._peer_url,
            "initial-advertise-peer-urls": self._peer_url,
            "initial-cluster": f"default={self._peer_url}",
        }
        self.etcd = self.start_process("etcd", [self.etcd_binary.path, *_format_flags(flags)])

    def start_apiserver(self, port: int) -> Process:
        """Start or restart the server. Another `port` gives a second server on the same etcd."""
        key = self.directory / "certs" / "apiserver.key"  # the server generates it before it signs tokens with it
        flags = {
            "etcd-servers": self.etcd_url,
            "bind-address": LOOPBACK,
            "advertise-address": LOOPBACK,
            "secure-port": port,
            "cert-dir": key.parent,
            "token-auth-file": self.directory / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/24",
            "endpoint-reconciler-type": "none",
        }
        server = self.start_process(
            f"kube-apiserver-{port}", [self.binary_directory / "kube-apiserver", *_format_flags(flags), *self._flags]
        )
        self.api.close()
        probe_client = SandboxClient(port, self.api.ca_path, self.api.token)
        server.wait_until(lambda: probe_client.request("GET", "/readyz").status == 200, "the API server")
        probe_client.close()
        return server

    def install_crds(self) -> None:
        """Also starts the garbage collector: started earlier, it would take 30 s to discover the new kinds."""
        for crd in build_crds():
            self.api.apply(crd)
        for resource in (LANES, POLICIES, INCIDENTS):
            wait_for(lambda r=resource: self.api.request("GET", r.path).status == 200, "the CRDs")  # type: ignore[misc]
        if self._collect_garbage:
            self._collect_garbage = False
            self.start_garbage_collector()

    def start_garbage_collector(self) -> None:
        binary = self.binary_directory / "kube-controller-manager"
        if not binary.exists():
            print(f"{binary} is missing, so a deleted lane's children are not garbage-collected.", file=sys.stderr)
            return
        flags = {
            "kubeconfig": self.kubeconfig,
            "controllers": "garbagecollector",
            "secure-port": 0,
            "leader-elect": "false",
            "kube-api-qps": 500,
            "kube-api-burst": 500,
        }
        self.garbage_collector = self.start_process("kube-controller-manager", [binary, *_format_flags(flags)])

    def write_kubeconfig(self, name: str, token: str, port: int | None = None) -> Path:
        cluster = {
            "server": f"https://{LOOPBACK}:{port or self.api.port}",
            "certificate-authority": str(self.api.ca_path),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": name}}],
        }
        path = self.directory / f"{name}.kubeconfig"
        path.write_bytes(orjson.dumps(config))
        return path


def _format_flags(flags: dict[str, object]) -> list[str]:
    return [f"--{name}={value}" for name, value in flags.items()]
