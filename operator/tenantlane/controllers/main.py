"""Starts the operator and its endpoints, and stops them on SIGTERM or SIGINT."""

import asyncio
import ctypes
import logging
import signal
from pathlib import Path

from tenantlane import __version__
from tenantlane.client.kubernetes_client import KubernetesClient
from tenantlane.controllers.metrics import build_metrics_registry
from tenantlane.controllers.operator import Operator, OperatorConfig
from tenantlane.lanes.snapshot import DEFAULT_OPERATOR
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.health import serve_endpoints

log = logging.getLogger(__name__)

_POD_NAMESPACE_FILE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_M_MMAP_THRESHOLD, _DEFAULT_MMAP_THRESHOLD_BYTES = -3, 128 * 1024


def get_operator_namespace() -> str:
    return _POD_NAMESPACE_FILE.read_text().strip() if _POD_NAMESPACE_FILE.exists() else DEFAULT_OPERATOR.namespace


async def run_operator(settings: OperatorConfig, host: str, port: int) -> None:
    # By default glibc raises this threshold, and asyncio's 256 KiB read buffers then fragment the heap steadily.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _DEFAULT_MMAP_THRESHOLD_BYTES)
    stop = asyncio.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    async with KubernetesClient(settings.connection_options) as client:
        operator = Operator(client, settings, Clock())
        async with serve_endpoints(
            host, port, build_metrics_registry(operator), operator.check_liveness, operator.check_readiness
        ):
            mode, server = "observing" if settings.observe_only else "operating", client.credentials.server
            log.info("tenantlane %s is %s %s; metrics on %s:%d", __version__, mode, server, host, port)
            await operator.run(stop)
