"""Parses the request arguments of `explain`: a method and URL, or a verb and resource."""

from urllib.parse import urlsplit

from tenantlane.analysis.resource_names import find_api_resource
from tenantlane.apf.request import PATH_VERBS, RESOURCE_VERBS, Request, parse_request
from tenantlane.apf.resources import BUILTIN_RESOURCES, ApiResource
from tenantlane.cli.inputs import SnapshotSource
from tenantlane.errors import ToolError


def parse_url_request(method: str, url: str) -> Request:
    if method.lower() not in PATH_VERBS:
        raise ToolError(f"{method} is not an HTTP method: a URL requires GET, POST, PUT, PATCH or DELETE")
    if not url.startswith("/"):
        url = urlsplit(url)._replace(scheme="", netloc="", fragment="").geturl()
    return parse_request(method.upper(), url)


def parse_resource_request(
    verb: str, resource_name: str, namespace: str | None, subresource: str | None, source: SnapshotSource
) -> Request:
    """As in `kubectl auth can-i`, `resource_name` is TYPE or TYPE/NAME. The namespace is "" for all of them."""
    if verb.lower() not in RESOURCE_VERBS:
        raise ToolError(f"{verb} is not one of the verbs {', '.join(RESOURCE_VERBS)}, and {resource_name} is not a URL")
    kind, _, name = resource_name.partition("/")
    if name in ("status", "scale", "eviction", "log", "exec", "token", "finalize") and not subresource:
        name, subresource = "", name
    resource = _resolve_resource(kind, source)
    if resource.namespaced:
        namespace = "default" if namespace is None else namespace
    else:  # a request for one Namespace counts as inside it
        is_single_namespace = resource.plural == "namespaces" and verb.lower() in ("get", "update", "patch", "delete")
        namespace = (name or namespace or "default") if is_single_namespace else ""
    return Request(verb.lower(), resource.api_group, "/".join(filter(None, (resource.plural, subresource))), namespace)


def _resolve_resource(resource_name: str, source: SnapshotSource) -> ApiResource:
    resource = find_api_resource(resource_name, BUILTIN_RESOURCES)
    if resource is None and source.live:
        resource = find_api_resource(resource_name, source.cluster.list_served_resources())
    plural, dot, api_group = resource_name.lower().partition(".")
    if resource is None and not dot:
        hint = "" if source.live else ", or --live to use API discovery"
        raise ToolError(
            f"the resource {resource_name} is not known: write it as PLURAL.GROUP, or give a method and URL{hint}"
        )
    return resource or ApiResource(api_group, plural, namespaced=True)
