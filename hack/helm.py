"""Helm, for generating `deploy/` and for the tests and benchmarks."""

from pathlib import Path

from tenantlane.sandbox.binaries import ensure_installed


def get_helm_path() -> Path:
    return ensure_installed("helm-3.19", ["kubernetes-helm=3.19"]) / "helm"
