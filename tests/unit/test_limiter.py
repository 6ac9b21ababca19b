"""Seeded properties of the limiter, against a simulated server with noisy probes and delayed writes."""

import random

import pytest

from tenantlane.limiter.control_law import RETURN_SECONDS
from tenantlane.limiter.planner import MAX_WRITES_PER_SECOND
from tests.support.simulated_server import READ_BOUNDS, TARGET_LATENCY, WRITE_BOUNDS, Clients, simulate

SEEDS = range(6)
CPU_COUNTS = (2, 4, 8, 16, 32, 64)
every_server = pytest.mark.parametrize(("seed", "cpu_count"), [(s, c) for s in SEEDS[:3] for c in CPU_COUNTS])
every_seed = pytest.mark.parametrize("seed", SEEDS)


def make_flood(level, seed, **times):
    generator = random.Random(seed)
    return Clients(level, generator.randint(150, 600), generator.uniform(0.05, 0.15), 0.005, **times)


def make_waiters(level, count=40, seconds=3.0, **times):
    return Clients(level, count, 0.002, seconds, **times)


def get_stock_rate(clients):
    return clients.count / (clients.cpu_seconds + clients.wait_seconds)


@every_seed
def test_nothing_is_written_at_rest(seed):
    trace = simulate(seed, 2, {"a": READ_BOUNDS, "b": WRITE_BOUNDS}, [make_waiters("a", 2), make_waiters("b", 30)], 60)
    assert trace.writes == []


@every_seed
def test_a_flood_that_saturates_the_server_at_its_resting_limit_causes_no_write(seed):
    assert simulate(seed, 2, {"a": READ_BOUNDS}, [make_flood("a", seed)], 90).get_writes(10) == []


@every_server
def test_a_flood_settles_without_ratcheting_or_oscillating(seed, cpu_count):
    flood = make_flood("a", seed)
    trace = simulate(seed, cpu_count, {"a": READ_BOUNDS}, [flood], 150)
    assert trace.get_worst_latency(45) < TARGET_LATENCY * 1.5
    assert len(trace.get_writes(60)) <= 4
    assert trace.get_mean_rate("a", 60) > 0.6 * cpu_count / flood.cpu_seconds


@every_server
def test_a_write_flood_is_cut_until_the_latency_is_under_the_target(seed, cpu_count):
    trace = simulate(seed, cpu_count, {"a": WRITE_BOUNDS}, [Clients("a", 400, 0.002, 0.003)], 120)
    assert trace.get_worst_latency(40) < TARGET_LATENCY * 1.5
    assert len(trace.get_writes(60)) <= 4
    assert cpu_count > 16 or trace.limits["a"] < WRITE_BOUNDS.resting


@every_seed
@pytest.mark.parametrize(("count", "seconds"), [(5, 10.0), (40, 3.0), (150, 0.5), (250, 0.1)])
def test_requests_that_wait_get_all_their_seats_and_the_limit_returns_afterwards(seed, count, seconds):
    waiters = make_waiters("a", count, seconds, end=30)
    trace = simulate(seed, 16, {"a": READ_BOUNDS}, [waiters], 30 + 3 * seconds + 2.5 * RETURN_SECONDS)
    assert trace.get_mean_rate("a", 8, 30) > 0.95 * get_stock_rate(waiters)
    assert trace.get_writes(8, 30) == []
    assert trace.limits["a"] == READ_BOUNDS.resting


@every_seed
@pytest.mark.parametrize("flood_start", [0, 5, 15])
def test_requests_that_wait_keep_their_throughput_beside_a_flood_in_another_level(seed, flood_start):
    waiters, bounds = make_waiters("b"), {"a": READ_BOUNDS, "b": READ_BOUNDS}
    trace = simulate(seed, 2, bounds, [make_flood("a", seed, start=flood_start), waiters], 90)
    assert trace.get_mean_rate("b", 20) > 0.85 * get_stock_rate(waiters)
    assert trace.limits["a"] == READ_BOUNDS.resting


@every_seed
def test_a_flood_that_starts_in_a_raised_level_is_cut(seed):
    trace = simulate(seed, 2, {"a": READ_BOUNDS}, [make_waiters("a", end=15), make_flood("a", seed, start=15)], 60)
    assert trace.get_writes(15)[0].new_seats <= 2 * READ_BOUNDS.floor
    assert trace.get_worst_latency(30) < TARGET_LATENCY * 1.5


@every_seed
def test_floods_in_several_levels_do_not_raise_each_other(seed):
    floods = [make_flood(name, seed, start=start) for name, start in zip("abc", (5, 12, 20), strict=True)]
    trace = simulate(seed, 2, dict.fromkeys("abc", READ_BOUNDS), floods, 90)
    assert trace.limits == dict.fromkeys("abc", READ_BOUNDS.resting)
    assert len(trace.writes) <= 4


@every_seed
@pytest.mark.parametrize("slow_from", [0, 30])
def test_a_server_that_is_slow_for_another_reason_does_not_pin_requests_that_wait(seed, slow_from):
    waiters = make_waiters("a", 150, 2.0, start=15)
    trace = simulate(seed, 8, {"a": READ_BOUNDS}, [waiters], 120, get_outside_latency=lambda t: 0.26 * (t > slow_from))
    assert trace.get_mean_rate("a", 40) > 0.7 * get_stock_rate(waiters)


@every_seed
def test_a_new_leader_keeps_a_limit_that_is_in_use_and_returns_the_others(seed):
    bounds, limits = (
        {"used": READ_BOUNDS, "raised": READ_BOUNDS, "cut": WRITE_BOUNDS},
        {"used": 80, "raised": 80, "cut": 5},
    )
    trace = simulate(seed, 2, bounds, [make_waiters("used", start=0)], 20, limits=limits)
    assert trace.limits == {"used": 80, "raised": READ_BOUNDS.resting, "cut": WRITE_BOUNDS.resting}


@every_seed
def test_many_levels_share_the_write_rate_and_stay_within_their_bounds(seed):
    bounds = {f"level{index}": READ_BOUNDS._replace(ceiling=30) for index in range(12)}
    trace = simulate(seed, 8, bounds, [make_waiters(name) for name in bounds], 30)
    times = [write.time for write in trace.writes]
    assert all(later - earlier > 1 for earlier, later in zip(times, times[MAX_WRITES_PER_SECOND:], strict=False))
    assert trace.limits == dict.fromkeys(bounds, 30)


@every_seed
def test_one_stall_of_the_server_cuts_no_limit(seed):
    def get_stall(time):
        return 1.0 if 20 <= time < 20.15 else 0.0

    trace = simulate(seed, 8, {"a": READ_BOUNDS}, [make_waiters("a", 150, 0.5)], 30, get_outside_latency=get_stall)
    assert trace.get_worst_latency(10) >= 1.0
    assert trace.get_writes(10) == []


@every_seed
def test_a_level_that_is_cut_for_its_clients_startup_burst_recovers_quickly(seed):
    def get_burst(time):
        return 0.3 if 5 <= time < 6.2 else 0.0

    waiters = make_waiters("a", 200, 0.5)
    trace = simulate(seed, 8, {"a": WRITE_BOUNDS}, [waiters], 20, get_outside_latency=get_burst)
    assert trace.get_mean_rate("a", 12) > 0.95 * get_stock_rate(waiters)
