"""Loads a cluster's objects into a snapshot."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from tenantlane.apf.objects import make_account
from tenantlane.apf.server_info import ServerInfo, parse_version
from tenantlane.api.policy import POLICY_NAME
from tenantlane.client.transport import ApiError, Client
from tenantlane.cluster.resources import LANES, LEVELS, NAMESPACES, POLICIES, SCHEMAS, Resource
from tenantlane.cluster.server_metrics import read_server_seats
from tenantlane.errors import ToolError
from tenantlane.lanes.snapshot import Object, Snapshot, parse_object


class ListResult(NamedTuple):
    objects: dict[str, Object]
    version: int
    is_served: bool = True


async def list_objects(client: Client, resource: Resource, **params: str) -> ListResult:
    """Holds one page of raw JSON at a time. A kind whose CRD is missing has no objects."""
    objects, version = {}, 0
    try:
        async for page in client.list_pages(resource.path, **params):
            version = int(page["metadata"]["resourceVersion"])
            for item in page["items"] or ():
                objects[item["metadata"]["name"]] = parse_object(resource.kind, item)
    except ApiError as error:
        # Authorization precedes routing, so a missing CRD is a 403 for a user with no permission on it.
        group = f"/apis/{resource.api_version}"
        if resource.is_custom and (
            error.status == 404 or (error.status == 403 and not await client.get_or_none(group))
        ):
            return ListResult({}, 0, is_served=False)
        raise
    return ListResult(objects, version)


def build_snapshot(listings: Iterable[ListResult]) -> Snapshot:
    """The policy's status names the account that the operator runs under."""
    snapshot = Snapshot(live=True).with_changes(obj for listing in listings for obj in listing.objects.values())
    if (policy := snapshot.policies.get(POLICY_NAME)) and (operator := policy.status.get("operatorAccount")):
        snapshot = replace(snapshot, operator=make_account(*operator.split("/", 1)))
    return snapshot


async def read_version(client: Client) -> ServerInfo:
    try:
        return parse_version(str((await client.get("/version")).get("gitVersion")))
    except ValueError as error:
        raise ToolError(str(error)) from error


async def load_namespaces(client: Client, snapshot: Snapshot) -> Snapshot:
    return snapshot.with_changes((await list_objects(client, NAMESPACES)).objects.values())


async def read_snapshot(client: Client, *, seats: bool = True) -> Snapshot:
    """Namespaces are listed only if a lane selects them."""

    async def read_server_info() -> ServerInfo:
        server = await read_version(client)
        return await read_server_seats(client, server) if seats else server

    reads = [read_server_info(), *(list_objects(client, resource) for resource in (SCHEMAS, LEVELS, LANES, POLICIES))]
    results: list[Any] = await asyncio.gather(*reads, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    server, *listings = results
    snapshot = replace(build_snapshot(listings), server=server)
    if any(lane.has_selector for lane in snapshot.lanes.values()):
        snapshot = await load_namespaces(client, snapshot)
    return snapshot
