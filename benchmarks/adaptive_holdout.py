"""Legitimate loads that the limiter is not tuned on, each in a 2-share lane and beside stock APF.

`python -m benchmarks.adaptive_holdout --help` lists the loads and the options.
"""

from functools import partial
from statistics import mean

from benchmarks.common import Row, format_row, format_seconds
from benchmarks.loads import holdout
from benchmarks.loads.patterns import format_counts
from benchmarks.loads.runner import Load, Options, compare_loads, parse_options


def _get_mean_seconds(run):
    return mean(task.seconds for task in run.reports["load"].tasks)


def _get_slowdown(run, stock):
    return _get_mean_seconds(run) / _get_mean_seconds(stock)


def _format_run(run):
    report = run.reports["load"]
    slowest = ("over " if report.has_timed_out else "") + format_seconds(max(task.seconds for task in report.tasks))
    return f"mean {format_seconds(_get_mean_seconds(run))}, slowest {slowest}; {format_counts(run)}"


def _build_row(label, run, stock):
    ratio = f"{_get_slowdown(run, stock):.2f}x: " if stock else ""
    return Row(label, ratio + _format_run(run), _format_run(stock) if stock else "")


def _define_load(label, run_load, prepare=None):
    return Load(run_load, partial(_build_row, label), prepare=prepare)


LOADS = {
    "ci-jobs": _define_load("a CI job, of 60", holdout.run_ci_jobs),
    "kubectl-apply": _define_load("a kubectl apply, of 6", holdout.run_kubectl_applies, holdout.prepare_kubectl),
    "backup": _define_load("a backup", holdout.run_backup),
    "scanners": _define_load("a paginated scan, of 12", holdout.run_scanners),
    "job-fan-out": _define_load("creating 255 pods in doubling batches", holdout.run_job_fan_out),
    "discovery": _define_load("a client's discovery, of 50", holdout.run_discovery_storm),
    "pollers": _define_load("a poll of a metrics API, of 25 at once", holdout.run_metrics_pollers),
    "dashboard": _define_load("a dashboard's page load, of 15", holdout.run_dashboard),
    "controller": _define_load("a controller's resync of 200 objects", holdout.run_controller_resync),
    "agents": _define_load("a DaemonSet agent's start, of 80", holdout.run_agent_rollout),
}


def _compare_and_summarize(options):
    """Yield each load's name and row, and then the worst."""
    slowdowns = {}
    for name, (run, stock), row in compare_loads(LOADS, options):
        yield name, row
        if stock:
            slowdowns[name] = _get_slowdown(run, stock)
    if slowdowns:
        name = max(slowdowns, key=slowdowns.get)
        yield "worst", Row(f"the worst of {len(slowdowns)} loads against stock", f"{slowdowns[name]:.2f}x: {name}")


def run_benchmark():
    return (row for _, row in _compare_and_summarize(Options()))


if __name__ == "__main__":
    for name, row in _compare_and_summarize(parse_options(LOADS)):
        print(format_row(name, row), flush=True)
