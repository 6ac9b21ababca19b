"""The state that `contain` and `release` read before they write, fetched in one round trip."""

import asyncio
import time
from typing import NamedTuple

from tenantlane.apf.identity import parse_user_name
from tenantlane.apf.objects import Subject
from tenantlane.api.incident import Incident
from tenantlane.api.policy import POLICY_NAME
from tenantlane.api.timestamps import parse_timestamp
from tenantlane.client.transport import ApiError, Client
from tenantlane.cluster import discovery
from tenantlane.cluster.resources import INCIDENTS, LANES, LEVELS, POLICIES, SCHEMAS
from tenantlane.cluster.sampler import fetch_request_dump
from tenantlane.cluster.snapshot_loader import ListResult, build_snapshot, list_objects
from tenantlane.detection.subjects import includes_subject
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.sampling.samples import InFlightRequest

_SLOW_ROUND_TRIP_SECONDS = 1.0
_LEASE_TTL_SECONDS = 120.0


class ContainmentState(NamedTuple):
    snapshot: Snapshot
    """Omits Namespaces and the server's seats, which cost another round trip and do not affect a fence."""
    has_crd: bool
    caller: str
    is_server_slow: bool
    incident_listing: ListResult | ApiError
    """The FlowIncidents, or the error from listing them, which must not block containment."""

    @property
    def incidents(self) -> dict[str, Incident]:
        objects = {} if isinstance(self.incident_listing, ApiError) else self.incident_listing.objects
        return {name: obj for name, obj in objects.items() if isinstance(obj, Incident)}


async def read_containment_state(
    client: Client, *, include_caller: bool = True, cached: bool = False
) -> ContainmentState:
    """With `cached`, list from the watch cache, which on a CPU-starved server is several times faster than etcd."""
    params = {"resourceVersion": "0"} if cached else {}

    async def get_username() -> str:
        try:  # the name is only an annotation, so retries must not delay the fence
            return (await discovery.get_caller(client, retry=False)).name if include_caller else ""
        except (ApiError, KeyError):
            return ""

    async def list_incidents() -> ListResult | ApiError:
        try:
            return await list_objects(client, INCIDENTS, **params)
        except ApiError as error:
            return error

    start_time = time.monotonic()
    lists = asyncio.gather(
        *(list_objects(client, resource, **params) for resource in (LANES, SCHEMAS, LEVELS, POLICIES))
    )
    listings, username, incidents = await asyncio.gather(lists, get_username(), list_incidents())
    slow = time.monotonic() - start_time > _SLOW_ROUND_TRIP_SECONDS
    return ContainmentState(build_snapshot(listings), listings[0].is_served, username, slow, incidents)


async def read_in_flight_requests(client: Client) -> list[InFlightRequest] | None:
    """Return None if `dump_requests` cannot be read."""
    try:
        return await fetch_request_dump(client)
    except ApiError:
        return None


def filter_rows_by_subject(subject: Subject, rows: list[InFlightRequest] | None) -> list[InFlightRequest]:
    return [row for row in rows or () if includes_subject(subject, parse_user_name(row.user))]


async def is_operator_running(client: Client, snapshot: Snapshot) -> bool | None:
    """Check whether the operator's Lease was renewed recently. Return None if it cannot be read."""
    policy = snapshot.policies.get(POLICY_NAME)
    namespace = (policy.status.get("leaseNamespace") if policy else None) or snapshot.operator.namespace
    try:
        lease = await client.get_or_none(f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases/tenantlane")
    except ApiError:
        return None
    spec = (lease or {}).get("spec", {})
    return (
        bool(spec.get("holderIdentity"))
        and time.time() - parse_timestamp(spec.get("renewTime", 0)) < _LEASE_TTL_SECONDS
    )
