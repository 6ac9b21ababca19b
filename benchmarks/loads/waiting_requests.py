"""The throughput of many steady requests that wait and use almost no CPU."""

from typing import NamedTuple

from benchmarks.common import Row
from benchmarks.loads.patterns import build_closed_loop, create_secrets, format_counts, get_secrets_path
from benchmarks.loads.runner import Load
from tests.support.extension_server import WRITE_DELAY_LABEL
from tests.support.load_client import Request

RAMP_SECONDS = 2.0
MIN_THROUGHPUT_RATIO = 0.9
FUTURE_VERSION_WAIT_SECONDS = 3.0
"""How long the watch cache waits for a resourceVersion that it has not reached, before it answers 504."""
_WORKERS_PER_PROCESS, _SPREAD_SECONDS = 10, 0.5
_COMPLETION_MARGIN_SECONDS = 0.3


class WaitingRequests(NamedTuple):
    worker_count: int
    seconds: float
    webhook_seconds: float | None = None
    """With it they are PATCHes behind a webhook. Without, they are LISTs of a future resourceVersion."""

    @property
    def wait_seconds(self):
        return self.webhook_seconds or FUTURE_VERSION_WAIT_SECONDS

    def build_generator(self, testbed, namespace, seconds):
        if self.webhook_seconds:
            create_secrets(testbed, namespace, map(str, range(self.worker_count)))

        def build_request(index, iteration):
            if not self.webhook_seconds:
                return Request(f"/api/v1/namespaces/{namespace}/pods?resourceVersion=999999999", expected_status=504)
            labels = {WRITE_DELAY_LABEL: f"{self.webhook_seconds:g}", "iteration": str(iteration)}
            return Request(f"{get_secrets_path(namespace)}/{index}", "PATCH", {"metadata": {"labels": labels}})

        token = testbed.create_token(namespace, "runner")
        return build_closed_loop(
            testbed.create_transports(token, self.worker_count // _WORKERS_PER_PROCESS),
            self.worker_count,
            build_request,
            seconds,
            spread_seconds=_SPREAD_SECONDS,
            grace_seconds=self.wait_seconds + _COMPLETION_MARGIN_SECONDS,
        )

    def get_throughputs(self, run):
        """Requests a second, after the ramp and including it.

        A request counts by the fraction of its wait that lies in the period. Whole completions would be too coarse,
        because a worker has only two or three of them.
        """

        def get_throughput(start):
            ends = (interval.end for interval in run.reports["waiting"].completed)
            overlap = sum(max(0.0, min(end, run.seconds) - max(end - self.wait_seconds, start)) for end in ends)
            return overlap / self.wait_seconds / (run.seconds - start)

        return get_throughput(min(RAMP_SECONDS, run.seconds / 2)), get_throughput(0.0)

    def compare_throughput(self, run, stock):
        """Return the description, and the steady ratio or None."""
        steady, overall = self.get_throughputs(run)
        if not stock:
            return f"{steady:.1f}/s, {overall:.1f}/s with the ramp", None
        stock_steady, stock_overall = self.get_throughputs(stock)
        ratio = steady / stock_steady
        return f"{steady:.1f}/s: {ratio:.0%}, {overall / stock_overall:.0%} with the ramp", ratio


def define_load(requests):
    kind = f"writes behind a {requests.webhook_seconds:g} s webhook" if requests.webhook_seconds else "LISTs that wait"

    def run_load(testbed, create_tenant):
        seconds = testbed.scale_duration(requests.seconds)
        return testbed.run_load(seconds, waiting=requests.build_generator(testbed, create_tenant(), seconds))

    def build_row(run, stock):
        measured, ratio = requests.compare_throughput(run, stock)
        return Row(
            f"{requests.worker_count} steady {kind}",
            f"{measured}; {format_counts(run)}",
            f"{requests.compare_throughput(stock, None)[0]}; {format_counts(stock)}" if stock else "",
            f"{MIN_THROUGHPUT_RATIO:.0%}",
            stock and ratio >= MIN_THROUGHPUT_RATIO,
        )

    return Load(run_load, build_row)
