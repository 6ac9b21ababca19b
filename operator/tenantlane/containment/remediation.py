"""The autopilot: computes incident patches and fence changes from the API servers' windows and the cluster state."""

from collections.abc import Sequence
from dataclasses import replace

from tenantlane.analysis.default_lane import format_enable_command
from tenantlane.apf.objects import Subject
from tenantlane.api.incident import Action, Incident
from tenantlane.containment.containment_lanes import Fence, get_active_fences
from tenantlane.containment.expiration import expire_fences, find_saturated_lanes, sync_incidents
from tenantlane.containment.incident_records import (
    IncidentLog,
    IncidentPatch,
    get_subject,
    get_subject_fields,
    matches_incident,
)
from tenantlane.containment.policy import plan_automatic_fence
from tenantlane.containment.prevention import PREVENTION_TEXT, is_preventable
from tenantlane.containment.remediation_types import RemediationPlan, RemediationState, TimeRange
from tenantlane.detection.anomalies import Anomaly, get_anomalies
from tenantlane.detection.diagnosis import Diagnosis, diagnose_window
from tenantlane.detection.hot_loop_detection import find_rollouts
from tenantlane.detection.subjects import has_overlap, includes_subject
from tenantlane.sampling.samples import SampleWindow

MIN_DURATION_SECONDS = {"loop": 20, "herd": 5, "webhook": 20, "storage": 30, "undersized": 60, "unknown": 120}
"""How long an anomaly must last to open an incident. A loop that slows other clients opens one immediately."""
ROLLOUT_SECONDS = 60.0
"""For this long after a client's rollout was observed, even its loop that slows others needs the minimum duration."""
RESOLVE_AFTER_SECONDS = 15.0
"""An incident is resolved when its anomaly has not been observed for this long."""
FENCE_COOLDOWN_SECONDS = 15.0
"""After a fence is created the windows still show the backlog of affected clients, which could be misread as loops."""
MAX_OPEN, MAX_RETAINED, RETENTION_SECONDS = 20, 100, 30 * 86_400
_MAX_GAP_SECONDS = 8.0

AnomalyKey = tuple[Subject | None, str]
"""The subject and the cause."""


def plan_remediation(windows: Sequence[SampleWindow], state: RemediationState, now: float) -> RemediationPlan:
    """`windows` has one window for each responsive API server, and is empty while incidents.mode is Disabled."""
    fences, plan = get_active_fences(state.snapshot), RemediationPlan(IncidentLog(state.records))
    levels = {level for fence in fences for level in fence.levels}
    diagnoses = [diagnose_window(window, levels) for window in windows if window.probes]
    enabled = state.snapshot.policy.incidents.mode != "Disabled"
    has_counts = bool(windows) and all(window.probes and window.probes[-1].levels for window in windows)
    saturated = find_saturated_lanes(diagnoses) & {fence.name for fence in fences}

    expire_fences(fences, saturated if saturated or has_counts else None, state, plan, now)
    sync_incidents(fences, state, plan, now)
    anomalies = [anomaly for anomaly in get_anomalies(diagnoses) if not _is_fenced(anomaly, fences, plan.incident_log)]
    in_cooldown = any(0 <= now - (fence.created_at or 0) < FENCE_COOLDOWN_SECONDS for fence in fences)
    for anomaly in _filter_sustained(anomalies, _track_rollouts(diagnoses, state, plan, now), state, plan, now):
        if not in_cooldown:
            _handle_anomaly(anomaly, state, plan, now)
    _resolve_inactive(_get_active_keys(anomalies, diagnoses), state, plan, now, no_samples=enabled and not diagnoses)
    plan.pruned = _select_prunable(plan.incident_log.list_in_phase("Resolved"), now)
    return plan


def _is_fenced(anomaly: Anomaly, fences: Sequence[Fence], incident_log: IncidentLog) -> bool:
    """A Contained incident counts too: its fence may have just been deleted, with the release not yet recorded."""
    recorded = filter(None, (get_subject(record.status) for record in incident_log.list_in_phase("Contained")))
    fenced = (*recorded, *(subject for fence in fences for subject in fence.subjects))
    return anomaly.subject is not None and any(includes_subject(outer, anomaly.subject) for outer in fenced)


def _track_rollouts(
    diagnoses: Sequence[Diagnosis], state: RemediationState, plan: RemediationPlan, now: float
) -> list[Subject]:
    """A window is too short to contain both the start of a rollout and its peak, so rollouts are kept in the state."""
    recent = {k: v for k, v in state.detector_state.items() if k[0] == "rollout" and now - v.last < ROLLOUT_SECONDS}
    recent |= {("rollout", c.subject): TimeRange(now, now) for d in diagnoses for c in find_rollouts(d.evidence)}
    plan.detector_state.update(recent)
    return [subject for _, subject in recent if isinstance(subject, Subject)]


