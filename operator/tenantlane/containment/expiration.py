"""Expires or extends the active fences, and brings their FlowIncidents up to date."""

from collections.abc import Collection, Sequence

from tenantlane.api.timestamps import format_timestamp
from tenantlane.containment.containment_lanes import Fence
from tenantlane.containment.incident_records import IncidentLog
from tenantlane.containment.remediation_types import FenceUpdate, RemediationPlan, RemediationState, TimeRange
from tenantlane.detection.diagnosis import Diagnosis
from tenantlane.lanes.desired_state import LEASE_LEVEL, parse_lane_name

_MAX_IDLE_SECONDS = 60.0
_SATURATED_IN_FLIGHT = 2
"""Sequential renewals or reviews keep at most one request in flight."""
_RECORD_LAG_SECONDS = 15.0
"""`contain` and `release` write the fence and its FlowIncident sequentially, to a server that may be slow."""


def find_saturated_lanes(diagnoses: Sequence[Diagnosis]) -> set[str]:
    """Judged by the requests in flight and not by queueing, because a fence with a raised limit may have no queue.

    A loop on Leases or reviews leaves its fence's own level idle, so it is found by its schema.
    """
    levels = (level for diagnosis in diagnoses for level in diagnosis.saturated_fence_levels)
    clients = (client for diagnosis in diagnoses for client in diagnosis.evidence.clients)
    schemas = (c.schema for c in clients if c.level == LEASE_LEVEL and c.in_flight >= _SATURATED_IN_FLIGHT)
    return {lane for child in (*levels, *schemas) if (lane := parse_lane_name(child))}


def expire_fences(
    fences: Sequence[Fence],
    saturated: Collection[str] | None,
    state: RemediationState,
    plan: RemediationPlan,
    now: float,
) -> None:
    """`saturated` has the names of the lanes that are saturated, or is None if a server's levels cannot be read."""
    policy = state.snapshot.policy.incidents
    for fence in fences:
        settings, key = fence.settings, ("saturated", fence.name)
        is_saturated = fence.name in (saturated or ())
        observed = plan.detector_state[key] = state.detector_state.get(key, TimeRange(now, now))
        if is_saturated or saturated is None:
            observed = plan.detector_state[key] = observed._replace(last=now)
        if not settings.until or now < settings.until or state.observe_only or fence.primary_object.meta.controller:
            continue  # a level with an owner and no lane is about to be garbage-collected
        if not settings.automatic or policy.mode != "Contain":
            message = f"The fence expired{', and incidents.mode is no longer Contain' if settings.automatic else ''}."
            plan.fence_updates.append(_build_update(fence, None, message, state, now))
        elif is_saturated:
            until = now + policy.fence_seconds
            message = f"The client still saturates its level, so the fence is extended until {format_timestamp(until)}."
            plan.fence_updates.append(_build_update(fence, until, message, state, now))
        elif now - observed.last >= min(_MAX_IDLE_SECONDS, policy.fence_seconds / 2):
            message = "The fence expired, and the client no longer saturates its level."
            plan.fence_updates.append(_build_update(fence, None, message, state, now))


def _build_update(fence: Fence, until: float | None, message: str, state: RemediationState, now: float) -> FenceUpdate:
    incident_log = IncidentLog(state.records)
    if record := incident_log.find_by_fence(fence.name):
        add_entry = incident_log.add_entry if until else incident_log.resolve_incident
        add_entry(record.name, "Extended" if until else "Expired", now, state.operator, message)
    return FenceUpdate(fence, fence.settings._replace(until=until) if until else None, incident_log.patches)


def sync_incidents(fences: Sequence[Fence], state: RemediationState, plan: RemediationPlan, now: float) -> None:
    """An automatic fence is recorded after it is created, so a leader that exits between the two loses nothing."""
    incident_log = plan.incident_log
    for fence in fences:
        if fence.settings.automatic and fence.subjects and not incident_log.find_by_fence(fence.name):
            since = fence.created_at or now
            statuses = (record.status for record in incident_log.records.values())
            if not any(status.fence == fence.name and (status.ended_at or 0) >= since for status in statuses):
                incident_log.record_fence(fence.name, fence.subjects[0], fence.settings, since)
    active = {fence.name for fence in fences}
    for record in incident_log.list_in_phase("Contained"):
        if record.status.fence not in active:
            key = "missing", record.name
            missing = plan.detector_state[key] = state.detector_state.get(key, TimeRange(now, now))
            if now - missing.first >= _RECORD_LAG_SECONDS:
                message = "The fence was deleted without `tenantlane release`."
                incident_log.resolve_incident(record.name, "Released", missing.first, "", message)
