"""Ten legitimate loads that the limiter is not tuned on.

Each is a fixed set of tasks that start on a schedule. A task is what a user waits for, such as one CI job.
"""

import asyncio
import random
from urllib.parse import quote

import orjson

from benchmarks.loads.patterns import create_secrets, get_secrets_path
from benchmarks.loads.rollouts import (
    INFORMER_PATHS,
    build_tool_environment,
    run_command,
    run_tool_load,
    start_informer,
)
from tenantlane.sandbox.load_test import CONFIG_MAP_COUNT, LIST_PATH
from tests.support.extension_server import WRITE_DELAY_LABEL
from tests.support.extensions import get_delay_path, get_widgets_path, make_widget
from tests.support.load_client import Interval, Request
from tests.support.load_generator import LoadGenerator

TIMEOUT_SECONDS = 20
"""Each load takes at most 5 s under stock APF."""
_DATA_PATH = "/api/v1/namespaces/data/configmaps"
_PROTOBUF = "application/vnd.kubernetes.protobuf"


async def _run_tasks(clients, offsets, run_task):
    """Start `run_task(client, index)` at each of `offsets`, on the clients in turn, and record its duration."""

    async def time_task(client, index, offset):
        await client.report.sleep_until(offset)
        try:
            await run_task(client, index)
        finally:
            client.report.tasks.append(Interval(offset, client.report.get_elapsed_seconds()))

    async with asyncio.TaskGroup() as group:
        for index, offset in enumerate(offsets):
            group.create_task(time_task(clients[index % len(clients)], index, offset))


def _run_load(testbed, namespace, process_count, offsets, run_task, **options):
    transports = testbed.create_transports(testbed.create_token(namespace, "runner"), process_count, **options)
    generator = LoadGenerator(transports, lambda clients: _run_tasks(clients, offsets, run_task), TIMEOUT_SECONDS)
    return testbed.run_load(TIMEOUT_SECONDS, load=generator)


def _generate_offsets(count, seconds):
    """Random arrivals, the same in every run."""
    rng = random.Random(count)
    return sorted(rng.uniform(0, seconds) for _ in range(count))


async def _send_concurrently(client, requests, worker_count):
    pending = iter(requests)

    async def run_worker():
        for request in pending:
            await client.send(request)

    await asyncio.gather(*(run_worker() for _ in range(worker_count)))


async def _list_pages(client, path, page_size):
    token = ""
    while token is not None:
        response = await client.send(Request(f"{path}?limit={page_size}&continue={quote(token)}", keep_body=True))
        token = response.parse_body()["metadata"].get("continue") if response.status == 200 else None


def _build_create(path, name, webhook_seconds=0.0, **fields):
    labels = {WRITE_DELAY_LABEL: f"{webhook_seconds:g}"} if webhook_seconds else {}
    return Request(path, "POST", {"metadata": {"name": name, "labels": labels}, **fields})


def run_ci_jobs(testbed, create_tenant):
    """60 CI jobs in 2 s: each creates a Secret behind a policy webhook, polls it, and deletes it."""
    path = get_secrets_path(namespace := create_tenant())

    async def run_job(client, index):
        await client.send(_build_create(path, f"job-{index}", 0.2, stringData={"script": "x" * 4000}))
        for _ in range(5):
            await client.send(Request(f"{path}/job-{index}"))
            await asyncio.sleep(0.1)
        await client.send(Request(f"{path}/job-{index}", "DELETE"))

    return _run_load(testbed, namespace, 20, _generate_offsets(60, 2), run_job)


def _build_kubectl_apply(testbed, namespace, name, object_count):
    metadata = ({"name": f"{name}-{n}", "labels": {WRITE_DELAY_LABEL: "0.05"}} for n in range(object_count))
    items = [{"apiVersion": "v1", "kind": "Secret", "metadata": entry} for entry in metadata]
    path = testbed.plane.directory / f"{namespace}-{name}.json"
    path.write_bytes(orjson.dumps({"apiVersion": "v1", "kind": "List", "items": items}))
    return [testbed.plane.binary_directory / "kubectl", "apply", f"--namespace={namespace}", f"--filename={path}"]


def prepare_kubectl(testbed):
    """Make the server build its OpenAPI documents, which would otherwise slow only the first run."""
    environment = build_tool_environment(testbed, "kubectl", testbed.api.token)
    asyncio.run(run_command(_build_kubectl_apply(testbed, "default", "warm-up", 1), environment))


def run_kubectl_applies(testbed, create_tenant):
    """6 pipelines run the real `kubectl apply` on 15 objects each, with empty caches."""
    namespace = create_tenant()
    token, names = testbed.create_token(namespace, "runner"), [f"pipeline-{n}" for n in range(6)]
    commands = [
        (_build_kubectl_apply(testbed, namespace, name, 15), build_tool_environment(testbed, namespace + name, token))
        for name in names
    ]
    offsets = _generate_offsets(len(commands), 0.5)
    return run_tool_load(testbed, lambda clients: _run_tasks(clients, offsets, lambda _, n: run_command(*commands[n])))


