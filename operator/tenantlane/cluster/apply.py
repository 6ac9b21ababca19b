"""Writes a lane's levels and schemas. Shared by the operator and `contain`."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from tenantlane.apf.meta import Json
from tenantlane.client.transport import ApiError, Client
from tenantlane.cluster.write_requests import WriteRequest, build_change_request, get_object_path
from tenantlane.lanes.diff import Change
from tenantlane.lanes.snapshot import Object, parse_object


@dataclass
class ApplyResult:
    applied: list[Change] = field(default_factory=list)
    present: list[Object] = field(default_factory=list)
    """The server's current state of each object that was written or reread."""
    deleted: list[Object] = field(default_factory=list)
    stale: bool = False
    """A precondition failed, so the remaining changes must be recomputed."""
    failure: tuple[Change, ApiError] | None = None


async def apply_changes(
    client: Client, send: Callable[[WriteRequest], Awaitable[Json]], changes: Sequence[Change]
) -> ApplyResult:
    """Apply `changes` step by step, and stop after the first step with a conflict or a failure."""
    result = ApplyResult()

    async def apply_change(change: Change) -> None:
        child = change.old or change.child
        manifest: Json | None
        try:
            manifest = await send(build_change_request(change))
            result.applied.append(change)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            manifest = await client.get_or_none(get_object_path(child))
            if int(manifest["metadata"]["resourceVersion"] if manifest else 0) == child.meta.resource_version:
                raise  # the object is unchanged, so the status code came from a webhook
            result.stale = True
        if manifest and manifest.get("kind") == child.kind:
            result.present.append(parse_object(child.kind, manifest))
        else:
            result.deleted.append(child)

    for _, group in groupby(changes, lambda change: change.step):
        batch = list(group)
        errors = await asyncio.gather(*map(apply_change, batch), return_exceptions=True)
        for change, error in zip(batch, errors, strict=True):
            if isinstance(error, ApiError):
                result.failure = result.failure or (change, error)
            elif error:
                raise error
        if result.stale or result.failure:
            break
    return result
