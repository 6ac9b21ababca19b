"""The control plane's binaries: the user's own, or conda-forge's, installed once into the user's cache."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tenantlane.apf.server_info import DEFAULT_VERSION, parse_version
from tenantlane.errors import ToolError

ASSETS_VARIABLE = "KUBEBUILDER_ASSETS"
_VERSION_VARIABLE = "TENANTLANE_KUBERNETES_VERSION"


class EtcdBinary(NamedTuple):
    path: Path
    version: tuple[int, ...]

    @property
    def supports_watch_list(self) -> bool:
        """On an older etcd the API server refuses WatchList, and serves no consistent read from its watch cache."""
        return self.version >= (3, 5, 13)

    def __str__(self) -> str:
        limitation = "" if self.supports_watch_list else "; WatchList needs 3.5.13 or later on PATH"
        return f"etcd {'.'.join(map(str, self.version)) or 'of unknown version'} ({self.path}{limitation})"


def inspect_etcd(path: Path) -> EtcdBinary:
    """The version is empty if the binary does not run or prints none."""
    try:
        output = subprocess.run([path, "--version"], capture_output=True, timeout=30, check=False).stdout
    except (OSError, subprocess.TimeoutExpired):
        output = b""
    match = re.search(rb"etcd Version: (\d+)\.(\d+)\.(\d+)", output)
    return EtcdBinary(path, tuple(map(int, match.groups())) if match else ())


def find_supported_etcd() -> EtcdBinary | None:
    """The first `etcd` on PATH, if it supports WatchList. conda-forge has no such version."""
    path = shutil.which("etcd")
    return etcd if path and (etcd := inspect_etcd(Path(path))).supports_watch_list else None


def select_etcd(binary_directory: Path) -> EtcdBinary:
    """In order: the etcd in KUBEBUILDER_ASSETS, a supported one on PATH, the one in `binary_directory`."""
    is_user_supplied = (assets := os.environ.get(ASSETS_VARIABLE)) and Path(assets).resolve() == binary_directory
    return (None if is_user_supplied else find_supported_etcd()) or inspect_etcd(binary_directory / "etcd")


def get_binary_directory(version: str | None = None) -> Path:
    """A directory with etcd and kube-apiserver. An explicit `version` overrides KUBEBUILDER_ASSETS."""
    if version is None and (assets := os.environ.get(ASSETS_VARIABLE)):
        for binary in ("etcd", "kube-apiserver"):
            if not shutil.which(binary, path=assets):
                raise ToolError(f"{ASSETS_VARIABLE} is {assets}, which has no {binary}")
        return Path(assets).resolve()
    version = (version or os.environ.get(_VERSION_VARIABLE) or DEFAULT_VERSION).removeprefix("v")
    try:
        parse_version(version)
    except ValueError as error:
        raise ToolError(str(error)) from error
    if not re.fullmatch(r"[\d.]+", version):
        raise ToolError(f"the sandbox needs a release version such as {DEFAULT_VERSION}, not {version}")
    specs = [f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd>=3.4.16"]
    return ensure_installed(f"kubernetes-{version}", specs)


def ensure_installed(name: str, specs: list[str]) -> Path:
    """The `bin` directory of a cached environment with the conda-forge packages in `specs`."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tenantlane"
    prefix, stamp = cache / name, cache / name / "complete"
    if not stamp.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not stamp.exists():
                print(f"Installing {name} from conda-forge into {prefix}, once ...", file=sys.stderr)
                asyncio.run(_install_packages(specs, prefix))
                stamp.touch()
    return prefix / "bin"


async def _install_packages(specs: list[str], prefix: Path) -> None:
    try:
        import rattler
    except ImportError as error:
        raise ToolError(f"the sandbox needs tenantlane's `sandbox` extra (py-rattler), or {ASSETS_VARIABLE}") from error
    try:
        records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
        size_bytes = sum(record.size or 0 for record in records)
        print(f"Downloading {len(records)} packages, {size_bytes / 1e6:.0f} MB ...", file=sys.stderr)
        await rattler.install(records, prefix, show_progress=True)
    except Exception as error:  # rattler's errors have no common base
        raise ToolError(f"cannot install {', '.join(specs)} from conda-forge: {error}") from error
