"""Compare `usage` and `plan --audit-log` with the server: record, predict for other shares, apply, and rerun.

The lanes have fixed limits, so that their shares determine the waits.
"""

import random
from typing import NamedTuple

from benchmarks.common import Row, format_seconds, get_percentile
from tenantlane.sandbox.load_test import LEASE_PATH, OBJECT_PATH, create_seed_objects
from tests.support.cli import write_manifests
from tests.support.cluster import start_cluster
from tests.support.manifests import make_lane, make_policy
from tests.support.open_loop_load import ScheduledRequest, run_schedule
from tests.support.traffic import (
    AUDIT_ALL_RULES,
    RBAC_RULES,
    apply_lanes,
    build_slow_write,
    generate_poisson_arrivals,
    get_execution_seconds,
    get_timestamp,
    start_slow_webhooks,
)

SEED, SCENARIO_COUNT, DURATION_SECONDS = 2, 20, 30
WEBHOOK_DELAYS = (0.15, 0.4, 1.0)
FLAGS = ("--max-requests-inflight=150", "--max-mutating-requests-inflight=50")
SEATS_PER_SHARE = 0.55


class PredictionScenario(NamedTuple):
    name: str
    spec: dict
    shares: tuple[int, int]
    """Before and after."""
    writes: list[tuple[float, int, float]]
    """The send time, the account index (0 or 1) and the execution time of each write."""
    query: str

    def make_lane(self, run_index):
        return make_lane(self.name, shares=self.shares[run_index], adaptive=False, **self.spec)


def generate_scenario(index, rng):
    """Generate a lane of writes behind webhooks, at 50% to 150% of the capacity of its smaller size."""
    shares = rng.choice([(8, 4), (6, 3), (4, 2), (9, 3), (3, 6), (2, 4), (6, 4)])
    spec = {
        "resourceRules": [{"verbs": ["create"]}],
        "writeBorrowingLimitPercent": rng.choice([0, 0, 0, 100]),
        "queuing": {"queueLengthLimit": rng.choice([3, 10, 50, 50])},
    }
    delays = rng.choice(
        [WEBHOOK_DELAYS[:1], WEBHOOK_DELAYS[1:2], WEBHOOK_DELAYS[:2], WEBHOOK_DELAYS[1:], WEBHOOK_DELAYS]
    )
    rate = rng.uniform(0.5, 1.5) * max(2, min(shares) * SEATS_PER_SHARE) * len(delays) / sum(delays)
    burst = rng.choice([1, 1, 5, 12])
    times = [
        offset + n / 200
        for offset in generate_poisson_arrivals(rng, rate / burst, DURATION_SECONDS)
        for n in range(burst)
    ]
    writes = [(offset, int(rng.random() < 0.2), rng.choice(delays)) for offset in times]
    return PredictionScenario(f"scenario-{index}", spec, shares, writes, rng.choice(["", "", "&timeout=10s"]))


def _create_readers(cluster, rng):
    """Create fast read requests, so that execution time is validated for those too."""
    kinds = {
        "getter": (OBJECT_PATH, 10),
        "lister": ("/api/v1/namespaces/data/configmaps?limit=200", 1),
        "watcher": ("/api/v1/namespaces/hold-150/configmaps?watch=true&resourceVersion=0&timeoutSeconds=2", 2),
        "elector": (LEASE_PATH, 3),
    }
    clients = {name: cluster.api.create_service_account(name, "runner", RBAC_RULES) for name in (*kinds, "no-lane")}
    calls = [
        ScheduledRequest(offset, clients[n], path)
        for n, (path, rate) in kinds.items()
        for offset in generate_poisson_arrivals(rng, rate, DURATION_SECONDS)
    ]
    mixed = (
        ScheduledRequest(offset, clients["no-lane"], path)
        for path, _ in kinds.values()
        for offset in generate_poisson_arrivals(rng, 1, DURATION_SECONDS)
    )
    return [make_lane(name, adaptive=False) for name in kinds], [*calls, *mixed]


