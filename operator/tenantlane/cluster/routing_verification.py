"""Verifies that a new fence matches its subject's requests, from the cheap `dump_priority_levels` if possible."""

import asyncio
import time
from collections.abc import Sequence

from tenantlane.apf.meta import find_condition
from tenantlane.apf.objects import FlowSchema
from tenantlane.client.transport import ApiError, Client
from tenantlane.cluster.containment_state import filter_rows_by_subject, read_in_flight_requests
from tenantlane.cluster.write_requests import get_object_path
from tenantlane.containment.containment_lanes import get_active_fences
from tenantlane.containment.plan import ContainmentPlan
from tenantlane.errors import ToolError
from tenantlane.lanes.desired_state import get_level_names
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.sampling.debug_endpoints import parse_levels
from tenantlane.sampling.samples import LEVEL_DUMP_PATH

_CONDITION_TIMEOUT_SECONDS, _ROUTING_TIMEOUT_SECONDS, _GRACE_SECONDS = 80.0, 15.0, 0.3


async def verify_routing(client: Client, plans: Sequence[ContainmentPlan], snapshot: Snapshot) -> list[set[str] | None]:
    """For each plan, return the levels that its subject's requests are routed to, once they include a fence's.

    Otherwise poll until the schemas have Dangling=False, and for `_ROUTING_TIMEOUT_SECONDS` more if there are requests.
    An entry is None if the dumps cannot be read.
    """
    fence_levels = {level for fence in get_active_fences(snapshot) for level in fence.levels}
    condition_task = asyncio.create_task(_wait_for_schemas(client, plans))
    try:
        while True:
            elapsed = time.monotonic() - condition_task.result() if condition_task.done() else 0.0
            active_levels = await _get_active_levels(client)
            observed = [active_levels.intersection(get_level_names(plan.lane.name)) for plan in plans]
            if all(observed):
                return [*observed]
            if elapsed > _GRACE_SECONDS:
                if (rows := await read_in_flight_requests(client)) is None:
                    return [levels or None for levels in observed]
                pairs = zip(observed, plans, strict=True)
                observed = [
                    levels or {row.level for row in filter_rows_by_subject(plan.subject, rows)}
                    for levels, plan in pairs
                ]
                if elapsed > _ROUTING_TIMEOUT_SECONDS or all(levels & fence_levels for levels in observed if levels):
                    return [*observed]
            await asyncio.sleep(1.0 if elapsed > _GRACE_SECONDS else 0.1)
    finally:
        condition_task.cancel()
        await asyncio.gather(condition_task, return_exceptions=True)


async def _get_active_levels(client: Client) -> set[str]:
    try:
        levels = parse_levels((await client.read(LEVEL_DUMP_PATH)).decode(errors="replace"))
    except (ApiError, ValueError):
        return set()
    return {name for name, counts in levels.items() if counts.in_flight or counts.dispatched}


async def _wait_for_schemas(client: Client, plans: Sequence[ContainmentPlan]) -> float:
    """Return the time at which every schema had Dangling=False. The server may delay frequent updates by 75 s."""
    deadline = time.monotonic() + _CONDITION_TIMEOUT_SECONDS
    for schema in (child for plan in plans for child in plan.children if isinstance(child, FlowSchema)):
        while (
            find_condition((await client.get(get_object_path(schema))).get("status"), "Dangling").get("status")
            != "False"
        ):
            if time.monotonic() > deadline:
                raise ToolError(f"the API server has not set Dangling=False on FlowSchema {schema.name}")
            await asyncio.sleep(0.1)
    return time.monotonic()
