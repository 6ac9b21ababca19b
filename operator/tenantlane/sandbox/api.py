"""A blocking client for the sandbox. It exposes the response headers, which name a request's schema and level."""

import http.client
import ssl
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from tenantlane.apf.meta import Json
from tenantlane.cluster.resources import RESOURCES_BY_KIND
from tenantlane.errors import ToolError
from tenantlane.sandbox.process import LOOPBACK

_IDLE_TIMEOUT_SECONDS = 60  # the server closes a connection that is idle for 90 s
_IRREGULAR_PLURALS = {"ValidatingAdmissionPolicy": "validatingadmissionpolicies"}


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Json:
        if self.status >= 300:
            raise ToolError(f"the sandbox returned HTTP {self.status}: {self.body.decode(errors='replace')}")
        decoded: Json = orjson.loads(self.body)
        return decoded


def get_collection_path(manifest: Json) -> str:
    kind, version = manifest["kind"], manifest["apiVersion"]
    if kind in RESOURCES_BY_KIND and version == RESOURCES_BY_KIND[kind].api_version:
        return RESOURCES_BY_KIND[kind].path
    namespace = manifest["metadata"].get("namespace")
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{_IRREGULAR_PLURALS.get(kind, kind.lower() + 's')}"


def create_tls_context(ca_path: Path) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_verify_locations(ca_path)
    return tls


class SandboxClient:
    """One connection. Not thread-safe."""

    def __init__(self, port: int, ca_path: Path, token: str) -> None:
        self.port, self.ca_path, self.token = port, ca_path, token
        self._connection: http.client.HTTPSConnection | None = None
        self._last_used_at = 0.0

    def with_token(self, token: str) -> "SandboxClient":
        return SandboxClient(self.port, self.ca_path, token)

    def request(self, method: str, path: str, body: Any = None, headers: Iterable[tuple[str, str]] = ()) -> Response:
        data = b"" if body is None else body if isinstance(body, bytes) else orjson.dumps(body)
        header_fields = list(headers)
        if not any(name == "Content-Type" for name, _ in header_fields):
            header_fields.append(("Content-Type", f"application/{'merge-patch+' if method == 'PATCH' else ''}json"))
        header_fields += [("Authorization", f"Bearer {self.token}"), ("Content-Length", str(len(data)))]
        if time.monotonic() - self._last_used_at > _IDLE_TIMEOUT_SECONDS:
            self.close()
        connection = self._connection or http.client.HTTPSConnection(
            LOOPBACK, self.port, timeout=90, context=create_tls_context(self.ca_path)
        )
        self._connection = None
        try:
            connection.putrequest(method, path, skip_accept_encoding=True)
            for name, value in header_fields:
                connection.putheader(name, value)
            connection.endheaders(data)
            http_response = connection.getresponse()
            response = Response(http_response.status, http_response.headers, http_response.read())
        except BaseException:
            connection.close()
            raise
        self._connection, self._last_used_at = connection, time.monotonic()
        return response

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def get(self, path: str) -> Json:
        return self.request("GET", path).json()

    def create(self, manifest: Json) -> Json:
        return self.request("POST", get_collection_path(manifest), manifest).json()

    def apply(self, manifest: Json) -> Json:
        path = f"{get_collection_path(manifest)}/{manifest['metadata']['name']}?fieldManager=sandbox&force=true"
        return self.request("PATCH", path, manifest, [("Content-Type", "application/apply-patch+yaml")]).json()

    def delete(self, manifest: Json) -> None:
        self.request("DELETE", f"{get_collection_path(manifest)}/{manifest['metadata']['name']}").json()

    def create_service_account(self, namespace: str, name: str, rules: Iterable[Json] = ()) -> "SandboxClient":
        """Create a ServiceAccount bound to a ClusterRole with `rules`, and return a client with its token."""
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        subject = {"kind": "ServiceAccount", "namespace": namespace, "name": name}
        self.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"namespace": namespace, "name": name}})
        if rules := list(rules):
            rbac = {
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "metadata": {"name": f"sandbox:{namespace}:{name}"},
            }
            role = self.apply(rbac | {"kind": "ClusterRole", "rules": rules})
            role_ref = {
                "apiGroup": "rbac.authorization.k8s.io",
                "kind": "ClusterRole",
                "name": role["metadata"]["name"],
            }
            self.apply(rbac | {"kind": "ClusterRoleBinding", "roleRef": role_ref, "subjects": [subject]})
        return self.with_token(self.create_token(namespace, name))

    def create_token(self, namespace: str, name: str) -> str:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        return str(self.request("POST", path, {"spec": {"expirationSeconds": 86_400}}).json()["status"]["token"])