def run_benchmark():
    rng = random.Random(SEED)
    scenarios = [generate_scenario(index, rng) for index in range(SCENARIO_COUNT)]
    with start_cluster(None, *FLAGS, audit=AUDIT_ALL_RULES) as cluster, start_slow_webhooks(cluster, *WEBHOOK_DELAYS):
        create_seed_objects(cluster.api)
        cluster.apply(make_policy(budget={"maxShares": 1000}))
        reader_lanes, reads = _create_readers(cluster, rng)
        clients = {
            s.name: [cluster.api.create_service_account(s.name, name, RBAC_RULES) for name in "ab"] for s in scenarios
        }
        calls = [
            build_slow_write(offset, clients[s.name][account_index], delay, s.query)
            for s in scenarios
            for offset, account_index, delay in s.writes
        ]
        cluster.start_operator()
        apply_lanes(cluster, [*reader_lanes, *(s.make_lane(0) for s in scenarios)])

        server_seconds, since = get_execution_seconds(cluster), get_timestamp()
        run_schedule(cluster.api, calls + reads, 500)
        server_seconds, log = get_execution_seconds(cluster) - server_seconds, ["--audit-log", cluster.audit_log]
        usage = cluster.run_cli("usage", *log, "--since", since, "-o", "json").json()
        change = write_manifests(cluster.plane.directory / "change.yaml", *(s.make_lane(1) for s in scenarios))
        plan = cluster.run_cli("plan", change, "--live", *log, "-o", "json").json()

        apply_lanes(cluster, [s.make_lane(1) for s in scenarios])
        responses = iter(run_schedule(cluster.api, calls + reads, 500))
    yield from _compare_execution_time(usage, server_seconds)
    yield from _compare_predictions(scenarios, {level["name"]: level for level in plan["levels"]}, responses)


def _compare_execution_time(usage, server_seconds):
    levels = [level for level in usage["levels"] if level["requests"] >= 20]
    errors = {level["name"]: level["executionSeconds"] / server_seconds[level["name"]] - 1 for level in levels}
    scenario_errors = [abs(error) for name, error in errors.items() if name.startswith("lane-scenario-")]
    label = "execution time, against the server's metric"
    yield Row(
        f"{label}: the worst of {len(scenario_errors)} scenarios",
        f"{max(scenario_errors):.1%}",
        "",
        "15%",
        max(scenario_errors) <= 0.15,
    )
    for level in levels:
        if not (name := level["name"]).startswith("lane-scenario-"):
            per_request = f"{server_seconds[name] / level['requests'] * 1000:.2f} ms a request"
            yield Row(f"{label}: {name}", f"{errors[name]:+.1%}", per_request, "15%", abs(errors[name]) <= 0.15)


def _compare_predictions(scenarios, levels, responses):
    """A request's queue wait is its client-side latency minus its time in the webhook."""
    correct_count = 0
    for s in scenarios:
        samples = [(next(responses), delay) for _, _, delay in s.writes]
        wait = get_percentile([response.seconds - delay for response, delay in samples if response.status == 201], 99)
        rejected, level = sum(response.status == 429 for response, _ in samples), levels[f"lane-{s.name}"]
        is_close = abs(level["waitP99After"] - wait) <= max(0.05, 0.3 * wait)
        correct_count += (met := is_close and bool(level["rejectedAfter"]) == bool(rejected))
        yield Row(
            f"{s.name}, {s.shares[0]} to {s.shares[1]} shares, borrowing {s.spec['writeBorrowingLimitPercent']}%",
            f"predicted {format_seconds(level['waitP99After'])}, {level['rejectedAfter']} 429s",
            f"real {format_seconds(wait)}, {rejected} 429s{'' if met else ': wrong'}",
        )
    yield Row(
        "scenarios predicted correctly",
        f"{correct_count} of {len(scenarios)}",
        "",
        "9 of 10",
        correct_count >= 0.9 * len(scenarios),
    )
