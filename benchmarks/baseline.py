"""A minimal client: it sends the operator's writes, precomputed, with no watches and no checks."""

from contextlib import asynccontextmanager

import aiohttp
import orjson

from tenantlane.cluster.write_requests import build_change_request, build_status_request
from tenantlane.lanes.admission_result import AdmissionResult, Reason
from tenantlane.lanes.desired_state import LEASE_LEVEL
from tenantlane.lanes.diff import compute_changes
from tenantlane.lanes.lane import parse_lane
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.lanes.status import build_lane_status
from tenantlane.runtime.clock import Clock
from tenantlane.sandbox.api import create_tls_context


def build_lane_writes(stored_lane):
    lane, empty = parse_lane(stored_lane), Snapshot()
    status = build_lane_status(
        lane, AdmissionResult(Reason.APPLIED), lane.desired, empty, 2245, Clock().get_timestamp()
    )
    lane_changes = [change for change in compute_changes(lane, lane.desired, empty) if change.child.name != LEASE_LEVEL]
    return [*map(build_change_request, lane_changes), build_status_request(lane, status)]


@asynccontextmanager
async def open_sender(api):
    connector = aiohttp.TCPConnector(ssl=create_tls_context(api.ca_path))
    headers = {"Authorization": f"Bearer {api.token}"}
    async with aiohttp.ClientSession(
        f"https://127.0.0.1:{api.port}", connector=connector, headers=headers, raise_for_status=True
    ) as session:

        async def send(method, path, body):
            content_type = "application/json-patch+json" if method == "PATCH" else "application/json"
            async with session.request(
                method, path, data=orjson.dumps(body), headers={"Content-Type": content_type}
            ) as response:
                return await response.read()

        yield send
