"""Computes the verdict, the cause and the suspects from one API server's window."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple, get_args

from tenantlane.apf.objects import EXEMPT, Subject
from tenantlane.detection.bursts import find_crowded_levels, find_small_lanes, find_top_clients
from tenantlane.detection.causes import CAUSES, Cause, find_cause, has_possible_loop
from tenantlane.detection.window_statistics import WindowStatistics
from tenantlane.sampling.client_load import ClientLoad
from tenantlane.sampling.level_load import LevelLoad
from tenantlane.sampling.probe_latency import LATENCY_THRESHOLD_SECONDS
from tenantlane.sampling.samples import SampleWindow

Verdict = Literal["rejecting", "queueing", "crowded", "not-apf", "healthy"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
"""In descending order of severity."""
_SATURATED_IN_FLIGHT, _SATURATED_RATE = 2, 100


class AddedLatency(NamedTuple):
    """The latency added to each request of the clients that are not suspects."""

    read_seconds: float
    """On any small read from this server."""
    queue_seconds: float
    """In the queues of the suspects' levels."""
    affected_users: list[str]

    @property
    def is_significant(self) -> bool:
        return self.read_seconds >= LATENCY_THRESHOLD_SECONDS or self.queue_seconds >= LATENCY_THRESHOLD_SECONDS / 2


@dataclass(frozen=True)
class Diagnosis:
    evidence: WindowStatistics
    verdict: Verdict
    cause: Cause
    suspects: list[ClientLoad]
    """In descending order of load. With the cause `loop` each of them loops; otherwise none is known to be at fault."""
    latency: AddedLatency
    overloaded_levels: set[str]
    """Levels that reject, queue or are crowded."""
    foreign_429s: dict[str, float]
    """429s a second that APF did not cause, by resource."""
    webhooks: dict[str, float]
    """The mean call duration in seconds of each slow webhook that blocks writes."""

    @property
    def address(self) -> str:
        return self.evidence.window.address

    @property
    def subject(self) -> Subject | None:
        """The looping client, if any. `contain` may still reject it."""
        return self.suspects[0].subject if self.cause == "loop" else None

    @property
    def is_conclusive(self) -> bool:
        """Whether further samples are unlikely to change the diagnosis."""
        if self.cause == "webhook":  # a concurrent loop would take priority
            return bool(self.webhooks) and not has_possible_loop(self.evidence)
        return self.cause != "unknown" or bool(self.foreign_429s)

    @property
    def undersized_lanes(self) -> dict[str, float]:
        return find_small_lanes(self.evidence, self.overloaded_levels - set(self.evidence.fence_levels))

    @property
    def saturated_fence_levels(self) -> set[str]:
        """The fence levels whose clients still saturate them, by the server's own counters."""
        probes, load = self.evidence.window.probes, self.evidence.load
        return {
            name
            for name in self.evidence.fence_levels
            if name in load.levels
            and (
                fmean([p.levels[name].in_flight for p in probes if name in p.levels] or [0]) >= _SATURATED_IN_FLIGHT
                or load.levels[name].dispatched + sum(load.levels[name].rejected.values()) >= _SATURATED_RATE
            )
        }


def sort_by_severity(diagnoses: Iterable[Diagnosis]) -> list[Diagnosis]:
    """The first diagnosis is reported as that of the cluster."""
    return sorted(diagnoses, key=lambda d: (CAUSES.index(d.cause), -sum(client.seats for client in d.suspects[:1])))


def diagnose_window(window: SampleWindow, fence_levels: Collection[str] = ()) -> Diagnosis:
    """A fence's level queues by design, so its clients are neither a cause nor suspects."""
    evidence = WindowStatistics(window, fence_levels)
    levels = evidence.load.levels
    rejecting = {name for name, level in levels.items() if level.rejected}
    queueing = {name for name, level in levels.items() if _is_queueing(level)}
    foreign = {} if rejecting else dict(evidence.load.throttled)
    saturated = (rejecting | queueing) - set(fence_levels)
    cause, suspects = find_cause(evidence, saturated, foreign)
    latency = _get_added_latency(evidence, suspects)
    crowded = _get_crowded_levels(evidence, cause, suspects) if not foreign or cause == "loop" else set()
    if latency.queue_seconds >= LATENCY_THRESHOLD_SECONDS / 2:
        queueing |= {client.level for client in suspects}
    conditions = (rejecting, queueing, crowded, foreign or latency.is_significant or cause != "none", True)
    verdict = next(verdict for verdict, holds in zip(VERDICTS, conditions, strict=True) if holds)
    overloaded = rejecting | queueing | crowded
    return Diagnosis(evidence, verdict, cause, suspects, latency, overloaded, foreign, _get_slow_webhooks(evidence))


def _is_queueing(level: LevelLoad) -> bool:
    return level.queued >= 1 or (level.mean_wait_seconds >= LATENCY_THRESHOLD_SECONDS and level.wait_sum_rate >= 0.5)


def _get_crowded_levels(evidence: WindowStatistics, cause: Cause, suspects: list[ClientLoad]) -> set[str]:
    """Requests that are blocked on etcd or a webhook do not make a level crowded."""
    if cause in ("storage", "webhook"):
        return set()
    if cause in ("loop", "herd"):
        return {client.level for client in suspects}
    dominant = {client.level for client in find_top_clients(evidence)}
    return (dominant if evidence.window.dumps else find_crowded_levels(evidence)) | set(evidence.high_rate_levels)


def _get_added_latency(evidence: WindowStatistics, suspects: list[ClientLoad]) -> AddedLatency:
    users, levels = {user for client in suspects for user in client.users}, {client.level for client in suspects}
    others = [client for client in evidence.unfenced_clients if client.user not in users]
    peers = [client for client in others if client.level in levels and client.level != EXEMPT]
    queue_seconds = fmean([row.wait_seconds for client in peers for row in client.rows] or [0.0])
    read_seconds = evidence.delays.read
    affected = (
        others
        if read_seconds >= LATENCY_THRESHOLD_SECONDS
        else [c for c in peers if c.queued or queue_seconds >= LATENCY_THRESHOLD_SECONDS / 2]
    )
    return AddedLatency(read_seconds, queue_seconds, list(dict.fromkeys(client.user for client in affected)))


def _get_slow_webhooks(evidence: WindowStatistics) -> dict[str, float]:
    if evidence.slow_etcd_seconds or not evidence.blocked_writers:
        return {}
    min_seconds, calls = (
        min(client.mean_execution_seconds for client in evidence.blocked_writers),
        evidence.load.webhook_seconds.items(),
    )
    return {name: seconds for name, seconds in calls if seconds >= min_seconds / 2}
