"""The time for a burst of legitimate work: replicas that start their informers, and a `helm install`."""

import asyncio
import os
import re
import subprocess
from functools import partial

from benchmarks.common import Row, format_seconds
from benchmarks.loads.patterns import count_failures, format_counts
from benchmarks.loads.runner import Load
from hack.helm import get_helm_path
from tests.support.extension_server import WRITE_DELAY_LABEL
from tests.support.load_client import Request
from tests.support.load_generator import LoadGenerator

MAX_SLOWDOWN = 1.5
TIMEOUT_SECONDS = 45
HELM_OBJECT_COUNT, HELM_WEBHOOK_SECONDS = 500, 0.5
_INFORMER_RESOURCES = {
    "/api/v1": "pods services nodes namespaces persistentvolumes persistentvolumeclaims podtemplates limitranges "
    "resourcequotas replicationcontrollers",
    "/apis/apps/v1": "deployments replicasets statefulsets daemonsets controllerrevisions",
    "/apis/batch/v1": "jobs cronjobs",
    "/apis/networking.k8s.io/v1": "ingresses ingressclasses networkpolicies",
    "/apis/rbac.authorization.k8s.io/v1": "roles rolebindings",
    "/apis/storage.k8s.io/v1": "storageclasses csidrivers csinodes volumeattachments",
    "/apis/autoscaling/v2": "horizontalpodautoscalers",
    "/apis/policy/v1": "poddisruptionbudgets",
    "/apis/discovery.k8s.io/v1": "endpointslices",
    "/apis/scheduling.k8s.io/v1": "priorityclasses",
}
INFORMER_PATHS = [f"{prefix}/{name}" for prefix, names in _INFORMER_RESOURCES.items() for name in names.split()]
_REJECTIONS_METRIC = "apiserver_flowcontrol_rejected_requests_total{"
_CHART_TEMPLATE = f"""{{{{- range until (int .Values.count) }}}}
---
apiVersion: v1
kind: Secret
metadata: {{name: "object-{{{{ . }}}}", labels: {{{WRITE_DELAY_LABEL}: "{HELM_WEBHOOK_SECONDS}"}}}}
stringData: {{key: value}}
{{{{- end }}}}
"""


async def start_informer(client, path):
    """List, and then watch from the list's resourceVersion. The watch stays open."""
    response = await client.send(Request(f"{path}?limit=500&resourceVersion=0", keep_body=True))
    if response.status == 200:
        version = re.search(rb'"resourceVersion":"(\d+)"', response.body)[1].decode()
        await client.send(Request(f"{path}?watch=1&allowWatchBookmarks=true&resourceVersion={version}", read_until=b""))


async def run_command(command, environment):
    process = await asyncio.create_subprocess_exec(
        *command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    try:
        _, error_output = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise RuntimeError(f"{command[0]} exited with status {process.returncode}: {error_output.decode()[-500:]}")


def build_tool_environment(testbed, name, token):
    """For helm or kubectl: the sandbox's kubeconfig, and a home directory with empty caches."""
    kubeconfig = testbed.plane.write_kubeconfig(name, token)
    return {"PATH": os.defpath, "HOME": str(testbed.plane.directory / f"{name}-home"), "KUBECONFIG": str(kubeconfig)}


def run_tool_load(testbed, generate_load):
    """Run external commands. Their 429s are not visible to the generator, so the servers' count is used."""
    count_before = sum(testbed.read_metric(_REJECTIONS_METRIC))
    transports = testbed.create_transports(testbed.api.token, 1)
    run = testbed.run_load(TIMEOUT_SECONDS, load=LoadGenerator(transports, generate_load, TIMEOUT_SECONDS))
    run.reports["load"].rejection_count = int(sum(testbed.read_metric(_REJECTIONS_METRIC)) - count_before)
    return run


def _run_informers(replica_count, testbed, create_tenant):
    async def start_replicas(clients):
        await asyncio.gather(*(start_informer(client, path) for client in clients for path in INFORMER_PATHS))

    transports = testbed.create_transports(testbed.create_token(create_tenant(), "runner"), replica_count)
    return testbed.run_load(TIMEOUT_SECONDS, load=LoadGenerator(transports, start_replicas, TIMEOUT_SECONDS))


def _build_helm_command(testbed, namespace, object_count):
    chart = testbed.plane.directory / "chart"
    return [get_helm_path(), "install", "release", chart, f"--namespace={namespace}", f"--set=count={object_count}"]


def _prepare_chart(testbed):
    """The dry run makes the server build its OpenAPI documents, which would otherwise slow only the first install."""
    chart = testbed.plane.directory / "chart"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: objects, version: 1.0.0}\n")
    (chart / "templates" / "objects.yaml").write_text(_CHART_TEMPLATE)
    command = [*_build_helm_command(testbed, "default", 1), "--dry-run=server"]
    asyncio.run(run_command(command, build_tool_environment(testbed, "helm", testbed.api.token)))


def _run_helm_install(testbed, create_tenant):
    namespace = create_tenant()
    command = _build_helm_command(testbed, namespace, HELM_OBJECT_COUNT)
    environment = build_tool_environment(testbed, namespace, testbed.create_token(namespace, "runner"))
    return run_tool_load(testbed, lambda _: run_command(command, environment))


def build_duration_row(label, max_slowdown, run, stock):
    def format_time(report):
        return ("over " if report.has_timed_out else "") + format_seconds(report.finish_seconds)

    report = run.reports["load"]
    ratio = stock and report.finish_seconds / stock.reports["load"].finish_seconds
    has_errors = run.rejection_count or count_failures(run) or report.has_timed_out
    return Row(
        label,
        format_time(report) + (f": {ratio:.2f}x" if stock else "") + f"; {format_counts(run)}",
        f"{format_time(stock.reports['load'])}; {format_counts(stock)}" if stock else "",
        f"no 429, {max_slowdown:g}x",
        stock and ratio <= max_slowdown and not has_errors,
    )


def define_informer_load(replica_count, max_slowdown=MAX_SLOWDOWN):
    label = f"{replica_count} replicas start {len(INFORMER_PATHS)} informers each"
    return Load(partial(_run_informers, replica_count), partial(build_duration_row, label, max_slowdown))


def define_helm_load():
    label = f"helm install of {HELM_OBJECT_COUNT} objects behind a {HELM_WEBHOOK_SECONDS:g} s webhook"
    return Load(_run_helm_install, partial(build_duration_row, label, MAX_SLOWDOWN), prepare=_prepare_chart)
