"""An admission webhook that validates FlowSchemas."""

import base64
from contextlib import contextmanager

from aiohttp import web

from tenantlane.cluster.resources import SCHEMAS
from tests.support.cluster import wait_until
from tests.support.manifests import make_schema
from tests.support.proxy import serve_https

_PROBE_NAME = "webhook-probe"


@contextmanager
def start_schema_webhook(cluster, validate):
    """`validate` is called on another thread with each written schema. It returns a denial message, or None."""

    async def handle_review(request):
        review = await request.json()
        admission_request = review.pop("request")
        message = "the probe" if admission_request["name"] == _PROBE_NAME else validate(admission_request["object"])
        response = {"uid": admission_request["uid"], "allowed": not message, "status": {"message": message}}
        return web.json_response(review | {"response": response})

    with serve_https(cluster.plane, handle_review) as (port, _):
        rule = {"apiGroups": ["flowcontrol.apiserver.k8s.io"], "apiVersions": ["*"], "resources": ["flowschemas"]}
        ca_bundle = base64.b64encode(cluster.api.ca_path.read_bytes()).decode()
        hook = {
            "name": "deny.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
            "clientConfig": {"url": f"https://127.0.0.1:{port}/", "caBundle": ca_bundle},
        }
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
        configuration = kind | {"metadata": {"name": "deny"}, "webhooks": [hook]}

        def get_probe_status():
            return cluster.api.request("POST", f"{SCHEMAS.path}?dryRun=All", make_schema(_PROBE_NAME)).status

        cluster.apply(configuration)
        try:
            wait_until(get_probe_status, 400)
            yield
        finally:
            cluster.api.delete(configuration)
            wait_until(get_probe_status, 201)
