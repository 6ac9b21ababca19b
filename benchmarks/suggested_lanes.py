"""Suggest lanes from the audit log of 22 legitimate tenants, then test them with new traffic and with floods."""

import random
import time

import yaml

from benchmarks.common import Row, format_seconds
from benchmarks.latency import measure_latency
from tenantlane.api.lane import LANE_KIND
from tenantlane.sandbox import load_test
from tests.support.cluster import start_cluster
from tests.support.open_loop_load import ScheduledRequest, run_schedule
from tests.support.traffic import (
    AUDIT_ALL_RULES,
    RBAC_RULES,
    apply_lanes,
    build_slow_write,
    generate_poisson_arrivals,
    start_slow_webhooks,
)

SEED, TENANT_COUNT, DURATION_SECONDS, WEBHOOK_DELAY = 3, 22, 24, 0.5
LIST_PAGE_PATH = "/api/v1/namespaces/data/configmaps?limit=100"


def _generate_traffic(clients, rng):
    """Every tenant reads and renews a Lease. The first six also write behind a webhook, and restart once."""
    for rank, client in enumerate(clients, 1):
        yield from (
            ScheduledRequest(offset, client, load_test.OBJECT_PATH)
            for offset in generate_poisson_arrivals(rng, 20 / rank, DURATION_SECONDS)
        )
        yield from (
            ScheduledRequest(offset, client, f"{load_test.LEASE_PATH}?timeout=5s")
            for offset in generate_poisson_arrivals(rng, 0.5, DURATION_SECONDS)
        )
        yield from (
            ScheduledRequest(offset, client, LIST_PAGE_PATH)
            for offset in generate_poisson_arrivals(rng, 0.1, DURATION_SECONDS)
        )
        if rank <= 6:
            yield from (
                build_slow_write(offset, client, WEBHOOK_DELAY)
                for offset in generate_poisson_arrivals(rng, 36 / rank**1.5, DURATION_SECONDS)
            )
            restart = rng.uniform(0, DURATION_SECONDS)
            yield from (ScheduledRequest(restart, client, LIST_PAGE_PATH) for _ in range(30))


def run_benchmark():
    rng = random.Random(SEED)
    with start_cluster(audit=AUDIT_ALL_RULES) as cluster, start_slow_webhooks(cluster, WEBHOOK_DELAY):
        load_test.create_seed_objects(cluster.api)
        clients = {
            f"team-{n}": cluster.api.create_service_account(f"team-{n}", "runner", RBAC_RULES)
            for n in range(TENANT_COUNT)
        }
        bystander = cluster.api.create_service_account("shop", "web", RBAC_RULES)
        cluster.start_operator()
        run_schedule(cluster.api, list(_generate_traffic(clients.values(), rng)), 100)
        manifests = list(
            yaml.safe_load_all(cluster.run_cli("usage", "--audit-log", cluster.audit_log, "--suggest").out)
        )
        apply_lanes(cluster, manifests)
        lanes = sorted((m["spec"] for m in manifests if m["kind"] == LANE_KIND), key=lambda spec: -spec["shares"])
        yield Row(
            f"lanes for {TENANT_COUNT} tenants", f"{len(lanes)}, of {sum(spec['shares'] for spec in lanes)} shares"
        )

        responses = run_schedule(cluster.api, list(_generate_traffic(clients.values(), rng)), 400)
        failed = sum(response.status >= 400 for response in responses)
        yield Row(f"429s and other errors in {len(responses):,} new requests", str(failed), "", "0", not failed)

        latencies = []
        for spec in {(spec["shares"], len(spec["subjects"]["namespaces"]) > 1): spec for spec in lanes}.values():
            with load_test.run_flood(cluster.plane, clients[spec["subjects"]["namespaces"][0]], load_test.LoadSpec()):
                time.sleep(3)  # the limiter cuts a level that the earlier traffic raised
                latencies.append(measure_latency({"": (bystander, load_test.OBJECT_PATH)}, 10)[""].get_percentile(99))
        measured, met = f"{format_seconds(min(latencies))} to {format_seconds(max(latencies))}", max(latencies) <= 0.5
        yield Row(
            "a bystander's p99 in a LIST flood from each size of lane, and from a shared one",
            measured,
            "",
            "500 ms",
            met,
        )
