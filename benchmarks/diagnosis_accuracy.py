"""The accuracy and duration of `triage` on seeded scenarios against a real server.

`python -m benchmarks.diagnosis_accuracy FIRST LAST [DIRECTORY]` runs those seeds and saves their samples.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import TENANTLANE, Row, format_seconds, get_percentile
from tenantlane.sandbox.control_plane import ControlPlane
from tests.support import scenario_runner, scenarios

SEEDS = range(5000, 5063)
"""Three scenarios of each kind. Use other seeds to tune the diagnosis."""


class TriageResult(NamedTuple):
    is_correct: bool
    is_false_positive: bool
    seconds: float


def run_scenarios(seeds, output_directory=None):
    with ControlPlane() as plane:
        scenario_runner.prepare_cluster(plane)
        for seed in seeds:
            scenario, save = (
                scenarios.build_scenario(seed),
                ["--save", Path(output_directory, f"{seed}.json")] if output_directory else [],
            )
            with scenario_runner.run_scenario(plane, scenario):
                started = time.monotonic()
                output = subprocess.check_output([*TENANTLANE, "triage", "-o", "json", *save], env=plane.environment)
                elapsed = time.monotonic() - started
            report = json.loads(output)
            result = TriageResult(scenario.is_diagnosed_by(report), scenario.has_false_positive(report), elapsed)
            print(seed, scenario.kind, report["cause"], report["subject"], result, file=sys.stderr, flush=True)
            yield result


def run_benchmark(seeds=SEEDS, output_directory=None):
    correct, false_positives, times = zip(*run_scenarios(seeds, output_directory), strict=True)
    correct_count, false_count = sum(correct), sum(false_positives)
    yield Row(
        "scenarios: correct cause and subject",
        f"{correct_count} of {len(seeds)}",
        "",
        "95%",
        correct_count >= 0.95 * len(seeds),
    )
    yield Row("scenarios: a fence recommended for a legitimate client", str(false_count), "", "0", not false_count)
    measured = f"median {format_seconds(get_percentile(times, 50))}, worst {format_seconds(max(times))}"
    yield Row("triage duration", measured, "", "10 s", max(times) <= 10)


if __name__ == "__main__":
    first, last, *directories = sys.argv[1:]
    for row in run_benchmark(range(int(first), int(last) + 1), *directories):
        print(f"{row.label}: {row.measured}")
