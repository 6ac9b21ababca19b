"""Wires the operator's components together, and runs them."""

import asyncio
from collections.abc import Coroutine
from typing import Any, NamedTuple

from tenantlane.apf.meta import Json
from tenantlane.apf.objects import make_account
from tenantlane.api.base import API_VERSION
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import Client
from tenantlane.cluster.resources import LANES, RESOURCES_BY_KIND
from tenantlane.cluster.write_requests import WriteRequest
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.controllers.default_lane import DefaultLaneController
from tenantlane.controllers.guardrail.controller import GuardrailController
from tenantlane.controllers.incident.controller import IncidentController
from tenantlane.controllers.incident.incident_recorder import IncidentRecorder
from tenantlane.controllers.incident.server_monitor import ServerMonitor
from tenantlane.controllers.install_conflict import InstallConflictDetector
from tenantlane.controllers.lane.controller import LaneController
from tenantlane.controllers.limit.controller import LimitController
from tenantlane.controllers.server_info_poller import poll_server_info
from tenantlane.controllers.writer import Writer
from tenantlane.lanes.snapshot import DEFAULT_OPERATOR, parse_object
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.connection_warmup import keep_connections_open
from tenantlane.runtime.event_recorder import EventRecorder
from tenantlane.runtime.leader_election import LeaderElector
from tenantlane.runtime.scheme import Scheme
from tenantlane.runtime.watches import WatchManager

_RECONCILE_LIVENESS_SECONDS = 600.0
"""Longer than the sum of all timeouts in one reconcile."""
_DRAIN_TIMEOUT_SECONDS = 1.0
_SCHEME = Scheme(tuple(RESOURCES_BY_KIND.values()), API_VERSION, parse_object)


class OperatorConfig(NamedTuple):
    connection_options: ConnectionOptions
    namespace: str
    """The namespace of the Lease."""
    observe_only: bool = False
    default_policy: bool = True
    servers: tuple[str, ...] = ()
    """The API servers to sample for floods, instead of those in the EndpointSlices."""
    default_lane: bool = False
    """Whether the default lane is on regardless of the policy."""


class Operator:
    def __init__(self, client: Client, settings: OperatorConfig, clock: Clock) -> None:
        self.settings, self._client, self.clock = settings, client, clock
        self.cache = cache = ClusterCache(
            client.credentials.account or make_account(settings.namespace, DEFAULT_OPERATOR.name)
        )
        self._elector = LeaderElector(client, settings.namespace, clock)
        self._conflict_detector = InstallConflictDetector(client, cache, settings.namespace, clock)
        self.watches = WatchManager(settings.connection_options, client, _SCHEME, cache, self._elector, clock)
        self.writer = Writer(client, cache, self._elector, self.watches, self._conflict_detector)
        self._recorder = EventRecorder(self._create_event, _SCHEME.resources, clock)
        servers = ServerMonitor(client, settings.connection_options, settings.servers, cache, clock)
        records = IncidentRecorder(client, cache, self.writer, self.watches, self._recorder, clock)
        self.incidents = IncidentController(client, cache, self.writer, servers, records, clock)
        self._default_lane = DefaultLaneController(
            client, cache, self.writer, self.watches, clock, is_forced=settings.default_lane
        )
        self._guardrails = GuardrailController(
            client, cache, self.writer, self._recorder, servers, self._default_lane, clock
        )
        self.lanes = LaneController(cache, self.writer, self._recorder, clock)
        self.limits = LimitController(cache, self.writer, self._recorder, servers.pool, clock)

    def check_liveness(self) -> list[str]:
        """Only errors that a restart would fix. An unreachable API server is not one."""
        seconds = self.lanes.queue.longest_running_seconds
        return [f"a reconcile has been running for {seconds:.0f} s"] if seconds > _RECONCILE_LIVENESS_SECONDS else []

    def check_readiness(self) -> list[str]:
        errors = [f"{resource.plural}: {error}" for resource, error in self.watches.errors.items()]
        if not self.settings.observe_only and LANES in self.watches.missing_resources:
            errors.append("the TenantLane CRD is not installed")
        return errors or ([] if self.cache.has_current_evaluation else ["the first evaluation has not finished"])

    async def run(self, stop: asyncio.Event) -> None:
        """A failed task ends the process, so that no controller can stop unnoticed."""
        tasks = [asyncio.create_task(coroutine) for coroutine in (stop.wait(), *self._get_coroutines())]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await self.limits.restore_limits()
        self.writer.is_closed = True
        deadline = self.clock.now() + _DRAIN_TIMEOUT_SECONDS
        while self.writer.in_flight_count and self.clock.now() < deadline:
            await self.clock.sleep(0.01)
        is_drained = not self.writer.in_flight_count
        for task in tasks:
            task.cancel()
        if is_drained:  # otherwise a write may still be committed, so the Lease must expire first
            await self._elector.release_lease()
        await asyncio.wait(tasks, timeout=3.0)
        for task in done:
            task.result()

    def _get_coroutines(self) -> list[Coroutine[Any, Any, Any]]:
        settings = self.settings
        coroutines = [
            self._run_watches(),
            poll_server_info(self._client, self.cache, self.watches, self.clock),
            self._guardrails.run_evaluator(self.lanes.wait_for_backlog),
            self._guardrails.run_reporter(self.watches, settings.namespace, default_policy=settings.default_policy),
            self.lanes.run(),
            self.incidents.servers.run(),
            self.incidents.run(observe_only=settings.observe_only),
        ]
        if not settings.observe_only:
            coroutines += [keep_connections_open(self._client, self.clock), self._elector.run(), self._recorder.run()]
            coroutines += [self._conflict_detector.run(), self.incidents.records.run(), self.limits.run()]
            coroutines.append(self._default_lane.run())
        return coroutines

    async def _create_event(self, path: str, event: Json) -> None:
        await self.lanes.wait_for_backlog()
        await self.writer.send_write(WriteRequest("POST", path, event))

    async def _run_watches(self) -> None:
        if not self.settings.observe_only:  # otherwise a single replica lists everything twice at startup
            await self._elector.first_attempt_done.wait()
        await self.watches.run()
