"""Which cause the evidence shows, and whom it points at. The first that fits is taken."""

from collections.abc import Collection
from typing import Literal, get_args

from tenantlane.detection import bursts
from tenantlane.detection.hot_loop_detection import find_loops, find_repeaters
from tenantlane.detection.window_statistics import WindowStatistics
from tenantlane.sampling.client_load import ClientLoad
from tenantlane.sampling.probe_latency import LATENCY_THRESHOLD_SECONDS

Cause = Literal["loop", "storage", "herd", "webhook", "undersized", "unknown", "none"]
CAUSES: tuple[Cause, ...] = get_args(Cause)
"""The worst first."""
CauseAndSuspects = tuple[Cause, list[ClientLoad]]


def find_cause(evidence: WindowStatistics, full: Collection[str], foreign_429s: Collection[str]) -> CauseAndSuspects:
    """`full` has the levels that queue or reject, fences aside."""
    if evidence.slow_etcd_seconds:  # every client piles up behind it, so nothing else can be told
        if not evidence.has_list_overload:
            return "storage", []
        return (
            ("herd", [many]) if (many := bursts.find_herd(evidence)) else ("unknown", bursts.find_top_clients(evidence))
        )
    if loops := find_loops(evidence):
        return "loop", loops
    lanes = bursts.find_small_lanes(evidence, full)
    if not lanes and (many := bursts.find_herd(evidence)):
        return "herd", [many]
    if writers := evidence.blocked_writers:
        return "webhook", _leaders(writers)
    if lanes:
        return "undersized", []
    if foreign_429s:
        return "unknown", _leaders([c for c in evidence.clients if c.main_request.resource in foreign_429s])
    return _unknown_or_none(evidence, full)


def _unknown_or_none(evidence: WindowStatistics, full: Collection[str]) -> CauseAndSuspects:
    waiting = [leader for name in full for leader in _leaders([c for c in evidence.clients if c.level == name])]
    heavy = bursts.find_top_clients(evidence)
    suspects = [client for client in evidence.unfenced_clients if client in waiting or client in heavy]
    recovered = bursts.has_recovered(evidence) and not evidence.high_rate_levels
    if recovered or (suspects and all(map(bursts.is_cold_start, suspects))):
        return "none", suspects
    heaviest_is_fenced = any(client.level in evidence.fence_levels for client in evidence.clients[:1])
    slow = evidence.delays.read >= LATENCY_THRESHOLD_SECONDS and not heaviest_is_fenced
    unseen = not evidence.window.dumps and bursts.find_crowded_levels(evidence)
    return ("unknown", suspects) if full or suspects or slow or unseen or has_possible_loop(evidence) else ("none", [])


def has_possible_loop(evidence: WindowStatistics) -> bool:
    """Someone repeats a costly request, or a level is busy enough for a loop that no dump has caught."""
    repeaters = [client for client in find_repeaters(evidence) if client not in evidence.waiting_writers]
    return bool(evidence.high_rate_levels) or any(client.in_flight >= 2 for client in repeaters)


def _leaders(clients: list[ClientLoad]) -> list[ClientLoad]:
    return [client for client in clients[:5] if client.demand * 2 >= clients[0].demand]
