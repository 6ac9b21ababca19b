"""Seeded scenarios of hot loops and of legitimate load, connections with its expected diagnosis."""

import random

from tenantlane.sandbox.load_test import CACHED_LIST_PATH, LIST_PATH, OBJECT_PATH, LoadSpec
from tests.support.cluster import format_account_user
from tests.support.scenario_runner import (
    LANE_SHARES,
    LARGE_OBJECT_PATH,
    SECRET_NAMESPACE_COUNT,
    WEBHOOK_NAMESPACE,
    LoadScenario,
)

LIST_PATHS = (CACHED_LIST_PATH, LIST_PATH, "/api/v1/namespaces/data/configmaps?resourceVersion=0", "/api/v1/secrets")
RANDOM_OBJECT_PATH = "/api/v1/namespaces/data/configmaps/data-{any}"
SECRETS_PATH = "/api/v1/namespaces/shelf-{n}/secrets"
PATCH_BODY = '{"data": {"turn": "{turn}-{second}"}}'
TRANSIENT_CAUSES = ("none", "unknown", "herd")
"""When it is sampled, a burst may have ended, be undecided or be a herd. It is never a loop."""


def _choose_client(rng, lane=None):
    """A subject as `contain` takes it, and its user name."""
    if not lane and rng.random() < 0.25:
        name = rng.choice(["alice@example.com", "CN=ci, O=build", "oidc:deploy"])
        return name, name
    namespace, name = lane or rng.choice(["batch", "etl", "ci"]), rng.choice(["runner", "sync", "exporter"])
    return f"{namespace}/{name}", format_account_user(namespace, name)


def _build_teammate_load(lane):
    return LoadSpec(RANDOM_OBJECT_PATH, 2, think_time_seconds=0.1, user=format_account_user(lane, "web"))


def _build_write_load(rng, user, think_time_seconds=0.0, may_ramp_up=True):
    path = f"/api/v1/namespaces/{WEBHOOK_NAMESPACE}/configmaps/item-{{n}}"
    connections, ramp_up_seconds = rng.randint(20, 60), rng.choice([0, 2])
    return LoadSpec(
        path, connections, "PATCH", PATCH_BODY, think_time_seconds, user, ramp_up_seconds=ramp_up_seconds * may_ramp_up
    )


def build_list_flood(rng):
    subject, user = _choose_client(rng)
    return [LoadSpec(rng.choice(LIST_PATHS), rng.randint(30, 150), user=user)], ("loop",), subject


def build_loop_in_lane(rng):
    lane = rng.choice(list(LANE_SHARES))
    subject, user = _choose_client(rng, lane)
    return (
        [LoadSpec(rng.choice(LIST_PATHS), rng.choice([3, 3, 10, 10, 60]), user=user), _build_teammate_load(lane)],
        ("loop",),
        subject,
    )


def build_many_accounts(rng):
    namespace, path, connections = rng.choice(["batch", "ci", "ocr"]), rng.choice(LIST_PATHS), rng.randint(1, 4)
    loads = [
        LoadSpec(path, connections, user=format_account_user(namespace, f"worker-{n}"))
        for n in range(rng.randint(16, 24))
    ]
    return loads, ("loop",), f"{namespace}/*"


def build_rotating_accounts(rng):
    namespace = rng.choice(["batch", "ci", "maps"])
    load = LoadSpec(rng.choice(LIST_PATHS), rng.randint(20, 80), user=format_account_user(namespace, "job-{second}"))
    return [load], ("loop",), f"{namespace}/*"


def build_daemon_set(rng):
    user = format_account_user("kube-system", "net-agent")
    return [LoadSpec(rng.choice(LIST_PATHS), rng.randint(40, 120), user=user)], ("loop",), "kube-system/net-agent"


def build_cheap_gets(rng):
    subject, user = _choose_client(rng, rng.choice([None, None, "search"]))
    path = rng.choice([OBJECT_PATH, "/api/v1/namespaces/data/configmaps/data-{n}"])
    return [LoadSpec(path, rng.randint(8, 40), user=user)], ("loop",), subject


def build_large_gets(rng):
    subject, user = _choose_client(rng)
    return [LoadSpec(LARGE_OBJECT_PATH, rng.randint(30, 100), user=user)], ("loop",), subject


def build_metrics_flood(rng):
    subject, user = _choose_client(rng)
    return [LoadSpec("/metrics", rng.randint(6, 30), user=user)], ("loop",), subject


def build_write_flood(rng):
    subject, user = _choose_client(rng)
    return [_build_write_load(rng, user, may_ramp_up=False)], ("loop",), subject


def build_loop_with_webhook(rng):
    loads, causes, subject = rng.choice([build_list_flood, build_loop_in_lane])(rng)
    return [*loads, _build_write_load(rng, format_account_user("shop", "saver"))], causes, subject, rng.choice([2, 6])


def build_loop_with_cold_start(rng):
    loads, causes, subject = build_list_flood(rng)
    return (
        [
            *loads,
            LoadSpec(
                SECRETS_PATH, SECRET_NAMESPACE_COUNT, user=format_account_user("shop", "operator"), request_count=1
            ),
        ],
        causes,
        subject,
    )


def build_node_herd(rng):
    request_count = rng.choice([None, 3])
    return [
        LoadSpec(
            rng.choice(LIST_PATHS[:3]), rng.randint(50, 100), user="system:node:worker-{n}", request_count=request_count
        )
    ], ("herd",)


