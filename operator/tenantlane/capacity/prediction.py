"""Predict the effect of a configuration change on the queue waits and 429s of an audit log's traffic."""

from collections import Counter
from itertools import chain
from typing import NamedTuple

from tenantlane.apf.borrowing import ADJUSTMENT_PERIOD_SECONDS
from tenantlane.apf.meta import Json
from tenantlane.apf.objects import Level
from tenantlane.capacity.audit.coverage import describe_coverage_gaps, has_durations
from tenantlane.capacity.audit.loop_detection import AuditLoopDetector
from tenantlane.capacity.audit.queue_time_estimation import QueueTimeEstimator
from tenantlane.capacity.audit.request_log import RequestLog
from tenantlane.capacity.audit.request_record import sort_by_arrival
from tenantlane.capacity.audit.routing import get_rerouted_traffic
from tenantlane.capacity.simulation.adaptive_limit import ADAPTIVE_LIMITS_NOTE
from tenantlane.capacity.simulation.replay import LevelReplayResult, ReplaySimulator
from tenantlane.guardrails.rules.finding import Finding, create_finding
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.text import pluralize

_ASSUMPTIONS_NOTE = (
    "The replay uses each request's logged arrival time and duration. It does not model client backoff or retries, "
    "the speedup of a less loaded server, or the timing of the server's borrowing adjustments."
)
_REJECTION_TOLERANCE = 1.1
"""A client that already had 429s must exceed this ratio, since a different dispatch order shifts a few."""


class Prediction(NamedTuple):
    traffic: Json
    """The requests whose routing changes, by user."""
    before: dict[str, LevelReplayResult] | None
    after: dict[str, LevelReplayResult] | None
    """By level. Both are None for a log that lacks durations."""
    findings: list[Finding]
    notes: list[str]


def predict_impact(log: RequestLog, before: Snapshot, after: Snapshot) -> Prediction:
    """Assume that `log` was recorded under the configuration `before`."""
    estimator, loops = QueueTimeEstimator(log, before), AuditLoopDetector(log)
    old, new = ReplaySimulator(log, before, loops), ReplaySimulator(log, after, loops)
    records, warmup = loops.remove_loop_slowdown(sort_by_arrival(loops.observe(estimator))), []
    for record in records:  # warm up: traffic predates the log, so levels start with the first period's borrowing
        warmup.append(record)
        if record.arrival_time >= warmup[0].arrival_time + ADJUSTMENT_PERIOD_SECONDS:
            break
        old.submit(record)
        new.submit(record)
    old.restart()
    new.restart()
    for record in chain(warmup, records):
        old.submit(record)
        new.submit(record)
    traffic, notes = get_rerouted_traffic(log, before, after), list(describe_coverage_gaps(estimator))
    if not has_durations(estimator):
        return Prediction(traffic, None, None, [], [*notes, "Without durations, nothing can be predicted."])
    results = old.finish(), new.finish()
    findings = _check_new_rejections(_count_rejections(old, log, loops), _count_rejections(new, log, loops), after)
    notes.append(_ASSUMPTIONS_NOTE)
    if old.adaptive_bounds or new.adaptive_bounds:
        notes.append(ADAPTIVE_LIMITS_NOTE)
    return Prediction(traffic, *results, findings, notes)


def _count_rejections(replay: ReplaySimulator, log: RequestLog, loops: AuditLoopDetector) -> dict[str, Counter[str]]:
    """Count the rejected requests that are not part of a loop, by user and level."""
    users: dict[str, Counter[str]] = {}
    for (activity, period), count in replay.rejections.items():
        if not loops.is_looping(activity, period):
            levels = users.setdefault(log.activities[activity].user.name, Counter())
            levels[str(replay.destinations[activity].level)] += count
    return users


def _check_new_rejections(old: dict[str, Counter[str]], new: dict[str, Counter[str]], after: Snapshot) -> list[Finding]:
    affected: dict[str, Counter[str]] = {}
    for user, levels in new.items():
        previous_count = old.get(user, Counter()).total()
        if levels.total() > previous_count * _REJECTION_TOLERANCE:
            affected.setdefault(levels.most_common(1)[0][0], Counter())[user] = levels.total() - previous_count
    findings = []
    for level, users in sorted(affected.items()):
        others = f" and {pluralize(len(users) - 1, 'other client')}" if len(users) > 1 else ""
        message = (
            f"Replaying the audit log, {level} returns 429 for {pluralize(users.total(), 'more request')} from "
            f"{users.most_common(1)[0][0]}{others}. These requests are not part of a loop."
        )
        fix = "Increase its shares; `tenantlane usage --suggest` recommends a value."
        if (lane := get_owner_lane(after.levels[level])) == DEFAULT_LANE:
            fix = "Give those clients lanes of their own; `tenantlane usage --suggest` sizes them."
        kind, name = (Lane.kind, lane) if lane and lane in after.lanes else (Level.kind, level)
        findings.append(create_finding("new-rejections", kind, name, message, fix, "spec"))
    return findings
