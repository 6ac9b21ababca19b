"""The loads that fill a server or a level and are not loops: herds, cold starts, and lanes that are too small."""

from collections import Counter
from collections.abc import Collection
from statistics import fmean

from tenantlane.apf.identity import NODE_USER_PREFIX
from tenantlane.apf.objects import make_group
from tenantlane.detection.hot_loop_detection import MIN_LOOP_SECONDS, find_repeaters
from tenantlane.detection.window_statistics import BUSY_SEATS, WindowStatistics
from tenantlane.lanes.desired_state import parse_lane_name
from tenantlane.sampling.client_load import ClientLoad, merge_client_loads
from tenantlane.sampling.probe_latency import LATENCY_THRESHOLD_SECONDS, estimate_probe_latency

NODES, AUTHENTICATED = make_group("system:nodes"), make_group("system:authenticated")
_LEAST_HERD, _SURE_HERD = 8, 30
_CROWD_OF_SCHEMA = 3 * BUSY_SEATS
_MODEST_DEMAND = 10
"""Up to this many times a lane's seats, demand that does not repeat itself is taken to be honest."""


def find_top_clients(evidence: WindowStatistics) -> list[ClientLoad]:
    """The client, or the few alike, that hold most of the running seats."""
    heavy = sorted((c for c in evidence.unfenced_clients if c.seats >= BUSY_SEATS), key=lambda c: -c.seats)[:5]
    heavy = [client for client in heavy if client.seats * 2 >= heavy[0].seats]
    return heavy if sum(c.seats for c in heavy) * 2 > sum(c.seats for c in evidence.clients) else []


def find_crowded_levels(evidence: WindowStatistics) -> set[str]:
    """With no dumps, a schema has to stand for its clients."""
    levels = evidence.load.levels
    least = max(_CROWD_OF_SCHEMA, sum(level.executing_seats for level in levels.values()) / 2)
    return {
        n for n, level in levels.items() if max(level.seats_by_schema.values(), default=level.executing_seats) > least
    }


def find_herd(evidence: WindowStatistics) -> ClientLoad | None:
    """Many unrelated clients that list at the same moment, as one suspect."""
    listing = [client for client in evidence.unfenced_clients if client.verb in ("list", "watch")]
    owners = Counter[str]()
    for client in listing:
        owners[client.subject.namespace or client.user] += len(client.rows)
    reads = sum(len(client.rows) for client in evidence.unfenced_clients if not client.is_write)
    members = [client for client in listing if owners[client.subject.namespace or client.user] < reads / 4]
    if not members or 2 * sum(len(client.rows) for client in members) < reads:
        return None
    nodes = [client for client in members if client.user.startswith(NODE_USER_PREFIX)]
    found = (
        merge_client_loads(NODES, nodes)
        if len(nodes) >= 0.8 * len(members)
        else merge_client_loads(AUTHENTICATED, members)
    )
    at_once = max(len({row.user for row in rows}) for rows in found.rows_by_dump)
    harmless = evidence.window.probes and evidence.delays.read < LATENCY_THRESHOLD_SECONDS and not found.queued
    return found if at_once >= (_SURE_HERD if harmless else _LEAST_HERD) else None


def is_cold_start(client: ClientLoad) -> bool:
    """It lists many different things, and none of them twice."""
    requests = {(row.verb, row.path, row.arrival_time) for row in client.rows}
    timed = all(row.arrival_time for row in client.rows)
    return timed and client.verb in ("list", "watch") and len(client.requests) >= max(5, 0.8 * len(requests))


def has_recovered(evidence: WindowStatistics) -> bool:
    """Whatever the window holds, its last dumps and probes show a calm server."""
    window = evidence.window
    calm = [
        len(dump.rows) < BUSY_SEATS / 2 and not any(row.is_waiting for row in dump.rows) for dump in window.dumps[-3:]
    ]
    waiting = any(counts.waiting for probe in window.probes[-3:] for counts in probe.levels.values())
    refused = any(level.rejected for level in evidence.load.levels.values())
    return (
        len(calm) == 3
        and all(calm)
        and not (waiting or refused)
        and estimate_probe_latency(window, 3).read < LATENCY_THRESHOLD_SECONDS
    )


def find_small_lanes(evidence: WindowStatistics, full: Collection[str]) -> dict[str, float]:
    """The lanes' levels that steady, varied traffic keeps full, with their demand as a multiple of their seats."""
    times = evidence.window.timestamps
    if not evidence.window.dumps or not times or times[-1] - times[0] < MIN_LOOP_SECONDS:
        return {}
    suspected = {client.level for client in find_repeaters(evidence) if client.in_flight >= 2}
    found = {}
    for name in sorted(name for name in full if parse_lane_name(name) and name not in suspected):
        if not (clients := [client for client in evidence.clients if client.level == name]):
            continue
        level = merge_client_loads(AUTHENTICATED, clients)
        elsewhere = sum(c.seats for c in evidence.clients if c.level != name and not c.is_write)
        numbers = [*map(len, level.rows_by_dump)]
        renewed = len({row.arrival_time for row in level.rows}) >= 2 * max(numbers)
        steady = renewed and fmean(numbers[-3:]) >= 0.6 * fmean(numbers)
        slowed = evidence.delays.read >= LATENCY_THRESHOLD_SECONDS and elsewhere >= BUSY_SEATS
        if steady and not slowed and level.demand <= _MODEST_DEMAND * level.seats:
            found[name] = level.demand / level.seats
    return found
