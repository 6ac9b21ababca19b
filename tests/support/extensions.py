"""Starts the extension server and registers it. Only an object with one of its labels reaches a webhook."""

import base64
import socket
import sys

from tenantlane.sandbox.process import LOOPBACK, find_free_port
from tests.support.extension_server import (
    AGGREGATED_GROUP,
    CALLBACK_LABEL,
    DELETE_DELAY_LABEL,
    WRITE_DELAY_LABEL,
)
from tests.support.manifests import ROOT

_CONVERTED_GROUP = "converted.example.com"
_WEBHOOK_OPERATIONS = {
    WRITE_DELAY_LABEL: ["CREATE", "UPDATE"],
    DELETE_DELAY_LABEL: ["DELETE"],
    CALLBACK_LABEL: ["CREATE", "UPDATE"],
}


def get_delay_path(namespace, seconds):
    """A GET of it takes `seconds` in the aggregated API."""
    return f"/apis/{AGGREGATED_GROUP}/v1/namespaces/{namespace}/delays/{seconds:g}"


def get_callback_path(namespace):
    """A GET of it makes the aggregated API send a SubjectAccessReview and a GET, with the namespace's token."""
    return f"/apis/{AGGREGATED_GROUP}/v1/namespaces/{namespace}/callbacks/default"


def get_widgets_path(namespace, version="v1"):
    """Widgets are stored as v1, so a read of v1beta1 calls the conversion webhook."""
    return f"/apis/{_CONVERTED_GROUP}/{version}/namespaces/{namespace}/widgets"


def make_widget(name, labels):
    return {"apiVersion": f"{_CONVERTED_GROUP}/v1", "kind": "Widget", "metadata": {"name": name, "labels": labels}}


def start_extensions(plane, servers):
    """`servers` has an admin client for each API server. Return once each of them uses the extensions."""
    api, port = plane.api, find_free_port()
    command = ["env", f"--chdir={ROOT}", sys.executable, "-m", "tests.support.extension_server"]
    arguments = [port, plane.directory, api.ca_path, *(server.port for server in servers)]
    process = plane.start_process("extension-server", [*command, *map(str, arguments)])
    process.wait_until(lambda: _is_listening(port), "the extension server")
    ca_bundle = base64.b64encode(api.ca_path.read_bytes()).decode()

    def build_client_config(path):
        return {"url": f"https://{LOOPBACK}:{port}/{path}", "caBundle": ca_bundle}

    for manifest in (
        _build_webhooks(build_client_config),
        _build_crd(build_client_config("convert")),
        *_build_api_service(port),
    ):
        api.create(manifest)
    for server in servers:
        for path in (get_delay_path("default", 0), get_widgets_path("default")):
            process.wait_until(lambda s=server, p=path: s.request("GET", p).status == 200, path, 30)


def _is_listening(port):
    with socket.create_connection((LOOPBACK, port)):
        return True


def _build_webhooks(build_client_config):
    rule = {"apiGroups": ["", "coordination.k8s.io"], "apiVersions": ["v1"], "resources": ["*"]}
    webhooks = [
        {
            "name": f"{label}.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "rules": [rule | {"operations": operations}],
            "objectSelector": {"matchExpressions": [{"key": label, "operator": "Exists"}]},
            "clientConfig": build_client_config(f"admit/{label}"),
        }
        for label, operations in _WEBHOOK_OPERATIONS.items()
    ]
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    return kind | {"metadata": {"name": "extensions"}, "webhooks": webhooks}


def _build_crd(client_config):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": client_config}
    spec = {
        "group": _CONVERTED_GROUP,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": v, "served": True, "storage": v == "v1", "schema": schema} for v in ("v1", "v1beta1")],
        "conversion": {"strategy": "Webhook", "webhook": webhook},
    }
    kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return kind | {"metadata": {"name": f"widgets.{_CONVERTED_GROUP}"}, "spec": spec}


def _build_api_service(port):
    reference = {"namespace": "default", "name": "extension-server"}
    service_spec = {"type": "ExternalName", "externalName": "localhost"}
    spec = {
        "group": AGGREGATED_GROUP,
        "version": "v1",
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "service": reference | {"port": port},
        "insecureSkipTLSVerify": True,  # the sandbox's certificate does not name the Service
    }
    kind = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}
    return [
        {"apiVersion": "v1", "kind": "Service", "metadata": reference, "spec": service_spec},
        kind | {"metadata": {"name": f"v1.{AGGREGATED_GROUP}"}, "spec": spec},
    ]
