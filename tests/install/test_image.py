"""Builds the image on a debootstrap base, and runs the operator in it with in-cluster credentials. Needs root."""

import os
import shutil
import signal
import ssl
import subprocess
from pathlib import Path

import pytest

from tenantlane.sandbox.process import LOOPBACK, find_free_port
from tests.support.cluster import OPERATOR_LEASE_PATH, wait_until
from tests.support.manifests import ROOT, make_lane

pytestmark = pytest.mark.long
# Not under /var/run: buildah would follow that symlink out of the image.
SERVICE_ACCOUNT_PATH = "/run/secrets/kubernetes.io/serviceaccount"


def build_container(buildah, debootstrap, directory):
    def run_command(*command):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()

    root = directory / "debian"
    run_command(debootstrap, "--variant=minbase", "--include=python3,python3-venv,ca-certificates", "bookworm", root)
    shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/ssl/certs/ca-certificates.crt")  # the host's CAs
    base = run_command(*buildah, "from", "scratch")
    run_command(*buildah, "add", base, root, "/")
    run_command(*buildah, "commit", "--rm", base, "localhost/base")
    run_command(
        *buildah, "build", "--isolation=chroot", "--build-arg=BASE=localhost/base", "--tag=localhost/tenantlane", ROOT
    )
    container = run_command(*buildah, "from", "localhost/tenantlane")
    return container, Path(run_command(*buildah, "mount", container))


def test_the_images_operator_runs_in_cluster_and_renews_its_token(system_program, cluster, tmp_path):
    if os.geteuid():
        pytest.skip("debootstrap needs root")
    buildah = [
        system_program("buildah", "buildah"),
        "--storage-driver=vfs",
        f"--root={tmp_path}/root",
        f"--runroot={tmp_path}/run",
    ]
    container, root_directory = build_container(buildah, system_program("debootstrap", "debootstrap"), tmp_path)
    packages = {path.name for path in root_directory.glob("opt/tenantlane/lib/*/site-packages/*")}
    assert "kopf" in packages
    assert not packages & {"rattler", "pip"}

    secrets = tmp_path / "secrets"
    secrets.mkdir()
    for name, content in {
        "token": cluster.operator_token,
        "namespace": "tenantlane-system",
        "ca.crt": cluster.api.ca_path.read_text(),
    }.items():
        (secrets / name).write_text(content)
    env = [f"--env=KUBERNETES_SERVICE_HOST={LOOPBACK}", f"--env=KUBERNETES_SERVICE_PORT={cluster.api.port}"]
    volume = f"--volume={secrets}:{SERVICE_ACCOUNT_PATH}:ro"
    run_prefix = [*buildah, "run", "--isolation=chroot", volume, *env, container, "--"]
    assert subprocess.run([*run_prefix, "id", "-u"], capture_output=True, text=True, check=True).stdout == "65532\n"
    for scratch in ("tmp", "var/tmp"):  # the image's user can then write nowhere, as on a read-only root
        (root_directory / scratch).chmod(0o755)
    process = cluster.plane.start_process(
        "image", [*run_prefix, "tenantlane", "run", f"--listen={LOOPBACK}:{find_free_port()}"]
    )
    try:
        cluster.apply(make_lane("a"))
        cluster.wait_for_reason("a")
        assert cluster.get_level_name("a") == "lane-a"

        revoked_client = cluster.api.with_token(cluster.operator_token)
        cluster.api.request("DELETE", "/api/v1/namespaces/tenantlane-system/serviceaccounts/tenantlane").json()
        cluster.install_rbac()
        (secrets / "token").write_text(cluster.operator_token)
        wait_until(lambda: revoked_client.request("GET", "/apis").status, 401)
        cluster.apply(make_lane("b"))
        cluster.wait_for_reason("b")
        assert cluster.api.get(OPERATOR_LEASE_PATH)["spec"]["holderIdentity"]
    finally:
        process.stop(signal.SIGTERM)