def _filter_sustained(
    anomalies: Sequence[Anomaly],
    rollouts: Sequence[Subject],
    state: RemediationState,
    plan: RemediationPlan,
    now: float,
) -> list[Anomaly]:
    for key, observed in state.detector_state.items():
        if key[0] in MIN_DURATION_SECONDS and now - observed.last < _MAX_GAP_SECONDS:
            plan.detector_state[key] = observed
    sustained = []
    for anomaly in anomalies:
        key = anomaly.cause, anomaly.subject
        observed = plan.detector_state[key] = plan.detector_state.get(key, TimeRange(now, now))._replace(last=now)
        is_clear_loop = anomaly.subject and not any(has_overlap(anomaly.subject, subject) for subject in rollouts)
        if (is_clear_loop and anomaly.evidence.slowing) or now - observed.first >= MIN_DURATION_SECONDS[anomaly.cause]:
            sustained.append(anomaly)
    return sustained


def _handle_anomaly(anomaly: Anomaly, state: RemediationState, plan: RemediationPlan, now: float) -> None:
    incident_log = plan.incident_log
    name = incident_log.get_incident_name(anomaly.subject, anomaly.cause, now)
    status = incident_log.records[name].status if name in incident_log.records else None
    fields = {"cause": anomaly.cause, "summary": anomaly.summary, "evidence": anomaly.evidence}
    fields |= get_subject_fields(anomaly.subject)
    if not status or status.phase == "Resolved":
        if len(incident_log.list_in_phase("Open")) >= MAX_OPEN:
            return
        at = now if status else min(anomaly.since, plan.detector_state[anomaly.cause, anomaly.subject].first)
        action: Action = "Reopened" if status else "Opened"
        message = anomaly.summary  # the tenant reads the summary, so advice for the administrator is only in this entry
        if is_preventable(anomaly.cause, anomaly.suspects, state.snapshot):
            message += f" {PREVENTION_TEXT} {format_enable_command()}"
        incident_log.add_entry(name, action, at, state.operator, message, phase="Open", ended_at=None, **fields)
    elif _is_worse(anomaly, incident_log.records[name]):
        incident_log.apply_patch(IncidentPatch(name, fields))
    if anomaly.subject:
        current = replace(state, records=incident_log.records)
        result = plan_automatic_fence(anomaly.subject, anomaly, plan.fences, current, now)
        timeline = incident_log.records[name].status.timeline
        if not isinstance(result, str):
            plan.fences.append(result)
        elif result not in (entry.message for entry in timeline[-4:]):
            incident_log.add_entry(name, "HeldBack", now, state.operator, result)


def _is_worse(anomaly: Anomaly, record: Incident) -> bool:
    """The delay must double, so that an incident costs few writes however long it lasts."""
    old, new = record.status.evidence, anomaly.evidence
    if old is None or (new.slowing and not old.slowing):
        return True
    spread = set(new.servers) > set(old.servers) and new.slowing == old.slowing
    return spread or (new.slowing and new.delay_milliseconds >= 2 * old.delay_milliseconds)


def _get_active_keys(anomalies: Sequence[Anomaly], diagnoses: Sequence[Diagnosis]) -> list[AnomalyKey]:
    """A severe flood leaves too few dumps to prove a loop, so a loop stays active while its client is a suspect."""
    unproved = (d for d in diagnoses if d.cause == "unknown" and d.latency.is_significant)
    suspected = [(client.subject, "loop") for diagnosis in unproved for client in diagnosis.suspects]
    return [*((anomaly.subject, anomaly.cause) for anomaly in anomalies), *suspected]


def _resolve_inactive(
    active_keys: Sequence[AnomalyKey], state: RemediationState, plan: RemediationPlan, now: float, *, no_samples: bool
) -> None:
    for record in plan.incident_log.list_in_phase("Open"):
        key = "open", record.name
        observed = state.detector_state.get(key, TimeRange(now, now))
        if no_samples or any(matches_incident(record.status, *anomaly_key) for anomaly_key in active_keys):
            observed = observed._replace(last=now)
        if now - observed.last < RESOLVE_AFTER_SECONDS:
            plan.detector_state[key] = observed
        else:
            disabled = state.snapshot.policy.incidents.mode == "Disabled"
            message = "incidents.mode is Disabled." if disabled else "The anomaly is no longer observed."
            plan.incident_log.resolve_incident(record.name, "Ended", observed.last, state.operator, message)


def _select_prunable(resolved: list[Incident], now: float) -> list[Incident]:
    resolved.sort(key=lambda record: record.status.ended_at or 0, reverse=True)
    expired = [r for r in resolved[:MAX_RETAINED] if now - (r.status.ended_at or now) > RETENTION_SECONDS]
    return expired + resolved[MAX_RETAINED:]
