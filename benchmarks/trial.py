"""Run one workload on one configuration, and measure client latency, Lease renewals and server memory."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import start_plane_with, wait_for_ready_lanes
from benchmarks.latency import LatencySamples, measure_latency
from benchmarks.renewals import start_electors
from tenantlane.sandbox import load_test
from tests.support.cluster import Cluster
from tests.support.manifests import load_case, make_lane
from tests.support.slow_webhook import start_slow_webhook

RECIPES = ("blog-recipe", "runbook-recipe")
BOOTSTRAP, LANE = "stock", "2-share lane"
TENANTS = ("tenant0", "tenant1", "tenant2")
LARGE_OBJECT = "/api/v1/namespaces/default/secrets/large"
_RBAC = "rbac.authorization.k8s.io"


class Workload(NamedTuple):
    name: str
    load: load_test.LoadSpec
    webhook_delay: float = 0.0


class TrialResult(NamedTuple):
    bystander: LatencySamples
    same_lane: LatencySamples
    own_lease: LatencySamples
    """The renewals of the flooding account."""
    other_lease: LatencySamples
    """The renewals of a tenant in another lane."""
    peak_megabytes: float


def _get_manifests(configuration):
    if configuration in RECIPES:
        recipe = json.dumps(load_case(configuration))
        return [o for t in TENANTS for o in json.loads(recipe.replace("fence", f"fence-{t}").replace("batch", t))]
    return [make_lane(name) for name in (*TENANTS, "neighbour")] if configuration == LANE else []


@contextmanager
def start_control_plane(configuration):
    """Start a control plane with `configuration` applied, and the RBAC permissions that the workloads need."""
    objects = _get_manifests(configuration)
    with start_plane_with(*objects) as plane:
        api, metadata = plane.api, {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": "tenants"}}
        load_test.create_seed_objects(api)
        large = {"metadata": {"name": "large"}, "stringData": {"data": "0123456789" * 90_000}}
        api.request("POST", LARGE_OBJECT.rpartition("/")[0], large).json()
        resources = ["configmaps", "secrets", "leases", "serviceaccounts"]
        rule = {"apiGroups": ["", "coordination.k8s.io"], "resources": resources, "verbs": ["*"]}
        api.create(metadata | {"kind": "ClusterRole", "rules": [rule]})
        role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "tenants"}
        all_accounts = {"apiGroup": _RBAC, "kind": "Group", "name": "system:serviceaccounts"}
        api.create(metadata | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [all_accounts]})
        if configuration == LANE:  # the operator keeps running, because it moves the lanes' limits
            cluster = Cluster(plane, audit_log=None)
            cluster.install_rbac()
            cluster.start_operator()
            wait_for_ready_lanes(plane, len(objects))
        yield plane


def _split_load(load, tenant_index, tenant_count, account_count):
    """The connections are divided among the tenants, and among the accounts of each."""
    users = [f"system:serviceaccount:{TENANTS[tenant_index]}:runner{n or ''}" for n in range(account_count)]
    per_account = load._replace(connections=load.connections // (tenant_count * account_count))
    return [per_account._replace(user=user if account_count > 1 else "") for user in users]


def run_trial(plane, workload, tenant_count=1, account_count=1, *, warm_up, sampling):
    api = plane.api
    flood_clients = [api.create_service_account(name, "runner") for name in TENANTS[:tenant_count]]
    probes = {
        "bystander": api.create_service_account("shop", "web"),
        "same_lane": api.create_service_account(TENANTS[0], "web"),
    }
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        renewers = [
            stack.enter_context(start_electors(client, "lease"))
            for client in (flood_clients[0], api.create_service_account("neighbour", "web"))
        ]
        if workload.webhook_delay:
            stack.enter_context(start_slow_webhook(plane, workload.webhook_delay, "data"))
        for index, client in enumerate(flood_clients):
            stack.enter_context(
                load_test.run_flood(plane, client, _split_load(workload.load, index, tenant_count, account_count))
            )
        renewals = [pool.submit(renew_leases, warm_up + sampling) for renew_leases in renewers]
        time.sleep(warm_up)
        reads = measure_latency({name: (client, load_test.OBJECT_PATH) for name, client in probes.items()}, sampling)
        leases = [renewal.result() for renewal in renewals]
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{plane.apiserver.pid}/status").read_text())[1]
    return TrialResult(*reads.values(), *leases, int(peak) / 1000)
