"""Who repeats itself without end? A fence is only ever advised for a client that this module names.

Holding seats proves nothing: a cold start, a rollout and the victims of another's flood all do. A loop makes the same
requests over and over, replaces each as it finishes, and is the main work of the server or of its level.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import dropwhile, pairwise
from statistics import fmean, median

from tenantlane.analysis.default_lane import DEFAULT_LEVEL
from tenantlane.apf.objects import make_account
from tenantlane.detection.window_statistics import BUSY_SEATS, WindowStatistics
from tenantlane.sampling.client_load import ClientLoad, is_genuine, merge_client_loads
from tenantlane.sampling.probe_latency import LATENCY_THRESHOLD_SECONDS, LONG_REQUEST_SECONDS

MIN_LOOP_SECONDS = 3.0
"""A loop has been seen for this long, or for half of it on a server so starved that a dump takes seconds."""
_FEW, _SEVERAL, _NAMESPACE_CROWD, _MANY = 2, 8, 12, 50
"""Requests in flight. The weaker the other evidence, the more of them it takes."""
_ENOUGH_FINISHED = 50
_CLIMB = 5
"""Dumps in a row."""
_LARGE_BURST, _LARGE_BURST_SECONDS = 20, 4.5
"""The requests of a large burst wait for their TLS handshakes, and so keep arriving for some seconds."""
_FAST_READS, _FAST_WRITES = 300, 100
"""Requests a second."""
_LEVEL_MAJORITY = 0.6
"""The part of a level's demand at which one client fills it."""
_BLOCKING_SEAT_RATIO = 0.8
"""Above two of three seats, which fair queuing gives to either of two backlogged clients."""


def find_loops(evidence: WindowStatistics) -> list[ClientLoad]:
    """The heaviest first."""
    if any(dump.in_flight_by_level is None for dump in evidence.window.dumps):
        return []
    repeaters = [client for client in find_repeaters(evidence) if _keeps_on(client, evidence)]
    blockers = [client for client in repeaters if _blocks_default_lane(client, evidence)]
    reads = [
        client
        for client in repeaters
        if not client.is_write
        and (evidence.is_cpu_busy or client.mean_execution_seconds < LONG_REQUEST_SECONDS or client in blockers)
    ]
    fast = [client for client in repeaters if has_high_rate(client, evidence)]
    costly = [c for c in reads if _is_costly(c, evidence) and _holds_steady(c, evidence)]
    costly = [client for client in costly if client in blockers or not _is_minor_in_default_lane(client, evidence)]
    fillers = [client for client in costly if _fills_its_level(client, evidence, is_blocker=client in blockers)]
    loops = _main_work(costly, evidence) or fillers
    loops = loops + [client for client in fillers if client.level == DEFAULT_LEVEL and client not in loops]
    return loops + [client for client in fast if client not in loops and not (client.is_write and loops)]


def find_repeaters(evidence: WindowStatistics) -> list[ClientLoad]:
    """The clients and namespaces whose requests have the shape of a loop, whether or not they keep on."""
    alike: dict[tuple[str, str, tuple[str, str]], list[ClientLoad]] = defaultdict(list)
    for client in evidence.unverified_clients:
        if client.subject.namespace and client.level not in evidence.fence_levels:
            alike[client.subject.namespace, client.level, client.requests.most_common(1)[0][0]].append(client)
    groups = []
    for (namespace, *_), members in alike.items():
        group = merge_client_loads(make_account(namespace), members)
        shared = len(members) > 2 and members[0].in_flight < 0.7 * group.in_flight
        if shared and is_genuine(group, evidence.excess_rows):
            groups.append(group)
    grouped = {(user, group.level) for group in groups for user in group.users}
    singles = [client for client in evidence.unfenced_clients if (client.user, client.level) not in grouped]
    found = [*filter(_is_one_program, groups), *singles]
    return sorted(filter(_repeats_itself, found), key=lambda client: -client.demand)


def find_rollouts(evidence: WindowStatistics) -> list[ClientLoad]:
    """Those whose replicas seem to be starting. At its height, a rollout can look like a loop for a while."""
    return [*filter(_starts_informers, evidence.unfenced_clients), *filter(_climbs, find_repeaters(evidence))]


def _starts_informers(client: ClientLoad) -> bool:
    """Each lists once, and then watches."""
    return client.verb == "list" and any(verb == "watch" for verb, _ in client.requests)


