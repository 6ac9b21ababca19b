"""Detect what an audit log omits. The log does not include its policy, so this is inferred from absent requests."""

from collections.abc import Iterator

from tenantlane.capacity.audit.queue_time_estimation import QueueTimeEstimator
from tenantlane.capacity.audit.request_log import RequestLog
from tenantlane.text import pluralize

_WRITE_VERBS = {"create", "update", "patch", "delete"}


def has_durations(estimator: QueueTimeEstimator) -> bool:
    """Whether enough requests have durations for a replay. Call it after iterating over `estimator`."""
    return estimator.timed_count > estimator.untimed_count


def get_missing_verbs(log: RequestLog) -> list[str]:
    verbs = {activity.request.verb for activity in log.activities if activity.request.resource}
    reads = [verb for verb in ("get", "list", "watch") if verb not in verbs]
    return reads if verbs & _WRITE_VERBS else [*reads, "write"]


def describe_coverage_gaps(estimator: QueueTimeEstimator) -> Iterator[str]:
    """Call it after iterating over `estimator`."""
    log = estimator.log
    missing = [f"{verb} request" for verb in get_missing_verbs(log)]
    resources = {activity.request.resource for activity in log.activities}
    missing += [f"request for {name}" for name in ("leases", "events") if name not in resources]
    if not any(activity.user.name.startswith("system:node:") for activity in log.activities):
        missing.append("request of a node")
    if missing:
        yield f"The log has no {', no '.join(missing)}. Omitted requests also use seats, and are not counted."
    if estimator.untimed_count:
        yield (
            f"The log lacks the duration of {pluralize(estimator.untimed_count, 'request')}, so no seat-seconds are "
            "charged for them. A duration requires the stage ResponseComplete, or ResponseStarted for a watch, with "
            "both timestamps; GKE's export lacks these."
        )
    if log.lacks_groups:
        yield "The log lacks users' groups. ServiceAccounts get their default groups; no other group is matched."
    if estimator.estimated_count:
        yield (
            f"The log lacks the queue wait of {pluralize(estimator.estimated_count, 'request')} at a saturated level. "
            "It is estimated from the levels' seats, so use the configuration that the log was recorded under."
        )
