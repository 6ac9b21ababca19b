"""Parse a method and URL into request attributes. Mirrors apiserver/pkg/endpoints/request/requestinfo.go."""

from typing import NamedTuple
from urllib.parse import parse_qs, quote, unquote

RESOURCE_VERBS = ("list", "get", "watch", "create", "update", "patch", "delete", "deletecollection")
PATH_VERBS = ("get", "post", "put", "patch", "delete", "head", "options")

_VERB_BY_METHOD = {
    "GET": "get",
    "HEAD": "get",
    "POST": "create",
    "PUT": "update",
    "PATCH": "patch",
    "DELETE": "delete",
}
_METHOD_BY_VERB = {
    "create": "POST",
    "update": "PUT",
    "patch": "PATCH",
    "delete": "DELETE",
    "deletecollection": "DELETE",
}
_LONG_RUNNING_SUBRESOURCES = frozenset({"attach", "exec", "log", "portforward", "proxy"})
SPECIAL_SEGMENTS = _LONG_RUNNING_SUBRESOURCES | {"", "namespaces", "status", "finalize", "watch"}
"""The segments of a resource URL that the parser or APF treats specially."""


class Request(NamedTuple):
    """The attributes that APF matches on. A request has a path or a resource, never both."""

    verb: str
    api_group: str = ""
    resource: str = ""
    """Includes the subresource, as in `pods/status`."""
    namespace: str = ""
    path: str = ""

    @property
    def bypasses_apf(self) -> bool:
        """APF does not classify long-running requests, except watches."""
        if self.path:
            return self.path.startswith("/debug/pprof/")
        subresource = self.resource.partition("/")[2]
        return self.verb == "proxy" or (self.verb != "watch" and subresource in _LONG_RUNNING_SUBRESOURCES)

    @property
    def method(self) -> str:
        return self.verb.upper() if self.path else _METHOD_BY_VERB.get(self.verb, "GET")

    @property
    def url(self) -> str:
        """A URL that the server parses into this request, if one exists."""
        if self.path:
            return quote(self.path)
        resource, _, subresource = self.resource.partition("/")
        has_name = subresource or self.verb in ("get", "update", "patch", "delete")
        is_legacy_watch = self.verb == "watch" and has_name
        parts = ["apis", self.api_group, "v1"] if self.api_group else ["api", "v1"]
        parts += ["watch"] if is_legacy_watch else []
        parts += ["namespaces", self.namespace] if self.namespace else []
        if not (resource == "namespaces" and self.namespace and has_name and subresource in _NAMESPACE_SUBRESOURCES):
            parts += [resource, "example"] if has_name else [resource]
        parts += [subresource] if subresource else []
        query = "?watch=true" if self.verb == "watch" and not is_legacy_watch else ""
        return quote("/" + "/".join(parts)) + query

    def __str__(self) -> str:
        return f"{self.method} {self.url}"


_NAMESPACE_SUBRESOURCES = ("", "status", "finalize")


def parse_request(method: str, url: str) -> Request:
    path, _, query = url.partition("?")
    if "%" in path:
        path = unquote(path)
    parts = path.strip("/").split("/")
    if parts[0] == "api" and len(parts) >= 3:
        api_group, parts = "", parts[2:]
    elif parts[0] == "apis" and len(parts) >= 4:
        api_group, parts = parts[1], parts[3:]
    else:
        return Request(method.lower(), path=path or "/")

    verb = _VERB_BY_METHOD.get(method, "")
    if parts[0] in ("watch", "proxy") and len(parts) > 1:
        verb, parts = parts[0], parts[1:]
    namespace = ""
    if parts[0] == "namespaces" and len(parts) > 1:
        namespace = parts[1]
        if len(parts) > 2 and parts[2] not in ("status", "finalize"):
            parts = parts[2:]
    resource = parts[0]
    if len(parts) > 2 and parts[2] and verb != "proxy":
        resource += "/" + parts[2]
    if len(parts) < 2 or not parts[1]:
        if verb == "get":
            verb = "watch" if "watch" in query and _has_watch_parameter(query) else "list"
        elif verb == "delete":
            verb = "deletecollection"
    return Request(verb, api_group, resource, namespace)


def parse_audit_request(verb: str, url: str) -> Request:
    """Parse the request of an audit event, which records the verb instead of the method."""
    request = parse_request(_METHOD_BY_VERB.get(verb, "GET"), url.partition("?")[0])
    return request if request.verb == verb else request._replace(verb=verb)


def _has_watch_parameter(query: str) -> bool:
    values = parse_qs(query, keep_blank_values=True).get("watch")
    return values is not None and values[0].lower() not in ("false", "0")