def _climbs(client: ClientLoad) -> bool:
    """Its requests have just doubled in many steps. A loop's workers are there within one or two."""
    numbers = [*map(len, client.rows_by_dump[-_CLIMB:])]
    return len(numbers) == _CLIMB and numbers[-1] >= 2 * numbers[0] > 0 and all(a < b for a, b in pairwise(numbers))


def _is_one_program(group: ClientLoad) -> bool:
    """A few accounts that each have one request in flight may be services that poll."""
    presences = sum(len({row.user for row in rows}) for rows in group.rows_by_dump)
    return _when_present(group) >= _NAMESPACE_CROWD or len(group.rows) >= _FEW * presences


def _when_present(client: ClientLoad) -> float:
    return len(client.rows) / sum(map(bool, client.rows_by_dump))


def _repeats_itself(client: ClientLoad) -> bool:
    if client.verb in ("create", "delete", "post"):
        return False  # different objects are created at one path
    if _starts_informers(client):
        return False
    if client.verb in ("list", "watch") and _when_present(client) < _MANY:
        # The pages of one LIST share a path too, but are never in flight together.
        at_once = [number for rows in client.rows_by_dump for number in Counter(row.path for row in rows).values()]
        return sum(number for number in at_once if number > 1) >= 0.8 * len(client.rows)
    times = Counter(path for path, _ in {(row.path, row.arrival_time) for row in client.rows})
    return sum(number for number in times.values() if number > 1) >= 0.5 * times.total()


def _latest(client: ClientLoad, evidence: WindowStatistics) -> list[set[float]]:
    """Its requests in each of the dumps that cover the last few seconds. Empty until the dumps do."""
    times = [dump.timestamp for dump in evidence.window.dumps]
    least = MIN_LOOP_SECONDS / 2 if evidence.is_cpu_starved else MIN_LOOP_SECONDS
    early = [number for number, at in enumerate(times[:-1]) if times[-1] - at >= least]
    return [{row.arrival_time for row in rows} for rows in client.rows_by_dump[early[-1] :]] if early else []


def _keeps_on(client: ClientLoad, evidence: WindowStatistics) -> bool:
    """Requests finish, and as many new ones come. A burst drains, or hangs with the same requests."""
    if not (latest := _latest(client, evidence)):
        return False
    middle = len(latest) // 2
    steps = list(pairwise(latest[middle - 1 :]))
    came, went = sum(len(new - old) for old, new in steps), sum(len(old - new) for old, new in steps)
    arrivals, peak = sorted({row.arrival_time for row in client.rows}), max(map(len, client.rows_by_dump))
    finished = len(arrivals) - len(latest[-1]) - sum(evidence.excess_rows[client.level])
    stragglers = len(arrivals) // 20
    return (
        any(latest[:middle])
        and came >= 0.6 * went > 0
        and finished >= max(6, min(0.7 * peak, _ENOUGH_FINISHED))
        and (peak < _LARGE_BURST or arrivals[-1 - stragglers] - arrivals[stragglers] >= _LARGE_BURST_SECONDS)
    )


