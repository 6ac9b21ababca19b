"""Sets up one control plane for many scenarios, and runs a scenario on it."""

import shlex
import signal
import threading
import time
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from typing import NamedTuple

import yaml

from tenantlane.sampling.debug_endpoints import parse_levels
from tenantlane.sampling.samples import LEVEL_DUMP_PATH
from tenantlane.sandbox import load_test
from tenantlane.sandbox.process import wait_for
from tests.support.cli import run_cli
from tests.support.manifests import make_lane, make_namespace
from tests.support.slow_webhook import start_slow_webhook

LANE_SHARES = {"ocr": 2, "maps": 2, "search": 4}
"""The namespaces that have a lane, and its shares."""
SECRET_NAMESPACE_COUNT = 25
"""The number of namespaces shelf-0, shelf-1, ..., each with a Secret of 400 KB."""
LARGE_OBJECT_PATH = "/api/v1/namespaces/hooked/configmaps/big"
WEBHOOK_NAMESPACE = "hooked"


class LoadScenario(NamedTuple):
    kind: str
    loads: list
    causes: tuple
    """The causes that count as a correct diagnosis."""
    subject: str | None = None
    """The client in a hot loop. Every other client is legitimate."""
    webhook_seconds: float = 0.0
    etcd_pause_seconds: float = 0.0
    warmup_seconds: float = 1.0
    """Seconds for which the load runs before sampling starts."""

    def is_diagnosed_by(self, report):
        is_protected = (self.subject or "").startswith("kube-system/")
        expected = self.subject, None if is_protected else self.subject
        return report["cause"] in self.causes and (report["subject"], report["fence"]) == expected

    def has_false_positive(self, report):
        commands = [shlex.split(recommendation["command"] or "") for recommendation in report["advice"]]
        fenced = {arguments[2] for arguments in commands if arguments[1:2] == ["contain"]}
        return any(not fnmatchcase(subject, self.subject or "") for subject in fenced)


def prepare_cluster(plane, *, lanes=True):
    """Create the seed objects, RBAC for all authenticated users, and the rendered levels and schemas of the lanes."""
    api = plane.api
    load_test.create_seed_objects(api)
    for name in (WEBHOOK_NAMESPACE, *(f"shelf-{n}" for n in range(SECRET_NAMESPACE_COUNT))):
        api.apply(make_namespace(name))
    for index in range(SECRET_NAMESPACE_COUNT):
        secret = {"apiVersion": "v1", "kind": "Secret", "stringData": {"payload": bytes(range(256)).hex() * 800}}
        api.create(secret | {"metadata": {"namespace": f"shelf-{index}", "name": "bulk"}})
    for name, size in (("big", 900_000), *((f"item-{n}", 10) for n in range(60))):
        data = {"payload": "x" * size}
        api.create(
            {
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"namespace": WEBHOOK_NAMESPACE, "name": name},
                "data": data,
            }
        )
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "scenarios"}}
    rules = [
        {"apiGroups": [""], "resources": ["configmaps", "secrets"], "verbs": ["*"]},
        {"nonResourceURLs": ["/metrics"], "verbs": ["get"]},
    ]
    api.apply(rbac | {"kind": "ClusterRole", "rules": rules})
    subjects = [{"kind": "Group", "name": "system:authenticated"}]
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "scenarios"}
    api.apply(rbac | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": subjects})
    if lanes:
        rendered = run_cli(
            "render", "-", stdin=[make_lane(name, shares=shares) for name, shares in LANE_SHARES.items()]
        )
        for child in yaml.safe_load_all(rendered.out):
            api.apply(child)


def count_in_flight(api):
    return sum(level.in_flight for level in parse_levels(api.request("GET", LEVEL_DUMP_PATH).body.decode()).values())


@contextmanager
def throttle_etcd(plane, pause_seconds):
    """Repeatedly suspend etcd for `pause_seconds`, resuming it for 10 ms in between."""
    stopped = threading.Event()

    def suspend_repeatedly():
        while not stopped.is_set():
            plane.etcd.signal(signal.SIGSTOP)
            stopped.wait(pause_seconds)
            plane.etcd.signal(signal.SIGCONT)
            stopped.wait(0.01)

    thread = threading.Thread(target=suspend_repeatedly)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


@contextmanager
def run_scenario(plane, scenario, api=None):
    """Run `scenario` within the block. On exit, wait until the server has drained its requests."""
    api = api or plane.api
    with ExitStack() as stack:
        if scenario.webhook_seconds:
            stack.enter_context(start_slow_webhook(plane, scenario.webhook_seconds, WEBHOOK_NAMESPACE))
        stack.enter_context(load_test.run_flood(plane, api, scenario.loads))
        if scenario.etcd_pause_seconds:
            stack.enter_context(throttle_etcd(plane, scenario.etcd_pause_seconds))
        time.sleep(scenario.warmup_seconds)
        yield
    wait_for(lambda: count_in_flight(api) <= 1, "the scenario's last requests", 90)
