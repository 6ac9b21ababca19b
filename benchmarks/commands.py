"""The duration of every command, on small and large inputs."""

import json
import random
import statistics

from benchmarks.audit_speed import write_log
from benchmarks.common import (
    TENANTLANE,
    Row,
    format_seconds,
    make_team_lanes,
    start_plane_with,
    time_command,
    wait_for_ready_lanes,
)
from tenantlane.apf.objects import ResourceRule, Rule, make_account, make_group
from tenantlane.sandbox.operator import OperatorProcess
from tests.support.cli import write_manifests
from tests.support.manifests import CASES, make_lane, make_level, make_schema


def measure_median(*args, repeat_count=3, env=None):
    return statistics.median(time_command(*TENANTLANE, *args, env=env) for _ in range(repeat_count))


def generate_manifests(object_count):
    """Generate realistic levels and schemas: some leak, dangle or tie, and a few match every ServiceAccount."""
    rng = random.Random(object_count)
    for n in range(object_count // 2):
        subject = (
            make_group("system:serviceaccounts")
            if n % 500 == 7
            else make_account(f"team-{rng.randrange(object_count // 4)}")
        )
        verbs = rng.choice([("*",), ("list",), ("list", "watch")])
        resources = (
            (f"widget{n}s",) if subject.kind == "Group" else rng.choice([("*",), ("pods",), ("pods", "secrets")])
        )
        rule = Rule((subject,), (ResourceRule(verbs, resources=resources, cluster_scope=rng.random() < 0.8),))
        yield make_level(f"level-{n}", rng.randint(1, 20), borrowing=rng.choice([0, None]))
        yield make_schema(
            f"schema-{n}",
            f"{'levl' if rng.random() < 0.02 else 'level'}-{n}",
            rng.randrange(1000, 8000, 500),
            rule,
        )


def write_pod_list(path, size):
    """Write compact JSON with short values, which maximizes the parsing cost per byte."""
    container = {"name": "app", "env": [{"name": f"SETTING_{n}", "value": "x"} for n in range(20)]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": {"containers": [container]}}
    items = [pod] * (size // len(json.dumps(pod))) + [make_lane("a")]
    path.write_text(json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}))
    return path


def _measure_file_commands(plane):
    for label, args, goal in [
        ("--help", ["--help"], 0.15),
        ("lint, 2 objects", ["lint", CASES / "blog-recipe.yaml"], 0.4),
    ]:
        elapsed = measure_median(*args, repeat_count=9)
        yield Row(label, format_seconds(elapsed), "", f"under {format_seconds(goal)}", elapsed < goal)
    small, large = (write_manifests(plane.directory / f"{n}.yaml", *generate_manifests(n)) for n in (1000, 10_000))
    small_time, large_time = measure_median("lint", small), measure_median("lint", large)
    dry_run = [
        plane.binary_directory / "kubectl",
        f"--cache-dir={plane.directory}",
        "apply",
        "--dry-run=server",
        "-f",
        small,
    ]
    kubectl = statistics.median(time_command(*dry_run, env=plane.environment) for _ in range(3))
    yield Row(
        "lint, 1,000 objects",
        f"{format_seconds(small_time)}: {kubectl / small_time:.1f}x faster",
        f"kubectl: {format_seconds(kubectl)}",
        "2x",
        kubectl >= 2 * small_time,
    )
    yield Row(
        "lint, 10,000 objects",
        f"{format_seconds(large_time)}: {large_time / small_time:.1f}x",
        f"1,000: {format_seconds(small_time)}",
        "15x",
        large_time <= 15 * small_time,
    )
    yield Row("plan, 1,000 objects", format_seconds(measure_median("plan", small)))
    group_lanes = [*make_team_lanes(0), *(make_lane(f"team-{n}", {"groups": [f"team-{n}"]}) for n in range(1000))]
    yield Row(
        "plan, 1,000 lanes of groups",
        format_seconds(measure_median("plan", write_manifests(plane.directory / "people.yaml", *group_lanes))),
    )
    yield Row(
        "lint, a 30 MiB List of pods",
        format_seconds(measure_median("lint", write_pod_list(plane.directory / "dump.json", 30 << 20))),
    )
    log = write_log(plane.directory / "audit.log", 500)
    for args in (["usage"], ["usage", "--suggest"]):
        elapsed = measure_median(*args, "--kubernetes-version=1.34", "--audit-log", log)
        yield Row(f"{' '.join(args)}, 1,000 events", format_seconds(elapsed))
    yield Row(
        "import, among 2 objects", format_seconds(measure_median("import", "fence", "-f", CASES / "blog-recipe.yaml"))
    )
    yield Row("import, among 1,000 objects", format_seconds(measure_median("import", "schema-1", "-f", small)))


def _measure_with_lanes(lane_count):
    request = ["explain", "--as", "team-1/x", "list", "pods"]
    with start_plane_with(*make_team_lanes(lane_count)) as plane:
        OperatorProcess(plane)
        wait_for_ready_lanes(plane, lane_count)
        path, env = write_manifests(plane.directory / "lanes.yaml", *make_team_lanes(lane_count)), plane.environment
        offline = {
            "lint": ["lint", path],
            "render": ["render", path],
            "plan": ["plan", path],
            "explain": [*request, "-f", path],
        }
        live = {
            "lint": ["lint"],
            "plan": ["plan", path, "--live"],
            "explain": request,
            "triage --for 1": ["triage", "--for=1"],
            "top, one screen of 1 s": ["top", "--count=1", "--interval=1"],
            "contain, an idle client": ["contain", "team-1/x", "--yes"],
            "release": ["release", "team-1/x"],
            "contain, 50 idle clients": ["contain", *(f"team-1/x{n}" for n in range(50)), "--yes"],
            "incidents, 51 records": ["incidents"],
            "release --all": ["release", "--all"],
        }
        times = {f"{name}, files": measure_median(*args) for name, args in offline.items()}
        return times | {
            f"{name}, cluster": measure_median(*args, repeat_count=1, env=env) for name, args in live.items()
        }


def run_benchmark():
    with start_plane_with() as plane:
        yield from _measure_file_commands(plane)
    few, many = _measure_with_lanes(22), _measure_with_lanes(1000)
    for label in few:
        yield Row(f"{label}, 1,000 lanes", format_seconds(many[label]), f"22 lanes: {format_seconds(few[label])}")
