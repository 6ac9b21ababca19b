"""Records each finding once: a log line on every replica, and an Event from the leader."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

from tenantlane.apf.meta import Json
from tenantlane.client.transport import Client
from tenantlane.guardrails.rules.finding import Finding
from tenantlane.lanes.snapshot import Object, Snapshot
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.event_recorder import EventRecorder, get_events_path

log = logging.getLogger(__name__)

GRACE_PERIOD_SECONDS = 3.0
"""How long a finding must persist before it is recorded. A partially applied bundle has transient findings."""
_RULE_LABEL, _GENERATION_LABEL = "tenantlane.io/rule", "tenantlane.io/generation"
_LOG_LEVELS = {"error": logging.ERROR, "warning": logging.WARNING, "info": logging.INFO}

_FindingKey = tuple[str, str]
"""An object's UID and a rule."""


class _OpenFinding(NamedTuple):
    finding: Finding
    obj: Object
    opened_at: float


class FindingRecorder:
    def __init__(self, client: Client, recorder: EventRecorder, clock: Clock) -> None:
        self._client, self._recorder, self._clock = client, recorder, clock
        self._open: dict[_FindingKey, _OpenFinding] = {}
        self._logged: dict[_FindingKey, _OpenFinding] = {}
        self._sent: dict[_FindingKey, tuple[str, str, str]] | None = None
        """The kind, name and generation of each finding that has an Event; None until the cluster's Events are read."""

    def update_findings(self, findings: list[Finding], snapshot: Snapshot) -> None:
        previous, self._open, now = self._open, {}, self._clock.now()
        for finding in findings:
            obj = snapshot.get_objects(finding.kind)[finding.name]
            key = obj.meta.uid, finding.rule
            self._open[key] = _OpenFinding(finding, obj, previous[key].opened_at if key in previous else now)

    def get_active_findings(self, reported: Iterable[Json]) -> list[Finding]:
        """Return the findings older than GRACE_PERIOD_SECONDS, and those in `reported` from before a restart."""
        known, active = {(f["rule"], f["kind"], f["name"]) for f in reported}, self._get_active_entries()
        return [entry.finding for key, entry in self._open.items() if key in active or entry.finding.key in known]

    def _get_active_entries(self) -> dict[_FindingKey, _OpenFinding]:
        cutoff = self._clock.now() - GRACE_PERIOD_SECONDS
        return {key: entry for key, entry in self._open.items() if entry.opened_at <= cutoff}

    def log_changes(self) -> None:
        for key in self._logged.keys() - self._open.keys():
            finding = self._logged.pop(key).finding
            fields = {"rule": finding.rule, "kind": finding.kind, "name": finding.name, "resolved": True}
            log.info("%s %s: %s is resolved", finding.kind, finding.name, finding.rule, extra={"fields": fields})
        for key, entry in self._get_active_entries().items():
            finding, logged = entry.finding, self._logged.get(key)
            if not logged or logged.obj.meta.generation != entry.obj.meta.generation:
                self._logged[key] = entry
                level, fields = _LOG_LEVELS[finding.severity], {"fields": finding.to_dict()}
                log.log(level, "%s %s: %s", finding.kind, finding.name, _format_message(finding), extra=fields)

    def reset_sent_events(self) -> None:
        """Another replica may have sent Events in the meantime."""
        self._sent = None

    async def send_events(self, snapshot: Snapshot) -> None:
        if self._sent is None:
            self._sent = await self._list_sent_events()
        for uid, rule in self._sent.keys() - self._open.keys():
            kind, name, _ = self._sent.pop((uid, rule))
            obj = snapshot.find_object(kind, name)
            if obj and obj.meta.uid == uid:
                reference = self._recorder.get_reference(obj)
                self._recorder.enqueue_event(
                    reference, "Normal", "Resolved", f"{rule} is resolved.", {_RULE_LABEL: rule}
                )
        for key, (finding, obj, _) in self._get_active_entries().items():
            state = obj.kind, obj.name, str(obj.meta.generation)
            if self._sent.get(key) != state:
                self._sent[key] = state
                event_type = "Normal" if finding.severity == "info" else "Warning"
                reason, reference = finding.rule.title().replace("-", ""), self._recorder.get_reference(obj)
                labels = {_RULE_LABEL: finding.rule, _GENERATION_LABEL: state[2]}
                self._recorder.enqueue_event(reference, event_type, reason, _format_message(finding), labels)

    async def _list_sent_events(self) -> dict[_FindingKey, tuple[str, str, str]]:
        """List earlier leaders' Events, so that a restart repeats none. Event names sort by object, then by time."""
        sent: dict[_FindingKey, tuple[str, str, str]] = {}
        async for page in self._client.list_pages(get_events_path(), labelSelector=_RULE_LABEL):
            for event in page["items"]:
                labels, reference = event["metadata"]["labels"], event["involvedObject"]
                key = reference.get("uid", ""), labels[_RULE_LABEL]
                sent.pop(key, None)
                if _GENERATION_LABEL in labels:
                    sent[key] = reference.get("kind", ""), reference.get("name", ""), labels[_GENERATION_LABEL]
        return sent


def _format_message(finding: Finding) -> str:
    return f"{finding.rule}: {finding.message} {finding.fix}"
