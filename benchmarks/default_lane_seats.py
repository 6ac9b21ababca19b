"""The LIST flood in the default lane at fixed limits, to compare values of `SEATS_PER_CPU`."""

import math

from benchmarks.common import Row, format_row
from benchmarks.loads.bystander import build_bystander, format_bystander
from benchmarks.loads.default_lane_floods import get_throughput
from benchmarks.loads.flood_clients import build_connections
from benchmarks.loads.protection import UnmanagedDefaultLane
from benchmarks.loads.runner import Load, Options, compare_loads, parse_options
from tenantlane.analysis.default_lane import DEFAULT_LEVEL
from tenantlane.apf.seats import compute_borrowing_percent
from tenantlane.cluster.resources import LEVELS
from tests.support.load_client import Request
from tests.support.load_generator import LoadGenerator

SECONDS = 8
_PATCH_SECONDS = 0.2
"""The limit is set during the flood, because the server lends seats only to a level that has demand."""


def _read_seats(testbed, kind):
    return int(testbed.read_metric(f'apiserver_flowcontrol_{kind}_limit_seats{{priority_level="{DEFAULT_LEVEL}"')[0])


def _define_load(seats_per_cpu):
    def run_load(testbed, create_tenant):
        seconds, nominal = testbed.scale_duration(SECONDS), _read_seats(testbed, "nominal")
        seats = max(nominal, math.ceil(seats_per_cpu * testbed.read_metric("go_sched_gomaxprocs_threads ")[0]))
        patch = {"spec": {"limited": {"borrowingLimitPercent": compute_borrowing_percent(nominal, seats)}}}
        request, admin = Request(f"{LEVELS.path}/{DEFAULT_LEVEL}", "PATCH", patch), testbed.api.token
        run = testbed.run_load(
            seconds,
            limit=LoadGenerator(
                testbed.create_transports(admin, 1), lambda cs: cs[0].send(request, _PATCH_SECONDS), 10
            ),
            flood=build_connections(testbed, create_tenant(), seconds),
            **build_bystander(testbed, create_tenant(), seconds),
        )
        return run._replace(details={"seats": _read_seats(testbed, "current")})

    def build_row(run, _stock):
        return Row(
            f"a bystander of a LIST flood at {seats_per_cpu:g} seats a CPU ({run.details['seats']} seats)",
            f"{format_bystander(run)}; flood {get_throughput(run):.1f}/s",
        )

    return Load(run_load, build_row)


LOADS = {f"{factor:g}": _define_load(factor) for factor in (1.5, 3, 6)}


def _measure_limits(options):
    return compare_loads(LOADS, options._replace(only_lane=True), UnmanagedDefaultLane)


def run_benchmark():
    return (comparison.row for comparison in _measure_limits(Options()))


if __name__ == "__main__":
    for name, _, row in _measure_limits(parse_options(LOADS)):
        print(format_row(name, row), flush=True)