def build_slow_webhook(rng):
    user = _choose_client(rng, rng.choice([None, "ocr"]))[1]
    return [_build_write_load(rng, user)], ("webhook",), None, rng.choice([0.5, 2, 6])


def build_hung_webhook(rng):
    return [_build_write_load(rng, _choose_client(rng)[1])], ("webhook",), None, 60


def build_slow_storage(rng):
    user = _choose_client(rng, rng.choice([None, "maps"]))[1]
    pollers = LoadSpec(
        rng.choice([OBJECT_PATH, "/api/v1/namespaces/shelf-0/configmaps"]), 30, think_time_seconds=0.5, user=user
    )
    writers = _build_write_load(rng, format_account_user("shop", "saver"), think_time_seconds=1)
    return [pollers, writers], ("storage",), None, 0, rng.choice([0.2, 0.5, 2])


def build_cold_start(rng):
    user = _choose_client(rng, rng.choice([None, *LANE_SHARES]))[1]
    paths = [f"{LIST_PATH}?labelSelector=a!%3D{n}" for n in range(2)] + [SECRETS_PATH.format(n=n) for n in range(23)]
    return (
        [LoadSpec(path, 1, user=user, request_count=1, watch_afterwards=True) for path in paths],
        ("none",),
        None,
        0,
        0,
        0,
    )


def build_replica_startup(rng):
    user = _choose_client(rng, rng.choice([None, "search"]))[1]
    load = LoadSpec(
        rng.choice(LIST_PATHS), rng.randint(40, 150), user=user, request_count=1, watch_afterwards=rng.random() < 0.7
    )
    return [load], TRANSIENT_CAUSES, None, 0, 0, 0


def build_mass_relist(rng):
    users = format_account_user("team-{n}", "operator"), "system:node:worker-{n}"
    loads = [
        LoadSpec(rng.choice(LIST_PATHS), rng.randint(30, 70), user=user, request_count=1, watch_afterwards=True)
        for user in users
    ]
    return loads, ("herd",), None, 0, 0, 0


def build_rollout(rng):
    body = '{"metadata": {"generateName": "pod-"}}'
    deployer, app = format_account_user("argocd", "controller"), _choose_client(rng)[1]
    loads = [
        LoadSpec(f"/api/v1/namespaces/{WEBHOOK_NAMESPACE}/configmaps?dryRun=All", 10, "POST", body, 0.05, deployer),
        LoadSpec(f"{RANDOM_OBJECT_PATH}?dryRun=All", 10, "PATCH", PATCH_BODY, 0.05, deployer),
        LoadSpec(
            rng.choice(LIST_PATHS),
            rng.randint(100, 300),
            user=app,
            request_count=1,
            watch_afterwards=True,
            ramp_up_seconds=10,
        ),
    ]
    return loads, TRANSIENT_CAUSES


def build_undersized_lane(rng):
    lane = rng.choice(["ocr", "maps"])
    loads = [
        LoadSpec(
            SECRETS_PATH.format(n=n),
            1,
            think_time_seconds=0.01,
            user=format_account_user(lane, f"service-{n % accounts}"),
        )
        for accounts in [rng.randint(1, 6)]
        for n in range(rng.randint(12, SECRET_NAMESPACE_COUNT))
    ]
    return [*loads, _build_teammate_load(lane)], ("undersized",)


def build_idle_cluster(rng):
    return [LoadSpec(rng.choice(LIST_PATHS), 1, think_time_seconds=2, user=_choose_client(rng)[1])], ("none",)


HOT_LOOP_BUILDERS = (
    *(
        build_list_flood,
        build_loop_in_lane,
        build_many_accounts,
        build_rotating_accounts,
        build_daemon_set,
        build_cheap_gets,
        build_large_gets,
    ),
    *(build_metrics_flood, build_write_flood, build_loop_with_webhook, build_loop_with_cold_start),
)
LEGITIMATE_BUILDERS = (
    *(
        build_node_herd,
        build_slow_webhook,
        build_hung_webhook,
        build_slow_storage,
        build_cold_start,
        build_replica_startup,
        build_mass_relist,
        build_rollout,
    ),
    *(build_undersized_lane, build_idle_cluster),
)


def build_background_loads(rng):
    """Legitimate clients that poll, list and write, some at a high rate."""
    loads = [
        LoadSpec(OBJECT_PATH, 3, think_time_seconds=0.04, user=format_account_user("shop", "web")),
        LoadSpec(RANDOM_OBJECT_PATH, 5, think_time_seconds=0.3, user="system:node:steady-{n}"),
        LoadSpec(
            "/api/v1/namespaces/shelf-1/configmaps",
            6,
            think_time_seconds=1,
            user=format_account_user("news", "poller"),
            ramp_up_seconds=1,
        ),
        LoadSpec(
            "/api/v1/namespaces/data/configmaps/data-{n}",
            3,
            "PATCH",
            PATCH_BODY,
            0.5,
            format_account_user("news", "status"),
        ),
    ]
    return rng.sample(loads, rng.randint(1, len(loads)))


def build_scenario(seed, builders=HOT_LOOP_BUILDERS + LEGITIMATE_BUILDERS):
    """Consecutive seeds cycle through `builders`."""
    rng, builder = random.Random(seed), builders[seed % len(builders)]
    loads, *rest = builder(rng)
    return LoadScenario(builder.__name__, loads + build_background_loads(rng), *rest)
