"""A slow admission webhook. Run as a script, this module is its server."""

import asyncio
import base64
import ssl
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from tenantlane.apf.meta import Json
from tenantlane.sandbox.control_plane import ControlPlane
from tenantlane.sandbox.process import LOOPBACK, find_free_port

WEBHOOK_NAME = "slow.example.com"
_PROBE_NAME = "slow-webhook-probe"
_WARNING = "the webhook is active"


@contextmanager
def start_slow_webhook(plane: ControlPlane, seconds: float, namespace: str) -> Iterator[None]:
    """Within the block, each create or update of a ConfigMap in `namespace` is delayed by `seconds`, and allowed."""
    port, api = find_free_port(), plane.api
    process = plane.start_process(
        f"webhook-{port}", [sys.executable, "-P", __file__, str(port), str(seconds), api.ca_path]
    )
    configuration = _build_configuration(port, namespace, api.ca_path.read_bytes())
    probe = f"/api/v1/namespaces/{namespace}/configmaps?dryRun=All", {"metadata": {"name": _PROBE_NAME}}
    api.apply(configuration)
    try:
        process.wait_until(lambda: _WARNING in api.request("POST", *probe).headers.get("Warning", ""), "the webhook")
        yield
    finally:
        api.delete(configuration)
        process.stop()


def _build_configuration(port: int, namespace: str, ca_bundle: bytes) -> Json:
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE", "UPDATE"]}
    hook = {
        "name": WEBHOOK_NAME,
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "failurePolicy": "Ignore",
        "timeoutSeconds": 30,
        "rules": [rule],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
        "clientConfig": {"url": f"https://{LOOPBACK}:{port}/", "caBundle": base64.b64encode(ca_bundle).decode()},
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    return kind | {"metadata": {"name": f"slow-{time.time_ns()}"}, "webhooks": [hook]}


def _serve_webhook(port: int, seconds: float, certificate: str) -> None:
    async def handle_review(request: web.Request) -> web.Response:
        review = await request.json()
        admission_request = review.pop("request")
        response = {"uid": admission_request["uid"], "allowed": True}
        if admission_request.get("name") == _PROBE_NAME:
            response["warnings"] = [_WARNING]
        else:
            await asyncio.sleep(seconds)
        return web.json_response(review | {"response": response})

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.removesuffix(".crt") + ".key")
    app = web.Application()
    app.router.add_post("/", handle_review)
    web.run_app(app, host=LOOPBACK, port=port, ssl_context=tls, access_log=None, backlog=1024)


if __name__ == "__main__":
    _serve_webhook(int(sys.argv[1]), float(sys.argv[2]), sys.argv[3])
