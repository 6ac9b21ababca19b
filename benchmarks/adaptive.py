"""Adaptive limits under the chart's defaults: legitimate loads and floods in a 2-share lane, each beside stock APF.

`python -m benchmarks.adaptive --help` lists the loads and the options.
"""

from benchmarks.common import format_row
from benchmarks.loads import floods, hung_leases, rollouts, slow_requests, waiting_requests
from benchmarks.loads.runner import Options, compare_loads, parse_options
from benchmarks.loads.waiting_requests import WaitingRequests

_WAITING_READS = WaitingRequests(40, seconds=8)

LEGITIMATE_LOADS = {
    "slow-reader": slow_requests.define_load("a slow reader of large LISTs", slow_requests.build_slow_reader),
    "slow-aggregated": slow_requests.define_load("a slow aggregated API", slow_requests.build_aggregated_callers),
    "slow-conversion": slow_requests.define_load("a slow conversion webhook", slow_requests.build_conversion_callers),
    "deletecollection": slow_requests.define_load(
        "deletecollection behind a webhook", slow_requests.build_collection_deleters
    ),
    "extension-callback": slow_requests.define_load(
        "an extension server that calls back", slow_requests.build_extension_callers
    ),
    "webhook-callback": slow_requests.define_load(
        "a webhook that calls back", slow_requests.build_webhook_writers, has_team_mate_writes=True
    ),
    "reads-40": waiting_requests.define_load(_WAITING_READS),
    "reads-150": waiting_requests.define_load(_WAITING_READS._replace(worker_count=150)),
    "writes-40": waiting_requests.define_load(WaitingRequests(40, seconds=6, webhook_seconds=0.5)),
    # Behind a shorter webhook, 150 writers would be limited by the CPU of a small server and not by their wait.
    "writes-150": waiting_requests.define_load(WaitingRequests(150, seconds=6, webhook_seconds=1)),
    "informers": rollouts.define_informer_load(40),
    "helm": rollouts.define_helm_load(),
}
LOADS = LEGITIMATE_LOADS | {
    "list-flood": floods.define_load(floods.LIST_FLOOD, 30),
    "watchlist-flood": floods.define_load(floods.WATCH_LIST_FLOOD, 15),
    "list-flood-waiting": floods.define_load_beside_waiting(
        floods.LIST_FLOOD, 30, _WAITING_READS, ("list-flood", "reads-40")
    ),
    "watchlist-flood-waiting": floods.define_load_beside_waiting(
        floods.WATCH_LIST_FLOOD, 15, _WAITING_READS, ("watchlist-flood", "reads-40")
    ),
    "raised-flood": floods.define_load_in_raised_level(floods.LIST_FLOOD, "list-flood"),
    "write-flood": floods.define_load(floods.WRITE_FLOOD, 5),
    # Last, because the Lease level is shared, and so stays raised after the load.
    "hung-leases": hung_leases.LOAD,
}


def run_benchmark(topology="one"):
    for comparison in compare_loads(LOADS, Options(topology=topology)):
        yield comparison.row


if __name__ == "__main__":
    for name, _, row in compare_loads(LOADS, parse_options(LOADS)):
        print(format_row(name, row), flush=True)
