"""The process that serves the fake extensions: admission webhooks, a conversion webhook and an aggregated API.

Each object or URL states its own delay, so that one server and one registration fit every load.
"""

import asyncio
import ssl
import sys
from functools import cache
from itertools import cycle
from pathlib import Path

from aiohttp import web

from tenantlane.sandbox.process import LOOPBACK
from tests.support.http2_transport import Http2Transport, create_http2_tls_context
from tests.support.load_client import Request

AGGREGATED_GROUP = "aggregated.example.com"
WRITE_DELAY_LABEL, DELETE_DELAY_LABEL, CONVERSION_DELAY_LABEL = "write-delay", "delete-delay", "conversion-delay"
"""Each holds a delay in seconds."""
CALLBACK_LABEL = "callback"
_CALLBACK_WORK_SECONDS = 0.04
"""The extension's own time for a call, so that its clients do not saturate the API server."""


def get_token_path(directory, namespace):
    """The file with the token of the callbacks for requests in `namespace`."""
    return Path(directory, f"extension-{namespace}.token")


def build_access_review(namespace):
    attributes = {"namespace": namespace, "verb": "get", "resource": "secrets"}
    body = {"spec": {"user": "caller", "resourceAttributes": attributes}}
    return Request("/apis/authorization.k8s.io/v1/subjectaccessreviews", "POST", body)


class _ExtensionHandlers:
    def __init__(self, directory, ca_path, api_ports):
        @cache
        def get_transports(namespace):
            token, tls = get_token_path(directory, namespace).read_text(), create_http2_tls_context(ca_path)
            return cycle([Http2Transport(port, tls, token) for port in api_ports])

        self._get_transports = get_transports

    async def _call_back(self, namespace):
        """Return the first failed status, or 200. Nothing is retried, so the caller sees and counts each 429."""
        transport = next(self._get_transports(namespace))
        for request in (build_access_review(namespace), Request(f"/api/v1/namespaces/{namespace}")):
            if (status := (await transport.send(request)).status) not in (200, 201):
                return status or 502
        await asyncio.sleep(_CALLBACK_WORK_SECONDS)
        return 200

    async def handle_admission(self, request):
        review, label, status = await request.json(), request.match_info["label"], 200
        admission = review.pop("request")
        if label == CALLBACK_LABEL:
            status = await self._call_back(admission["namespace"])
        else:
            await asyncio.sleep(_get_delay(admission["object"] or admission["oldObject"], label))
        response = {"uid": admission["uid"], "allowed": status == 200, "status": {"code": status}}
        return web.json_response(review | {"response": response})

    async def handle_conversion(self, request):
        review = await request.json()
        conversion = review.pop("request")
        await asyncio.sleep(max(_get_delay(obj, CONVERSION_DELAY_LABEL) for obj in conversion["objects"]))
        objects = [obj | {"apiVersion": conversion["desiredAPIVersion"]} for obj in conversion["objects"]]
        response = {"uid": conversion["uid"], "result": {"status": "Success"}, "convertedObjects": objects}
        return web.json_response(review | {"response": response})

    async def handle_discovery(self, _request):
        resources = [
            {"name": f"{name}s", "singularName": name, "kind": name.title(), "namespaced": True, "verbs": ["get"]}
            for name in ("delay", "callback")
        ]
        header = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": f"{AGGREGATED_GROUP}/v1"}
        return web.json_response(header | {"resources": resources})

    async def handle_delay(self, request):
        await asyncio.sleep(float(request.match_info["seconds"]))
        return web.json_response({})

    async def handle_callback(self, request):
        return web.json_response({}, status=await self._call_back(request.match_info["namespace"]))


def _get_delay(obj, label):
    return float(obj["metadata"].get("labels", {}).get(label, 0))


def _serve_extensions(port, directory, ca_path, *api_ports):
    handlers, prefix = _ExtensionHandlers(directory, ca_path, list(map(int, api_ports))), f"/apis/{AGGREGATED_GROUP}/v1"
    app = web.Application()
    app.router.add_post("/admit/{label}", handlers.handle_admission)
    app.router.add_post("/convert", handlers.handle_conversion)
    app.router.add_get(prefix, handlers.handle_discovery)
    app.router.add_get(prefix + "/namespaces/{namespace}/delays/{seconds}", handlers.handle_delay)
    app.router.add_get(prefix + "/namespaces/{namespace}/callbacks/{name}", handlers.handle_callback)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(ca_path, Path(ca_path).with_suffix(".key"))
    web.run_app(
        app, host=LOOPBACK, port=int(port), ssl_context=tls, access_log=None, backlog=1024, handler_cancellation=True
    )


if __name__ == "__main__":
    _serve_extensions(*sys.argv[1:])
