"""Stops two installs from both writing. Each has its own Lease, so the GuardrailPolicy's status names the active one.

Only an operator may write that status, so a tenant cannot block the operator by creating a Lease of the same name.
"""

import logging

from tenantlane.api.policy import POLICY_NAME
from tenantlane.client.transport import ApiError, Client
from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.runtime.clock import Clock
from tenantlane.runtime.lease import LEASE_DURATION_SECONDS, LEASE_NAME, LeaseObserver, get_leases_path

log = logging.getLogger(__name__)

_EXPIRY_SECONDS = LEASE_DURATION_SECONDS + 10.0
"""Longer than a failover within the other install."""
_POLL_INTERVAL_SECONDS = 2.0


class InstallConflictDetector:
    def __init__(self, client: Client, cache: ClusterCache, own_namespace: str, clock: Clock) -> None:
        self._client, self._cache, self._own_namespace, self._clock = client, cache, own_namespace, clock
        self._expired_namespace = ""

    @property
    def conflicting_namespace(self) -> str:
        """The Lease namespace of the active install, or empty if there is no other active install."""
        return namespace if (namespace := self._get_other_namespace()) != self._expired_namespace else ""

    async def run(self) -> None:
        while True:
            if namespace := self.conflicting_namespace:
                log.error(
                    "Writing nothing: the tenantlane whose Lease is in the namespace %s operates this cluster. "
                    "Uninstall one of the two; this one takes over when that Lease has not been renewed for %.0f s.",
                    *(namespace, _EXPIRY_SECONDS),
                )
                await self._wait_for_expiry(namespace)
            elif not self._get_other_namespace():
                self._expired_namespace = ""
            await self._clock.sleep(_POLL_INTERVAL_SECONDS / 4)

    def _get_other_namespace(self) -> str:
        policy = self._cache.get_snapshot().policies.get(POLICY_NAME)
        namespace = str(policy.status.get("leaseNamespace") or "") if policy else ""
        return "" if namespace == self._own_namespace else namespace

    async def _wait_for_expiry(self, namespace: str) -> None:
        observer, last_error = LeaseObserver(), ""
        while self._get_other_namespace() == namespace:
            try:
                lease = await self._client.get_or_none(f"{get_leases_path(namespace)}/{LEASE_NAME}")
                extension = (lease or {}).get("spec", {}).get(
                    "leaseDurationSeconds", LEASE_DURATION_SECONDS
                ) - LEASE_DURATION_SECONDS
                if observer.get_unchanged_seconds(lease, self._clock.now()) > _EXPIRY_SECONDS + extension:
                    log.warning("The tenantlane in the namespace %s has stopped, so this one takes over", namespace)
                    self._expired_namespace = namespace
                    return
            except ApiError as error:
                if str(error) != last_error:
                    log.warning("Cannot read the Lease %s/%s: %s", namespace, LEASE_NAME, last_error := str(error))
            await self._clock.sleep(_POLL_INTERVAL_SECONDS)
