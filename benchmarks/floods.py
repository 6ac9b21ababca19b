"""Sustained floods under stock APF, the published recipes and a 2-share lane, and Lease renewals beside them."""

import json

from benchmarks.chart import draw_bar_chart
from benchmarks.common import Row, format_seconds
from benchmarks.renewals import LEASES
from benchmarks.trial import (
    BOOTSTRAP,
    LANE,
    LARGE_OBJECT,
    RECIPES,
    Workload,
    run_trial,
    start_control_plane,
)
from tenantlane.sandbox import load_test
from tests.support.manifests import ROOT

WARM_UP_SECONDS, SAMPLING_SECONDS = 21, 15
"""Borrowing is recomputed every 10 s, so a level reaches its final limit only after two periods."""

_WRITE = load_test.LoadSpec(
    "/api/v1/namespaces/data/configmaps/data-{any}", method="PATCH", body=json.dumps({"data": {"turn": "{turn}-{n}"}})
)
LIST = Workload("LIST flood", load_test.LoadSpec())
WATCH = Workload("watch flood", load_test.LoadSpec(f"{load_test.CACHED_LIST_PATH}&watch=1&timeoutSeconds=1"))
LARGE_GETS = Workload("large GET flood", load_test.LoadSpec(LARGE_OBJECT))
WRITES = Workload("write flood", _WRITE)
SLOW_WEBHOOK = Workload("0.5 s webhook", _WRITE._replace(connections=40), 0.5)
HUNG_WEBHOOK = Workload("10 s webhook", _WRITE._replace(connections=40), 10)
OTHER_WORKLOADS = (
    Workload("etcd LIST flood", load_test.LoadSpec(load_test.LIST_PATH)),
    # The server waits 3 s for a future resourceVersion: each request holds a seat, and uses no CPU.
    Workload("blocking flood", load_test.LoadSpec(f"{load_test.LIST_PATH}?resourceVersion=999999999")),
    Workload(
        "Lease flood",
        load_test.LoadSpec(LEASES, method="POST", body=json.dumps({"metadata": {"generateName": "flood-"}})),
    ),
)


def _format_p99(latency):
    return format_seconds(latency.get_percentile(99)) + (
        f" ({latency.failure_count} failed)" if latency.failure_count else ""
    )


def _create_row(label, result):
    names = ("bystander", "same-lane client", "own Lease", "other Lease")
    figures = ", ".join(f"{name} {_format_p99(latency)}" for name, latency in zip(names, result, strict=False))
    return Row(label, f"p99: {figures}; peak {result.peak_megabytes:,.0f} MB")


def _create_lease_row(label, result):
    leases = result.own_lease, result.other_lease
    met = all(lease.get_percentile(99) < 1 and not lease.failure_count for lease in leases)
    return _create_row(label, result)._replace(goal="Leases: no 429, p99 under 1 s", met=met)


def _compare_configurations(workload, configurations, tenant_count):
    """Yield a row for each configuration, each on a new control plane, and return the results."""
    results = {}
    for name in configurations:
        with start_control_plane(name) as plane:
            results[name] = run_trial(plane, workload, tenant_count, warm_up=WARM_UP_SECONDS, sampling=SAMPLING_SECONDS)
        yield (_create_lease_row if name == LANE else _create_row)(
            f"{workload.name} x{tenant_count}, {name}", results[name]
        )
    return results


def _compare_isolation(workload, baselines, tenant_count, goal):
    results = yield from _compare_configurations(workload, dict.fromkeys((BOOTSTRAP, *baselines, LANE)), tenant_count)
    best = min(results[name].bystander.get_percentile(99) for name in baselines)
    baseline = f"{BOOTSTRAP if BOOTSTRAP in baselines else 'the better recipe'}: {format_seconds(best)}"
    ratio = best / results[LANE].bystander.get_percentile(99)
    label = f"{workload.name} x{tenant_count}, {LANE}: bystander p99"
    yield Row(label, f"{ratio:.1f}x lower", baseline, f"{goal}x", ratio >= goal)
    return results


def measure_isolation():
    results = yield from _compare_isolation(LIST, RECIPES, 1, 30)
    bars = {name.replace("-", " "): result.bystander.get_percentile(99) for name, result in results.items()}
    (ROOT / "docs" / "isolation.svg").write_text(
        draw_bar_chart("A bystander's p99 latency under one tenant's LIST flood", bars)
    )


def measure_watch_floods():
    yield from _compare_isolation(WATCH, RECIPES, 1, 30)


def measure_three_tenants():
    for workload in (LIST, WATCH):
        yield from _compare_isolation(workload, RECIPES, 3, 10)


def measure_large_gets():
    yield from _compare_isolation(LARGE_GETS, [BOOTSTRAP], 1, 5)


def measure_leases():
    """Measure the workloads and client counts that the comparisons omit, with 2-share lanes only."""
    compared = {(workload, 1) for workload in (LIST, WATCH, LARGE_GETS)}
    compared |= {(LIST, 3), (WATCH, 3)}
    for workload in (LIST, WATCH, LARGE_GETS, WRITES, SLOW_WEBHOOK, HUNG_WEBHOOK, *OTHER_WORKLOADS):
        with start_control_plane(LANE) as plane:
            for tenant_count, account_count in ((1, 1), (3, 1), (1, 30)):
                if account_count > 1 or (workload, tenant_count) not in compared:
                    result = run_trial(plane, workload, tenant_count, account_count, warm_up=10, sampling=4)
                    yield _create_lease_row(f"{workload.name} x{tenant_count}, {account_count} accounts each", result)