def _holds_steady(client: ClientLoad, evidence: WindowStatistics) -> bool:
    """A loop has a fixed number of workers, which it reaches early and stays near.

    The requests of a rollout come by the clock, so their number wanders, or grows while the server cannot keep up.
    """
    numbers = list(dropwhile(lambda number: not number, map(len, client.rows_by_dump)))
    latest = [len(requests) for requests in _latest(client, evidence)]
    early, peak, mean = max(numbers[: (len(numbers) + 1) // 2]), max(numbers), fmean(latest)
    near = 0.8 if peak < _SEVERAL else 0.7
    noise = 1.35 if evidence.is_cpu_starved and peak >= 2 * _MANY else 1.1  # many are then on their way in or out
    return peak <= noise * early and mean >= max(_FEW, near * peak) and min(latest[0], latest[-1]) >= 0.6 * mean


def _is_costly(client: ClientLoad, evidence: WindowStatistics) -> bool:
    """Small GETs pile up behind any slowness, so it takes more of them, on a server that is working."""
    storage = evidence.delays.storage or 0.0
    if storage >= max(2 * LATENCY_THRESHOLD_SECONDS, 5 * evidence.delays.cpu, client.mean_execution_seconds):
        return False  # its requests take no longer than anyone's read from etcd
    small = client.verb == "get" and client.is_resource_read
    return not small or (_when_present(client) >= _SEVERAL and evidence.is_cpu_busy)


def has_high_rate(client: ClientLoad, evidence: WindowStatistics) -> bool:
    """Whether it makes hundreds of quick requests a second, by their ages and by its level's own count."""
    if client.verb not in ("get", "update", "patch", "list") or client in evidence.waiting_writers:
        return False
    least = _FAST_WRITES if client.is_write else _FAST_READS
    age = fmean(row.wait_seconds + row.execution_seconds for row in client.rows)
    peers = [c for c in evidence.clients if c.level == client.level and c.mean_execution_seconds < LONG_REQUEST_SECONDS]
    return (
        evidence.load.get_level(client.level).dispatched >= 1.3 * least
        and client.in_flight >= least * 2 * age
        and client.in_flight >= max(0.6 * sum(c.in_flight for c in peers), _SEVERAL if client.is_write else 0.7)
    )


def _main_work(loops: Sequence[ClientLoad], evidence: WindowStatistics) -> list[ClientLoad]:
    """The heaviest loops, if together they run more than all other readers. Lighter ones may be slowed pollers."""
    loops = [loop for loop in loops if _has_the_numbers(loop, evidence)]
    heavy = [loop for loop in loops if 2 * loop.seats >= max(other.seats for other in loops)]
    others = _other_reads(heavy, evidence)
    rest = max(_crowd_seats(others), median([sum(seats) for seats in others] or [0]))
    own = sum(max(sum(not row.is_waiting for row in rows) for rows in loop.rows_by_dump) * loop.width for loop in heavy)
    return heavy if own >= rest else []


def _has_the_numbers(loop: ClientLoad, evidence: WindowStatistics) -> bool:
    """Seats are only an estimate, which can be dozens for a tiny LIST. So it needs a fair part of the requests too."""
    return 3 * max(map(len, loop.rows_by_dump)) >= median(map(len, _other_reads([loop], evidence)))


def _fills_its_level(client: ClientLoad, evidence: WindowStatistics, *, is_blocker: bool) -> bool:
    """Unless the server is slow for a crowd of others, which would fill any small level."""
    peers = [c for c in evidence.clients if c.level == client.level]
    slowed = evidence.delays.read >= LATENCY_THRESHOLD_SECONDS and _crowd_seats(_other_reads([client], evidence))
    # A client with under one seat, and under half of a peer's, only queues behind that peer.
    holds_seats = client.seats >= min(1, max((c.seats for c in peers if c.user not in client.users), default=0) / 2)
    has_most_demand = any(c.queued for c in peers) and client.demand >= _LEVEL_MAJORITY * sum(c.demand for c in peers)
    return not slowed and (is_blocker or (has_most_demand and holds_seats))


def _is_minor_in_default_lane(client: ClientLoad, evidence: WindowStatistics) -> bool:
    """Fair queuing gives a delayed poller as many of that level's few seats as a flood, so demand must decide."""
    if client.level != DEFAULT_LEVEL:
        return False
    max_demand = max((c.demand for c in evidence.clients if c.level == DEFAULT_LEVEL), default=0)
    return _when_present(client) < _SEVERAL or 2 * client.demand < max_demand


def _blocks_default_lane(client: ClientLoad, evidence: WindowStatistics) -> bool:
    """Whether it holds most of the default lane's seats while other users queue, in most of the latest dumps.

    Unrelated tenants share that level, so this counts even if the client's own requests are few, or only wait.
    """
    if client.level != DEFAULT_LEVEL:
        return False
    others = [c for c in evidence.clients if c.level == DEFAULT_LEVEL and c.user not in client.users]

    def is_blocking(index: int) -> bool:
        other_rows = [row for other in others for row in other.rows_by_dump[index]]
        own_count = sum(not row.is_waiting for row in client.rows_by_dump[index])
        running_count = own_count + sum(not row.is_waiting for row in other_rows)
        return any(row.is_waiting for row in other_rows) and own_count >= _BLOCKING_SEAT_RATIO * running_count > 0

    dump_count = len(_latest(client, evidence))
    return 2 * sum(map(is_blocking, range(-dump_count, 0))) > dump_count


def _crowd_seats(others: list[list[int]]) -> int:
    """The most that a crowd held at any time in the window: clients that it slowed take a while to recover."""
    return max((sum(seats) for seats in others if len(seats) >= BUSY_SEATS), default=0)


def _other_reads(loops: Sequence[ClientLoad], evidence: WindowStatistics) -> list[list[int]]:
    """In each dump, the seats of each running read of everybody else."""
    users = {user for loop in loops for user in loop.users}
    others = [client for client in evidence.unverified_clients if client.user not in users and not client.is_write]
    dumps = range(len(evidence.window.dumps))
    return [[row.seats for c in others for row in c.rows_by_dump[n] if not row.is_waiting] for n in dumps]
