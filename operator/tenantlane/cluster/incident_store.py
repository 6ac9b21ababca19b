"""Applies patches to FlowIncidents. They have no status subresource, so each record costs one write."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import reduce

from tenantlane.api.incident import Incident, parse_incident
from tenantlane.client.transport import Client
from tenantlane.cluster.containment_writer import SendWrite, create_conflict_error, suppress_statuses
from tenantlane.cluster.resources import INCIDENTS
from tenantlane.cluster.write_requests import WriteRequest, build_patch_request
from tenantlane.containment.incident_records import IncidentPatch, apply_incident_patch

_MAX_ATTEMPTS = 4


async def write_incident_patches(
    client: Client, send: SendWrite, stored: Mapping[str, Incident], patches: Sequence[IncidentPatch]
) -> list[Incident]:
    """Return the updated FlowIncidents as the server stored them."""

    async def write_incident(name: str) -> Incident:
        old, (first, *rest) = stored.get(name), [patch for patch in patches if patch.incident == name]
        for _ in range(_MAX_ATTEMPTS):
            status = reduce(apply_incident_patch, rest, apply_incident_patch(old, first)).status.dump()
            manifest = {"apiVersion": INCIDENTS.api_version, "kind": Incident.kind, "metadata": {"name": name}}
            creation = WriteRequest("POST", INCIDENTS.path, manifest | {"status": status})
            with suppress_statuses(409, *([404] if old else [])):
                return parse_incident(await send(build_patch_request(old, {"/status": status}) if old else creation))
            current = await client.get_or_none(f"{INCIDENTS.path}/{name}")
            old = parse_incident(current) if current else None
        raise create_conflict_error(f"update {Incident.kind} {name}", _MAX_ATTEMPTS)

    return await asyncio.gather(*map(write_incident, dict.fromkeys(patch.incident for patch in patches)))