def run_backup(testbed, create_tenant):
    """A backup lists every kind in pages, and then GETs 1,500 objects with 16 workers."""

    async def back_up(client, _index):
        for path in (*INFORMER_PATHS, LIST_PATH):
            await _list_pages(client, path, 500)
        await _send_concurrently(client, (Request(f"{_DATA_PATH}/data-{n}") for n in range(CONFIG_MAP_COUNT)), 16)

    return _run_load(testbed, create_tenant(), 1, [0], back_up)


def run_scanners(testbed, create_tenant):
    """12 compliance scans, from Python clients, page through 1,500 ConfigMaps 100 at a time."""
    offsets = _generate_offsets(12, 1)
    return _run_load(testbed, create_tenant(), 12, offsets, lambda c, _: _list_pages(c, LIST_PATH, 100), http2=False)


def run_job_fan_out(testbed, create_tenant):
    """A workflow engine creates 255 pods behind a 0.15 s webhook, in batches that double as the Job controller's do."""
    namespace = create_tenant()
    testbed.create_token(namespace, "default")
    path, spec = f"/api/v1/namespaces/{namespace}/pods", {"containers": [{"name": "main", "image": "worker"}]}

    async def create_pods(client, _index):
        for size in (2**exponent for exponent in range(8)):
            await asyncio.gather(
                *(client.send(_build_create(path, f"pod-{size}-{n}", 0.15, spec=spec)) for n in range(size))
            )

    return _run_load(testbed, namespace, 1, [0], create_pods)


def run_discovery_storm(testbed, create_tenant):
    """50 clients without aggregated discovery start within 1 s, and each fetches every group version at once."""
    versions = [version for group in testbed.api.get("/apis")["groups"] for version in group["versions"]]
    paths = ["/api/v1", *(f"/apis/{version['groupVersion']}" for version in versions)]

    async def discover_resources(client, _index):
        for path in ("/version", "/api", "/apis"):
            await client.send(Request(path))
        await asyncio.gather(*(client.send(Request(path)) for path in paths))

    return _run_load(testbed, create_tenant(), 50, _generate_offsets(50, 1), discover_resources)


def run_metrics_pollers(testbed, create_tenant):
    """25 autoscalers poll a metrics API of 0.3 s together, every 1.5 s, and then GET their target."""
    namespace = create_tenant()

    async def poll_metrics(client, index):
        await client.send(Request(get_delay_path(namespace, 0.3)))
        await client.send(Request(f"{_DATA_PATH}/data-{index}"))

    return _run_load(testbed, namespace, 25, [1.5 * cycle for cycle in range(3) for _ in range(25)], poll_metrics)


def run_dashboard(testbed, create_tenant):
    """15 page loads of a dashboard in 3 s: 20 small LISTs, a page of ConfigMaps and two metrics calls at once."""
    namespace = create_tenant()
    paths = [*INFORMER_PATHS[:20], f"{_DATA_PATH}?limit=250", *[get_delay_path(namespace, 0.15)] * 2]

    async def load_page(client, _index):
        await asyncio.gather(*(client.send(Request(path)) for path in paths))

    return _run_load(testbed, namespace, 2, _generate_offsets(15, 3), load_page)


def run_controller_resync(testbed, create_tenant):
    """A controller restarts: it syncs its caches, and 20 workers reconcile 200 custom resources."""
    namespace, names = create_tenant(), [f"widget-{n}" for n in range(200)]
    path = get_widgets_path(namespace)
    create_secrets(testbed, namespace, ["credentials"])
    for name in names:
        testbed.api.request("POST", path, make_widget(name, {})).json()

    async def restart_controller(client, _index):
        await asyncio.gather(*(start_informer(client, p) for p in (path, _DATA_PATH, *INFORMER_PATHS[:6])))
        pending = iter(names)

        async def run_worker():
            for name in pending:
                await client.send(Request(f"{get_secrets_path(namespace)}/credentials", accept=_PROTOBUF))
                await client.send(Request(f"{path}/{name}", "PATCH", {"status": {"phase": "Ready"}}))
                await client.send(_build_create(get_secrets_path(namespace), name, 0.1))

        await asyncio.gather(*(run_worker() for _ in range(20)))

    return _run_load(testbed, namespace, 1, [0], restart_controller)


def run_agent_rollout(testbed, create_tenant):
    """80 DaemonSet agents start in 2 s: each requests a token, a filtered LIST, 3 informers and its Lease."""
    namespace = create_tenant()
    token_path = f"/api/v1/namespaces/{namespace}/serviceaccounts/runner/token"
    leases_path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"

    async def start_agent(client, index):
        await client.send(Request(token_path, "POST", {"spec": {}}))
        await client.send(Request(f"{LIST_PATH}?labelSelector=node%3Dnode-{index}", accept=_PROTOBUF))
        await asyncio.gather(*(start_informer(client, path) for path in INFORMER_PATHS[:3]))
        await client.send(_build_create(leases_path, f"node-{index}"))

    return _run_load(testbed, namespace, 80, _generate_offsets(80, 2), start_agent)
