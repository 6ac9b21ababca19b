"""A webhook that hangs on one tenant's Lease renewals, and another tenant's renewals beside them."""

import asyncio

from benchmarks.common import Row, format_seconds
from benchmarks.loads.patterns import format_counts, get_latency
from benchmarks.loads.runner import Load
from benchmarks.renewals import ELECTOR_COUNT, RETRY_PERIOD_SECONDS
from tests.support.extension_server import WRITE_DELAY_LABEL
from tests.support.load_client import Request
from tests.support.load_generator import LoadGenerator

SECONDS = 8
HUNG_ELECTORS_PER_SERVER = 60
"""The Lease level has 40 seats at rest."""
REQUEST_TIMEOUT_SECONDS, HANG_SECONDS = 5, 30


def _build_electors(testbed, namespace, elector_count, labels, seconds):
    """Each elector is a process that renews as client-go does. `labels` are added by each renewal."""
    path = f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"
    manifests = ({"metadata": {"name": f"leader-{index}"}} for index in range(elector_count))
    leases = [testbed.api.request("POST", path, manifest).json() for manifest in manifests]

    async def run_elector(client, index):
        lease, offset = leases[index], RETRY_PERIOD_SECONDS * index / elector_count
        lease_path = f"{path}/{lease['metadata']['name']}?timeout={REQUEST_TIMEOUT_SECONDS}s"
        while offset < seconds:
            body = lease | {"metadata": lease["metadata"] | {"labels": labels}, "spec": {"holderIdentity": str(offset)}}
            response = await client.send(Request(lease_path, "PUT", body, keep_body=True, max_retries=0), offset)
            lease = response.parse_body() if response.status == 200 else lease
            offset = max(offset + RETRY_PERIOD_SECONDS, client.report.get_elapsed_seconds())

    async def run_electors(clients):
        await asyncio.gather(*(run_elector(client, index) for index, client in enumerate(clients)))

    transports = testbed.create_transports(testbed.create_token(namespace, "runner"), elector_count)
    return LoadGenerator(transports, run_electors, seconds)


def _run_load(testbed, create_tenant):
    seconds, hung_count = testbed.scale_duration(SECONDS), HUNG_ELECTORS_PER_SERVER * len(testbed.servers)
    hung = _build_electors(testbed, create_tenant(), hung_count, {WRITE_DELAY_LABEL: str(HANG_SECONDS)}, seconds)
    other = _build_electors(testbed, create_tenant(), ELECTOR_COUNT, {}, seconds)
    return testbed.run_load(seconds, hung=hung, other=other._replace(timeout_seconds=seconds + REQUEST_TIMEOUT_SECONDS))


def _count_failed_renewals(run):
    return len(run.reports["other"].requests) - len(run.reports["other"].completed)


def _format_run(run):
    """The counts are the other tenant's, since every renewal of the first fails."""
    report = run.reports["other"]
    return (
        f"{_count_failed_renewals(run)} of {len(report.requests)} failed, worst "
        f"{format_seconds(get_latency(report, 100))}; {format_counts(run._replace(reports={'other': report}))}"
    )


def _build_row(run, stock):
    label = f"another tenant's renewals, while a webhook hangs on {HUNG_ELECTORS_PER_SERVER} Leases a server"
    baseline = _format_run(stock) if stock else ""
    return Row(label, _format_run(run), baseline, "none fails", not _count_failed_renewals(run))


LOAD = Load(_run_load, _build_row)
