"""A fluid model of an API server with closed-loop clients, noisy probes and delayed writes, for the limiter's tests."""

import random
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from tenantlane.lanes.adaptive_levels import Bounds
from tenantlane.limiter.measurement import Sample
from tenantlane.limiter.planner import LevelLimit, Planner
from tenantlane.sampling.samples import LevelCounts

TARGET_LATENCY = 0.05
PROBE_INTERVAL = 0.1
READ_BOUNDS, WRITE_BOUNDS = Bounds(3, 3, 256), Bounds(3, 57, 256)
_SCHEDULER_QUANTUM = 0.05
"""With this, 3 LISTs on 2 CPUs add 40 ms at the median. A real server adds 25 to 55."""


class Clients(NamedTuple):
    level: str
    count: int
    cpu_seconds: float
    wait_seconds: float
    start: float = 5.0
    end: float = inf


class Write(NamedTuple):
    time: float
    level: str
    old_seats: int
    new_seats: int


@dataclass
class Trace:
    writes: list = field(default_factory=list)
    latencies: list = field(default_factory=list)
    """(time, the noiseless added latency)"""
    rates: list = field(default_factory=list)
    """(time, {level: completions a second})"""
    limits: dict = field(default_factory=dict)

    def get_writes(self, start, end=inf):
        return [write for write in self.writes if start <= write.time < end]

    def get_worst_latency(self, start, end=inf):
        return max(latency for time, latency in self.latencies if start <= time < end)

    def get_mean_rate(self, level, start, end=inf):
        rates = [rates[level] for time, rates in self.rates if start <= time < end]
        return sum(rates) / len(rates)


def _solve_slowdown(executing, cpu_count):
    """The factor by which CPU time stretches so that the requests use no more CPUs than there are."""

    def get_cpu_usage(factor):
        return sum(n * c.cpu_seconds / (c.cpu_seconds * factor + c.wait_seconds) for c, n in executing.items())

    low, high = 1.0, 1000.0
    while get_cpu_usage(1.0) > cpu_count and high / low > 1.01:
        middle = (low * high) ** 0.5
        low, high = (middle, high) if get_cpu_usage(middle) > cpu_count else (low, middle)
    return low, get_cpu_usage(low) / cpu_count


def simulate(seed, cpu_count, bounds, clients, seconds, *, limits=None, get_outside_latency=lambda time: 0.0):
    generator, planner, trace, history = random.Random(seed), Planner(), Trace(), []
    written = {name: level.resting for name, level in bounds.items()} | (limits or {})
    in_force, pending = dict(written), []
    executing, completed = dict.fromkeys(clients, 0.0), dict.fromkeys(bounds, 0.0)
    time, step = 0.0, PROBE_INTERVAL
    while time < seconds:
        time += step
        in_force |= {name: seats for due, name, seats in pending if due <= time}
        pending = [write for write in pending if write[0] > time]
        active = [c for c in clients if c.start <= time < c.end]
        slowdown, _ = _solve_slowdown(executing, cpu_count)
        rates = dict.fromkeys(bounds, 0.0)
        for c in clients:
            rate = executing[c] / (c.cpu_seconds * slowdown + c.wait_seconds)
            rates[c.level] += rate
            completed[c.level] += rate * step
            executing[c] = max(0.0, executing[c] - rate * step)
        counts = {}
        for name in bounds:
            own = [c for c in active if c.level == name]
            free = in_force[name] - sum(n for c, n in executing.items() if c.level == name)
            waiting = {c: c.count - executing[c] for c in own}
            share = min(1.0, max(0.0, free) / (sum(waiting.values()) or 1))
            for c in own:
                executing[c] += waiting[c] * share
            running = round(sum(n for c, n in executing.items() if c.level == name))
            counts[name] = LevelCounts(
                round(sum(waiting.values()) * (1 - share)), running, int(completed[name]) + running, 0, 0, 0
            )
        slowdown, utilization = _solve_slowdown(executing, cpu_count)
        latency = _SCHEDULER_QUANTUM * (slowdown - 1 + 0.3 * utilization**4) + get_outside_latency(time)
        measured = generator.expovariate(1000) + latency * generator.lognormvariate(0, 0.5) * (generator.random() > 0.1)
        step = max(PROBE_INTERVAL, measured)
        history = [*history[-300:], Sample(time, measured, counts)]
        trace.latencies.append((time, latency))
        trace.rates.append((time, rates))
        levels = {name: LevelLimit(level, written[name]) for name, level in bounds.items()}
        if not pending and (change := planner.plan_change(levels, [history], TARGET_LATENCY, time)):
            delay = generator.uniform(0.0, 0.1) + latency
            planner.record_write(time + delay)
            planner.record_change(change, time + delay)
            written[change.level] = change.state.limit
            pending.append((time + delay + generator.uniform(0.0, 0.05), change.level, change.state.limit))
            trace.writes.append(Write(time, change.level, change.old_seats, change.state.limit))
    trace.limits = written
    return trace
