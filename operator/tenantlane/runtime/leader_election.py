"""Leader election on a Lease.

A standby acquires the Lease after observing it unchanged for leaseDurationSeconds. The leader's renew deadline starts
before it sends a renewal, and is shorter than that duration. A slow server does not force a failover: the leader
extends the duration while renewals are slow, and keeps its term after a missed deadline if nobody acquired the Lease.
"""

import asyncio
import logging
import random
import secrets
import socket
from contextlib import suppress

from tenantlane.apf.meta import Json
from tenantlane.client.transport import ApiError, Client
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.lease import (
    LEASE_DURATION_SECONDS,
    LEASE_NAME,
    LeaseObserver,
    build_lease,
    get_lease_duration,
    get_leases_path,
)

log = logging.getLogger(__name__)

_RENEW_MARGIN_SECONDS = 2.0
RENEW_DEADLINE_SECONDS = LEASE_DURATION_SECONDS - _RENEW_MARGIN_SECONDS
_RENEW_PERIOD_SECONDS = 2.0
_RETRY_PERIOD_SECONDS = 1.0
_PATCH_TEST_FAILED_STATUS = 422


class LeaderElector:
    def __init__(self, client: Client, namespace: str, clock: Clock) -> None:
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self.namespace = namespace
        self.term = 0
        """How many times this replica has acquired the Lease."""
        self.first_attempt_done = asyncio.Event()
        self._client, self._clock = client, clock
        self._path = f"{get_leases_path(namespace)}/{LEASE_NAME}"
        self._observer = LeaseObserver()
        self._renew_deadline = self._not_before = float("-inf")
        self._latency = 0.0
        self._last_error = ""

    @property
    def is_leader(self) -> bool:
        return self._clock.now() < self._renew_deadline

    @property
    def is_server_slow(self) -> bool:
        """Whether the API server was slow to answer recent Lease requests."""
        return get_lease_duration(self._latency) > LEASE_DURATION_SECONDS

    async def run(self) -> None:
        was_leader = False
        while True:
            started_at = self._clock.now()
            if was_leader and not self.is_leader:
                log.warning("No longer the leader")
            await self.try_acquire_or_renew()
            self.first_attempt_done.set()
            was_leader = self.is_leader
            period = (_RENEW_PERIOD_SECONDS if was_leader else _RETRY_PERIOD_SECONDS) * random.uniform(1.0, 1.1)
            await self._clock.sleep(max(self._not_before, started_at + period) - self._clock.now())

    async def try_acquire_or_renew(self) -> None:
        try:
            await (self._renew_lease() if self.is_leader else self._acquire_lease())
            self._last_error = ""
        except ApiError as error:
            self._not_before = self._clock.now() + error.retry_after
            if error.status != 409 and str(error) != self._last_error:
                self._last_error = str(error)
                log.warning("Cannot acquire or renew the Lease %s/%s: %s", self.namespace, LEASE_NAME, error)

    async def release_lease(self) -> None:
        """Let a standby acquire the Lease immediately. Call it only when no write is in flight."""
        self._renew_deadline = float("-inf")
        if self.term:
            with suppress(ApiError):
                await self._client.write("PATCH", self._path, self._build_holder_patch(holderIdentity=""), timeout=1.0)

    def _build_holder_patch(self, **fields: object) -> list[Json]:
        """Test holderIdentity, not resourceVersion, because a renewal that timed out may have been committed."""
        test = {"op": "test", "path": "/spec/holderIdentity", "value": self.identity}
        return [test, *({"op": "add", "path": f"/spec/{field}", "value": value} for field, value in fields.items())]

    async def _renew_lease(self) -> None:
        sent_at, duration = self._clock.now(), get_lease_duration(self._latency)
        self._renew_deadline = min(self._renew_deadline, sent_at + duration - _RENEW_MARGIN_SECONDS)  # it may shrink
        patch = self._build_holder_patch(renewTime=self._clock.get_micro_timestamp(), leaseDurationSeconds=duration)
        try:
            await self._client.write("PATCH", self._path, patch, RENEW_DEADLINE_SECONDS)
        except ApiError as error:
            if error.status not in (404, _PATCH_TEST_FAILED_STATUS):
                raise
            self._renew_deadline = float("-inf")
        else:
            self._renew_deadline = sent_at + duration - _RENEW_MARGIN_SECONDS
        finally:
            self._latency = max(self._clock.now() - sent_at, self._latency / 2)

    async def _acquire_lease(self) -> None:
        requested_at = self._clock.now()
        lease = await self._client.get_or_none(self._path)
        if self.term:  # the first request's latency includes process startup and the TLS handshake
            self._latency = self._clock.now() - requested_at
        if not self._observer.can_acquire(lease, self.identity, self._clock.now()):
            return
        sent_at, duration = self._clock.now(), get_lease_duration(self._latency)
        desired = build_lease(lease, self.identity, self._clock.get_micro_timestamp(), duration)
        if lease:
            await self._client.write("PUT", self._path, desired, RENEW_DEADLINE_SECONDS)
        else:
            await self._create_lease(desired)
        self._renew_deadline = sent_at + duration - _RENEW_MARGIN_SECONDS
        if not (self.term and lease and lease.get("spec", {}).get("holderIdentity") == self.identity):
            self.term += 1
        log.info("Leading as %s", self.identity)

    async def _create_lease(self, lease: Json) -> None:
        try:
            await self._client.write("POST", get_leases_path(self.namespace), lease, RENEW_DEADLINE_SECONDS)
        except ApiError as error:
            if error.status != 404:
                raise
            log.info("Creating the namespace %s for the Lease", self.namespace)
            await self._client.write("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
            await self._client.write("POST", get_leases_path(self.namespace), lease, RENEW_DEADLINE_SECONDS)
