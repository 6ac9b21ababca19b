"""Count the fences that an operator in Contain mode creates in seeded scenarios of legitimate load.

`python -m benchmarks.false_positives MINUTES [FIRST_SEED]` overrides the default of 30 minutes. The duration is
divided among three concurrent control planes.
"""

import itertools
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from benchmarks.autopilot import start_operated_cluster
from benchmarks.common import Row
from tests.support import scenarios
from tests.support.autopilot import list_incidents
from tests.support.manifests import make_lane
from tests.support.scenario_runner import LANE_SHARES, prepare_cluster, run_scenario

MINUTES, FIRST_SEED, SCENARIO_SECONDS = 30, 9000, 25
PLANE_COUNT, SEEDS_PER_PLANE = 3, 1000


def _run_scenarios(minutes, first_seed):
    """The API server is restarted before each scenario in which all clients relist."""
    lanes = [make_lane(name, shares=shares) for name, shares in LANE_SHARES.items()]
    with start_operated_cluster("Contain", *lanes) as (cluster, operators):
        plane, scenario_count = cluster.plane, 0
        prepare_cluster(plane, lanes=False)
        deadline = time.monotonic() + 60 * minutes
        for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(first_seed)):
            scenario = scenarios.build_scenario(seed, scenarios.LEGITIMATE_BUILDERS)
            if scenario.kind == scenarios.build_mass_relist.__name__:
                plane.apiserver.stop()
                plane.apiserver = plane.start_apiserver(plane.api.port)
            with run_scenario(plane, scenario):
                time.sleep(SCENARIO_SECONDS)
            scenario_count += 1
            current = [(s["cause"], s.get("subject"), s["phase"]) for s in list_incidents(plane.api)]
            print(
                seed, scenario.kind, [entry for entry in current if entry[2] != "Resolved"], file=sys.stderr, flush=True
            )
        recorded = list_incidents(plane.api)
        fenced = {s["subject"] for s in recorded if s.get("fence")}
        fenced |= {
            labels[-1] for operator in operators for labels in operator.get_series("tenantlane_fence_age_seconds")
        }
    return scenario_count, fenced, Counter(s["cause"] for s in recorded)


def run_benchmark(minutes=MINUTES, first_seed=FIRST_SEED):
    with ProcessPoolExecutor(PLANE_COUNT, get_context("fork")) as pool:
        futures = [
            pool.submit(_run_scenarios, minutes / PLANE_COUNT, first_seed + n * SEEDS_PER_PLANE)
            for n in range(PLANE_COUNT)
        ]
    counts, subjects, recorded = zip(*(future.result() for future in futures), strict=True)
    fenced = set().union(*subjects)
    causes = ", ".join(f"{count} {cause}" for cause, count in sum(recorded, Counter()).most_common())
    label = f"fences in {minutes:g} minutes of legitimate load ({sum(counts)} scenarios)"
    yield Row(label, f"{', '.join(sorted(fenced)) or 'none'}; incidents: {causes or 'none'}", "", "none", not fenced)


if __name__ == "__main__":
    for row in run_benchmark(float(sys.argv[1]), *map(int, sys.argv[2:])):
        print(f"{row.label}: {row.measured}")
