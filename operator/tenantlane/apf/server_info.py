"""The version, provider and concurrency limit of the target API server."""

import re
from dataclasses import dataclass
from typing import Literal

from tenantlane.apf.seats import DEFAULT_SERVER_SEATS

MIN_MINOR_VERSION = 29
DEFAULT_VERSION = "1.34"

REMOVED_IN_MINOR = {"v1alpha1": 21, "v1beta1": 26, "v1beta2": 29, "v1beta3": 32}
"""The first minor version that no longer serves each old flowcontrol version."""

_VERSION_PATTERN = re.compile(r"v?1\.(\d{1,3})(?:[.+-].*)?")


@dataclass(frozen=True)
class ServerInfo:
    minor: int = 34
    eks: bool = False
    seats: int = DEFAULT_SERVER_SEATS
    seats_source: Literal["measured", "given", "assumed"] = "assumed"
    cpu_count: int | None = None
    """Its GOMAXPROCS, if /metrics has been read."""


def parse_version(version: str) -> ServerInfo:
    """Parse `1.31`, or a server's gitVersion such as `v1.31.4-eks-2d5f260`."""
    match = _VERSION_PATTERN.fullmatch(version)
    if not match:
        raise ValueError(f"{version!r} is not a Kubernetes version such as {DEFAULT_VERSION}")
    if int(match[1]) < MIN_MINOR_VERSION:
        raise ValueError(f"Kubernetes {version} is too old: tenantlane needs 1.{MIN_MINOR_VERSION} or later")
    return ServerInfo(minor=int(match[1]), eks="-eks" in version)
