"""Decides when a Lease may be acquired. It never compares the clocks of two machines."""

from tenantlane.apf.meta import Json

LEASE_NAME = "tenantlane"
LEASE_DURATION_SECONDS = 15
_MAX_LEASE_DURATION_SECONDS, _SLOW_LATENCY_SECONDS, _LATENCY_FACTOR = 45, 1.0, 8


def get_leases_path(namespace: str) -> str:
    return f"/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases"


def get_lease_duration(latency: float) -> int:
    """Return a leaseDurationSeconds that covers several renewals of `latency` seconds each."""
    extension = round(_LATENCY_FACTOR * latency) if latency > _SLOW_LATENCY_SECONDS else 0
    return min(_MAX_LEASE_DURATION_SECONDS, LEASE_DURATION_SECONDS + extension)


class LeaseObserver:
    """Measures on the local clock how long another replica's Lease has been unchanged."""

    def __init__(self) -> None:
        self._spec: Json | None = None
        self._observed_at: float | None = None

    def get_unchanged_seconds(self, lease: Json | None, now: float) -> float:
        """A deletion is not a change: the holder remains the leader until its duration expires."""
        if self._observed_at is None or (lease and lease.get("spec") != self._spec):
            self._spec, self._observed_at = lease and lease.get("spec"), now
        return now - self._observed_at

    def can_acquire(self, lease: Json | None, identity: str, now: float) -> bool:
        spec = lease.get("spec", {}) if lease else {}
        if (lease or self._spec is None) and spec.get("holderIdentity", "") in ("", identity):
            self._spec = self._observed_at = None
            return True
        return bool(self.get_unchanged_seconds(lease, now) > spec.get("leaseDurationSeconds", LEASE_DURATION_SECONDS))


def build_lease(lease: Json | None, identity: str, timestamp: str, duration: int = LEASE_DURATION_SECONDS) -> Json:
    """Return a copy of `lease`, or a new Lease, that `identity` holds."""
    lease = lease or {"metadata": {"name": LEASE_NAME}}
    spec = lease.get("spec", {}) | {"leaseDurationSeconds": duration, "renewTime": timestamp}
    if spec.get("holderIdentity") != identity:
        transitions = spec.get("leaseTransitions", -1) + 1
        spec |= {"holderIdentity": identity, "acquireTime": timestamp, "leaseTransitions": transitions}
    return lease | {"spec": spec}
