"""Resolve a kubectl resource name (`deploy`, `lease`, `widgets.example.com`) to the resource that APF matches."""

from collections.abc import Iterable

from tenantlane.apf.meta import Json
from tenantlane.apf.resources import ApiResource


def parse_resource_list(api_group: str, resource_list: Json) -> list[ApiResource]:
    return [
        ApiResource(api_group, r["name"], r["namespaced"], (r["kind"].lower(), *r.get("shortNames", ())))
        for r in resource_list["resources"]
        if "/" not in r["name"]
    ]


def find_api_resource(argument: str, resources: Iterable[ApiResource]) -> ApiResource | None:
    name, dot, api_group = argument.lower().partition(".")
    matches = (r for r in resources if name in (r.plural, *r.aliases) and (not dot or api_group == r.api_group))
    return next(matches, None)
