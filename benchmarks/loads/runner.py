"""Runs a table of loads under a protection and then under stock APF, and yields their rows.

Every protected run precedes every stock run. The operator remembers the latency that it saw while no lane was busy, so
a stock flood would change what it does in the next lane.
"""

import argparse
import os
import sys
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from benchmarks.common import format_row
from benchmarks.loads.protection import Stock, TenantLanes
from benchmarks.loads.testbed import TOPOLOGIES, start_testbed


class Load(NamedTuple):
    run: Callable
    """Takes the Testbed and a function that creates a tenant's namespace. Returns a Run."""
    build_row: Callable
    """Takes the protected Run, and for each baseline its stock Run, or None if that was not measured."""
    baselines: tuple[str, ...] = ()
    """The names of the loads whose stock runs it is compared with. The default is itself."""
    prepare: Callable | None = None
    """Takes the Testbed. Runs once, before the operator starts."""
    needs_new_servers: bool = False
    """For a measurement of memory: Go keeps the memory that an earlier load has freed."""


class Options(NamedTuple):
    names: tuple[str, ...] = ()
    topology: str = "one"
    only_lane: bool = False
    verbose: bool = False
    duration_scale: float = 1.0


class Comparison(NamedTuple):
    name: str
    runs: list
    """The protected Run, then the stock Runs."""
    row: tuple


def compare_loads(loads, options, protection_type=TenantLanes):
    """Yield a Comparison for each load. While stock runs are outstanding, each protected result goes to stderr."""
    baselines = {name: loads[name].baselines or (name,) for name in options.names or loads}
    required_names = dict.fromkeys(name for key, names in baselines.items() for name in (key, *names))
    tenant_numbers, protected_runs, stock_runs = count(), {}, {}

    def run_load(name, protection):
        def create_tenant():
            namespace = f"tenant-{next(tenant_numbers)}"
            testbed.create_namespace(namespace)
            protection.add_tenant(namespace)
            return namespace

        if loads[name].needs_new_servers:
            protection.restart_servers()
        run = loads[name].run(testbed, create_tenant)
        protection.reset()
        if options.verbose:
            _print_details(f"{name}, {protection.label}", run)
        return run

    def build_comparison(name):
        runs = [protected_runs[name], *map(stock_runs.get, baselines[name])]
        return Comparison(name, runs, loads[name].build_row(*runs))

    with start_testbed(options.topology, options.duration_scale) as testbed:
        for prepare in dict.fromkeys(filter(None, (loads[name].prepare for name in required_names))):
            prepare(testbed)
        protection = protection_type(testbed)
        for name in baselines:
            protected_runs[name] = run_load(name, protection)
            if options.only_lane:
                yield build_comparison(name)
            else:
                print(f"({format_row(name, build_comparison(name).row)})", file=sys.stderr, flush=True)
        if not options.only_lane:
            protection.remove()
            stock = Stock(testbed)
            for name, baseline_names in baselines.items():
                stock_runs |= {key: run_load(key, stock) for key in baseline_names if key not in stock_runs}
                yield build_comparison(name)


def _print_details(title, run):
    lines = [f"{title}:", *(f"  {write.offset_seconds:6.2f} s  {write.message}" for write in run.limit_writes)]
    for name, report in run.reports.items():
        lines.append(
            f"  {name}: {len(report.completed)} completed, {len(report.failed)} failed, {len(report.cancelled)} "
            f"cancelled, {report.rejection_count} 429s; ended at {report.finish_seconds:.2f} s; "
            f"generator CPU {report.cpu_seconds:.2f} s"
        )
    print(*lines, sep="\n", file=sys.stderr, flush=True)


def parse_options(loads):
    """Parse the command line of a suite. It also unsets the caller's kubeconfig, which no load may use."""
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", metavar="LOAD", help=f"any of {', '.join(loads)}; the default is all")
    parser.add_argument("--topology", choices=TOPOLOGIES, default="one")
    parser.add_argument("--only-lane", action="store_true", help="skip the stock baselines")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each limit write and generator report")
    parser.add_argument("--duration-scale", type=float, default=1.0, help="multiplies each fixed duration")
    options = Options(**vars(parser.parse_args()))
    if unknown := [name for name in options.names if name not in loads]:
        parser.error(f"there is no load {', '.join(unknown)}: choose from {', '.join(loads)}")
    os.environ["KUBECONFIG"] = os.devnull
    return options
