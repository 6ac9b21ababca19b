"""Discovers the resources that a cluster serves, and the user that it authenticates the client as."""

import asyncio

from tenantlane.analysis.resource_names import parse_resource_list
from tenantlane.apf.identity import User
from tenantlane.apf.resources import ApiResource
from tenantlane.client.transport import Client


async def list_served_resources(client: Client) -> list[ApiResource]:
    """List the resources outside the core group."""
    groups = (await client.get("/apis"))["groups"]
    paths = [f"/apis/{group['preferredVersion']['groupVersion']}" for group in groups]
    lists = await asyncio.gather(*map(client.get, paths), return_exceptions=True)  # an extension server may be down
    pairs = zip(groups, lists, strict=True)
    return [
        resource
        for group, result in pairs
        if isinstance(result, dict)
        for resource in parse_resource_list(group["name"], result)
    ]


async def get_caller(client: Client, *, retry: bool = True) -> User:
    """Create a SelfSubjectReview, like `kubectl auth whoami`. It needs no permission, and is not stored."""
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    write = client.write_with_retries if retry else client.write
    response = await write("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
    info = response["status"]["userInfo"]
    return User(info["username"], tuple(info.get("groups", ())))
