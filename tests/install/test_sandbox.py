"""The sandbox: its choice of binaries, and its cleanup however the demo ends."""

import json
import os
import signal
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import pytest

from tenantlane.cluster.server_metrics import select_series
from tenantlane.sandbox.binaries import ASSETS_VARIABLE, get_binary_directory, select_etcd
from tenantlane.sandbox.control_plane import ControlPlane
from tenantlane.sandbox.process import wait_for
from tests.support.cli import run_cli
from tests.support.cluster import skip_unless_ci, wait_until


def find_processes(directory):
    def read_command_line(path):
        try:
            return path.read_text(errors="replace")
        except OSError:
            return ""

    return [text for text in map(read_command_line, Path("/proc").glob("[0-9]*/cmdline")) if str(directory) in text]


def start_demo(directory, *flags):
    """Resets SIGINT first: under a shell's background job the demo would inherit SIG_IGN, and never exit."""
    command, env = [sys.executable, "-m", "tenantlane", "demo", *flags], os.environ | {"TMPDIR": str(directory)}
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True)


@pytest.mark.parametrize(
    "signal_number",
    [
        signal.SIGINT,
        *(pytest.param(signal_number, marks=pytest.mark.slow) for signal_number in (signal.SIGTERM, signal.SIGKILL)),
    ],
    ids=lambda signal_number: signal_number.name,
)
def test_no_process_outlives_an_interrupted_demo(tmp_path, signal_number):
    with start_demo(tmp_path) as process:
        try:
            wait_for(lambda: len(find_processes(tmp_path)) >= 4, "the control plane and the operator", 90)
        finally:
            process.send_signal(signal_number)
    wait_until(lambda: find_processes(tmp_path), [])
    assert signal_number == signal.SIGKILL or not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.flood
def test_the_demo_prints_every_step_and_keeps_a_working_cluster(tmp_path):
    with start_demo(tmp_path, "--keep") as process:
        try:
            lines = list(takewhile(lambda line: not line.startswith("curl"), process.stdout))
            kubeconfig = next(line for line in lines if line.startswith("export KUBECONFIG=")).partition("=")[2].strip()
            findings = run_cli("lint", "-o", "json", kubeconfig=kubeconfig).findings()
        finally:
            process.send_signal(signal.SIGINT)
    assert findings == [("dangling", "reports"), ("exempt-route", "dashboard")]
    for fragment in ("flood, stock", "flood, default lane", "Timeline", "flood, one TenantLane", "mean lane-batch?"):
        assert fragment in "".join(lines)
    assert find_processes(tmp_path) == list(tmp_path.iterdir()) == []


def test_user_supplied_binaries_are_validated_and_used(tmp_path, monkeypatch):
    binaries = get_binary_directory()
    monkeypatch.setenv(ASSETS_VARIABLE, str(tmp_path))
    assert f"{ASSETS_VARIABLE} is {tmp_path}, which has no etcd" in run_cli("demo").err
    for binary in ("etcd", "kube-apiserver"):
        (tmp_path / binary).symlink_to(binaries / binary)
    with ControlPlane() as plane:
        plane.install_crds()
        assert (plane.binary_directory, plane.api.request("GET", "/readyz").status) == (tmp_path, 200)
        assert plane.etcd_binary.path == tmp_path / "etcd"


@pytest.mark.parametrize(
    ("version", "is_selected"), [("3.5.13", True), ("3.10.0", True), ("3.5.9", False), ("3.4.16", False), ("", False)]
)
def test_the_etcd_on_path_is_selected_from_3_5_13(tmp_path, monkeypatch, version, is_selected):
    on_path, bundled = tmp_path / "path" / "etcd", tmp_path / "bundled" / "etcd"
    for path, printed_version in ((on_path, version), (bundled, "3.4.16")):
        path.parent.mkdir()
        path.write_text(f"#!/bin/sh\necho 'etcd Version: {printed_version}'\n")
        path.chmod(0o755)
    monkeypatch.setenv("PATH", str(on_path.parent))
    fallback = f"etcd 3.4.16 ({bundled}; WatchList needs 3.5.13 or later on PATH)"
    assert str(select_etcd(bundled.parent)) == (f"etcd {version} ({on_path})" if is_selected else fallback)


def test_the_server_supports_watch_list_and_consistent_reads_from_its_cache():
    def stream_initial_events():
        query = "watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
        body = plane.api.request("GET", f"/api/v1/namespaces?{query}&timeoutSeconds=2").body
        events = [json.loads(line) for line in body.splitlines()]
        names = [event["object"]["metadata"]["name"] for event in events if event.get("type") == "ADDED"]
        return "kube-system" in names, b'"k8s.io/initial-events-end":"true"' in body

    def count_consistent_reads():
        pattern = 'apiserver_watch_cache_consistent_read_total{[^}]*resource="namespaces",success="true"'
        return sum(value for *_, value in select_series(plane.api.request("GET", "/metrics").body, [pattern]))

    plane = ControlPlane("1.34")
    if not plane.etcd_binary.supports_watch_list:
        skip_unless_ci(f"the sandbox has {plane.etcd_binary}: run the tests through .ci/with-etcd")
    with plane:
        wait_until(stream_initial_events, (True, True))
        initial_count = count_consistent_reads()
        plane.api.get("/api/v1/namespaces")
        assert count_consistent_reads() > initial_count
