"""The configurations that a load runs under. All but Stock start the operator."""

import asyncio
import time

from tenantlane.analysis.default_lane import DEFAULT_LEVEL
from tenantlane.cluster.resources import INCIDENTS, LANES, LEVELS, SCHEMAS
from tenantlane.lanes.desired_state import get_child_name, get_level_names
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.sandbox.load_test import SMALL_LIST_PATH
from tenantlane.sandbox.process import wait_for
from tests.support.cluster import format_account_user, terminate_operator, wait_until
from tests.support.extensions import get_delay_path
from tests.support.load_client import Request
from tests.support.load_generator import LoadGenerator
from tests.support.manifests import make_lane, make_policy, make_schema, make_team

_WARM_UP_REQUESTS = 300
"""More than the nominal seats of `workload-low`."""
_WARM_UP_STEP_SECONDS = 0.4
_IDLE_PROBING_SECONDS = 1.0
"""A new operator needs a few probes of an idle server, as it has in a real cluster."""


def delete_lanes(cluster, names):
    for name in names:
        cluster.delete(LANES, name)
    levels = [level for name in names for level in get_level_names(name)]
    wait_for(lambda: not any(cluster.find(LEVELS, level) for level in levels), "the deletion of the lanes' levels")


class Protection:
    def __init__(self, testbed):
        self._testbed = testbed

    def add_tenant(self, namespace):
        """Called for each tenant that a load creates."""

    def reset(self):
        """Called after each load."""

    def remove(self):
        """Called before the stock runs."""

    def restart_servers(self):
        self._testbed.restart_servers()
        self._testbed.wait_for_statistics()


class TenantLanes(Protection):
    """A new lane with the default spec for each tenant, so that every load starts at the resting limits."""

    label = "lane"

    def __init__(self, testbed):
        """No load uses the lane `idle`. It makes the operator probe from the start, as in a real cluster."""
        super().__init__(testbed)
        self._lane_names = []
        testbed.start_operator()
        testbed.cluster.apply(*make_team("idle"))
        testbed.cluster.wait_for_reason("idle")
        testbed.wait_for_statistics()

    def add_tenant(self, namespace):
        cluster, user = self._testbed.cluster, format_account_user(namespace)
        cluster.apply(make_lane(namespace))
        self._lane_names.append(namespace)
        cluster.wait_for_reason(namespace)
        for server in self._testbed.servers:
            wait_until(lambda s=server: cluster.get_route(user, api=s)[1], get_child_name(namespace))

    def reset(self):
        delete_lanes(self._testbed.cluster, self._lane_names)
        self._lane_names.clear()


class DefaultLane(Protection):
    """The default lane, and no lane of any tenant. Every load starts at the resting limit, with no fence."""

    label = "default lane"

    def __init__(self, testbed):
        super().__init__(testbed)
        self._start_operator()
        testbed.wait_for_statistics()

    def _start_operator(self):
        testbed = self._testbed
        testbed.cluster.apply(make_policy(defaultLane={"enabled": True}))
        testbed.start_operator()
        testbed.cluster.wait_for_default_lane()
        wait_for(lambda: testbed.operator.get_series("tenantlane_added_latency_seconds"), "the operator's first probe")
        time.sleep(_IDLE_PROBING_SECONDS)

    def add_tenant(self, namespace):
        cluster, user = self._testbed.cluster, format_account_user(namespace)
        for server in self._testbed.servers:
            wait_until(lambda s=server: cluster.get_route(user, "GET", SMALL_LIST_PATH, api=s)[1], DEFAULT_LEVEL)

    def reset(self):
        """SIGTERM restores the resting limit, and a new operator has no backoff from an earlier cut."""
        cluster, operator = self._testbed.cluster, self._testbed.operator
        has_moved_limit = any(operator.get_series("tenantlane_limit_changes_total").values())
        if has_moved_limit or self._list_other_lanes():
            terminate_operator(operator)
            delete_lanes(cluster, self._list_other_lanes())
            cluster.api.request("DELETE", INCIDENTS.path).json()
            self._start_operator()
        else:
            cluster.apply(make_policy(defaultLane={"enabled": True}))

    def _list_other_lanes(self):
        names = (lane["metadata"]["name"] for lane in self._testbed.api.get(LANES.path)["items"])
        return [name for name in names if name != DEFAULT_LANE]

    def restart_servers(self):
        terminate_operator(self._testbed.operator)
        self._testbed.restart_servers()
        self._start_operator()
        self._testbed.wait_for_statistics()

    def remove(self):
        cluster = self._testbed.cluster
        cluster.apply(make_policy(incidents={"mode": "Disabled"}))
        wait_for(
            lambda: not (cluster.find(LEVELS, DEFAULT_LEVEL) or cluster.get_children(DEFAULT_LANE)),
            "the deletion of the default lane's children",
            60,
        )


class UnmanagedDefaultLane(DefaultLane):
    """The default lane beside an operator that writes nothing, so that a load can set the level's limit."""

    def __init__(self, testbed):
        super().__init__(testbed)
        terminate_operator(testbed.operator)
        testbed.start_operator("--observe-only")

    def reset(self):
        pass


class Stock(Protection):
    """No lane: tenants use `workload-low`, with the seats that it has in a cluster where it is in use.

    An idle level lends its seats until the server next recomputes the limits, up to 10 s later. Without the warm-up a
    baseline would depend on that timer and on the loads before it.
    """

    label = "stock"

    def __init__(self, testbed):
        super().__init__(testbed)
        testbed.create_namespace("warm-up")
        self._warm_up()

    def restart_servers(self):
        super().restart_servers()
        path, servers = get_delay_path("warm-up", 0), self._testbed.servers
        wait_for(lambda: all(server.request("GET", path).status == 200 for server in servers), "the aggregated API")
        self._warm_up()

    def _warm_up(self):
        testbed, schema = self._testbed, make_schema("warm-up")

        async def raise_demand(clients):
            *tenants, admin = clients
            request = Request(get_delay_path("warm-up", 30))
            pending = [asyncio.create_task(c.send(request)) for c in tenants for _ in range(_WARM_UP_REQUESTS)]
            # Each change of configuration recomputes the limits. The second sees a period of constant demand.
            for change in (Request(SCHEMAS.path, "POST", schema), Request(f"{SCHEMAS.path}/warm-up", "DELETE")):
                await asyncio.sleep(_WARM_UP_STEP_SECONDS)
                await admin.send(change)
            await asyncio.wait(pending, timeout=_WARM_UP_STEP_SECONDS)

        transports = testbed.create_transports(testbed.create_token("warm-up", "runner"), len(testbed.servers))
        transports += testbed.create_transports(testbed.api.token, 1)
        testbed.run_load(0, load=LoadGenerator(transports, raise_demand, 30))
