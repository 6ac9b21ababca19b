"""Run the benchmarks sequentially, and print each result with its baseline. Requires an idle machine."""

import compileall
import os
import sys
from functools import partial

from benchmarks import (
    adaptive,
    adaptive_holdout,
    audit_speed,
    autopilot,
    commands,
    convergence,
    default_lane,
    default_lane_seats,
    diagnosis_accuracy,
    evaluation,
    false_positives,
    floods,
    incident,
    prediction,
    pressure,
    reaction,
    sampling_overhead,
    suggested_lanes,
)
from tenantlane.cli.output.terminal import format_table, print_lines
from tenantlane.sandbox.binaries import find_supported_etcd
from tests.support.manifests import ROOT

SUITES = {
    "adaptive": adaptive.run_benchmark,
    "adaptive-two-servers": partial(adaptive.run_benchmark, "two"),
    "adaptive-one-cpu": partial(adaptive.run_benchmark, "one-cpu"),
    "adaptive-holdout": adaptive_holdout.run_benchmark,
    "default-lane": default_lane.run_benchmark,
    "default-lane-seats": default_lane_seats.run_benchmark,
    "isolation": floods.measure_isolation,
    "watches": floods.measure_watch_floods,
    "three-tenants": floods.measure_three_tenants,
    "large-gets": floods.measure_large_gets,
    "leases": floods.measure_leases,
    "in-flood": pressure.measure_under_flood,
    "churn": pressure.measure_churn,
    "incident": incident.run_benchmark,
    "autopilot": autopilot.run_benchmark,
    "at-rest": autopilot.measure_idle_overhead,
    "honest": false_positives.run_benchmark,
    "scenes": diagnosis_accuracy.run_benchmark,
    "looking": sampling_overhead.run_benchmark,
    "convergence": convergence.run,
    "reaction": reaction.run_benchmark,
    "commands": commands.run_benchmark,
    "review": evaluation.run_benchmark,
    "prediction": prediction.run_benchmark,
    "suggested-lanes": suggested_lanes.run_benchmark,
    "audit-speed": audit_speed.run_benchmark,
}

if unknown := set(sys.argv[1:]) - set(SUITES):
    sys.exit(f"there is no benchmark {', '.join(unknown)}: choose from {', '.join(SUITES)}")
os.environ["KUBECONFIG"] = os.devnull
compileall.compile_dir(ROOT / "operator", quiet=1)  # as pip does for an installed package
print(f"Using {find_supported_etcd() or 'the etcd of conda-forge'}.", file=sys.stderr)
rows = []
for name in sys.argv[1:] or SUITES:
    for row in SUITES[name]():
        print(name, *filter(None, row[:3]), sep=": ", file=sys.stderr, flush=True)
        rows.append([*row[:-1], row.format_result()])
print_lines(format_table(("WORK", "MEASURED", "BASELINE", "GOAL", ""), rows))
