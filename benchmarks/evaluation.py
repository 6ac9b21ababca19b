"""The duration of one full in-process evaluation of the most expensive inputs."""

import time

from benchmarks.common import Row, format_seconds
from tenantlane.guardrails.evaluator import Evaluator
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tests.support import large_fixtures
from tests.support.manifests import make_snapshot

INPUTS = {
    "a shadowed schema of 200 resources x 2,000 namespaces": (large_fixtures.make_shadowed_long_lists, 200),
    "a lane of 32 rules of 64 x 64 x 64 values, under another": (large_fixtures.make_shadowed_lane, 64),
    "100 lanes that share a group": (large_fixtures.make_lanes_sharing_a_group, 100),
    "200 lanes that share a group": (large_fixtures.make_lanes_sharing_a_group, 200),
    "400 lanes that share a group": (large_fixtures.make_lanes_sharing_a_group, 400),
    "400 narrowed lanes that share a group": (large_fixtures.make_narrowed_lanes_sharing_a_group, 400),
    "1,000 separate lanes": (large_fixtures.make_separate_lanes, 1000),
    "400 lanes of users beside a group's": (large_fixtures.make_user_lanes_and_group_lane, 400),
    "1,000 schemas on one group, half of them shadowed": (large_fixtures.make_schemas_on_a_wide_group, 1000),
    "a lane of 5,000 namespaces": (large_fixtures.make_lane_of_namespaces, 5000),
    "a schema of 20,000 subjects (1.5 MB)": (large_fixtures.make_schema_of_subjects, 20_000),
    "a shadowed schema of 20,000 rules (1.5 MB)": (large_fixtures.make_schema_of_rules, 20_000),
    "a shadowed schema of 120,000 URLs (1.5 MB)": (large_fixtures.make_schema_of_urls, 120_000),
    "200 random rules that only together cover 200 x 200 x 200 values": (large_fixtures.make_random_cover, 200),
}


def run_benchmark():
    for label, (make_objects, size) in INPUTS.items():
        snapshot = simulate_reconcile(make_snapshot(*make_objects(size)))
        started = time.monotonic()
        findings = Evaluator().evaluate(snapshot).findings
        elapsed = time.monotonic() - started
        hit_limit = any(found.rule == "too-intricate" for found in findings)
        yield Row(
            f"evaluation of {label}",
            format_seconds(elapsed) + ", too-intricate" * hit_limit,
            "",
            "under 1 s",
            elapsed < 1,
        )
