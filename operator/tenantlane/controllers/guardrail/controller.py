"""The guardrail controller: evaluates the cache after each change, and publishes the findings."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from tenantlane.api.base import API_VERSION
from tenantlane.api.policy import POLICY_NAME, Policy
from tenantlane.client.transport import Client, get_backoff_seconds
from tenantlane.cluster.resources import POLICIES
from tenantlane.cluster.write_requests import WriteRequest
from tenantlane.controllers.cluster_cache import EVALUATION_KEY, ClusterCache
from tenantlane.controllers.default_lane import DefaultLaneController
from tenantlane.controllers.guardrail.finding_recorder import FindingRecorder
from tenantlane.controllers.incident.server_monitor import ServerMonitor
from tenantlane.controllers.status_writer import StatusWriter
from tenantlane.controllers.writer import NotWritableError, StaleObjectError, Writer
from tenantlane.errors import ToolError
from tenantlane.guardrails.evaluator import Evaluator
from tenantlane.guardrails.summary import build_policy_status
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.event_recorder import EventRecorder
from tenantlane.runtime.rate_limiters import DutyCycleLimiter
from tenantlane.runtime.watches import WatchManager

log = logging.getLogger(__name__)

_REPORT_INTERVAL_SECONDS = 0.5


class GuardrailController:
    def __init__(
        self,
        client: Client,
        cache: ClusterCache,
        writer: Writer,
        recorder: EventRecorder,
        servers: ServerMonitor,
        default_lane: DefaultLaneController,
        clock: Clock,
    ) -> None:
        self._cache, self._writer, self._servers, self._clock = cache, writer, servers, clock
        self._default_lane = default_lane
        self._subscription = cache.subscribe()
        self._finding_recorder = FindingRecorder(client, recorder, clock)
        self._status_writer = StatusWriter(writer, clock)
        self._evaluated_snapshot = Snapshot()

    async def run_evaluator(self, wait_for_backlog: Callable[[], Awaitable[None]]) -> None:
        """Evaluate on a thread, so that no object can block health checks, Lease renewals or repairs."""
        evaluator, limiter = Evaluator(), DutyCycleLimiter()
        while True:
            if await self._subscription.wait_for_changes() == {EVALUATION_KEY} or not self._cache.has_synced:
                continue
            started_at, is_first = self._clock.now(), not self._cache.has_current_evaluation
            snapshot = self._cache.start_evaluation()
            evaluation = await asyncio.to_thread(evaluator.evaluate, snapshot)
            self._cache.finish_evaluation(evaluation)
            self._evaluated_snapshot = snapshot
            self._finding_recorder.update_findings(evaluation.findings, snapshot)
            if is_first:
                log.info("Caches synced: %d lanes, %d findings", len(evaluation.lanes), len(evaluation.findings))
            await self._clock.sleep(limiter.record_run(started_at, self._clock.now()))
            await wait_for_backlog()

    async def run_reporter(self, watches: WatchManager, lease_namespace: str, *, default_policy: bool) -> None:
        """Every replica logs the findings. The leader also writes Events and the policy's status."""
        failure_count = 0
        while True:
            await self._clock.sleep(_REPORT_INTERVAL_SECONDS)
            self._finding_recorder.log_changes()
            if not self._writer.is_leader:
                self._finding_recorder.reset_sent_events()
            try:
                if self._writer.can_write:
                    await self._finding_recorder.send_events(self._cache.get_snapshot())
                    if policy := self._cache.get_snapshot().policies.get(POLICY_NAME):
                        await self._write_policy_status(policy, lease_namespace)
                    elif default_policy and POLICIES not in watches.missing_resources:
                        await self._create_policy()
                failure_count = 0
            except (NotWritableError, StaleObjectError):
                continue
            except ToolError as error:
                failure_count += 1
                log.warning("Cannot report the findings: %s", error)
                await self._clock.sleep(get_backoff_seconds(failure_count, 30.0, error))

    async def _write_policy_status(self, policy: Policy, lease_namespace: str) -> None:
        evaluation, evaluated = self._cache.evaluation, self._evaluated_snapshot.policies.get(POLICY_NAME)
        if evaluation and evaluated and (evaluated.meta.uid, evaluated.spec) == (policy.meta.uid, policy.spec):
            findings = self._finding_recorder.get_active_findings(reported=policy.status.get("findings") or ())
            operator, now = self._evaluated_snapshot.operator, self._clock.get_timestamp()
            blind_spots, default_lane = self._servers.blind_spots, self._default_lane.get_state()
            status = build_policy_status(
                policy, findings, evaluation.budget_usage, operator, lease_namespace, blind_spots, default_lane, now
            )
            await self._status_writer.write_status(policy, status)

    async def _create_policy(self) -> None:
        """Apply only one annotation, so that a policy from Git replaces the defaults without a field conflict."""
        metadata = {"name": POLICY_NAME, "annotations": {"tenantlane.io/first-made-by": "the operator"}}
        manifest = {"apiVersion": API_VERSION, "kind": Policy.kind, "metadata": metadata}
        await self._writer.send_write(WriteRequest("PATCH", f"{POLICIES.path}/{POLICY_NAME}", manifest))
