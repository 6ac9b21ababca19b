"""The identities that each lane claims, by precedence."""

from collections.abc import Iterable

from tenantlane.apf.identity import ACCOUNTS, Identity
from tenantlane.apf.objects import Subject
from tenantlane.lanes.resolved_spec import ResolvedSpec

_Key = tuple[int, Identity]


class IdentityClaims:
    """No lane may list an identity wider than a namespace, so identities nest at most one level deep here.

    Fences claim nothing: they precede every lane, and a client in two fences is contained by either.
    """

    def __init__(self) -> None:
        self._by_identity: dict[_Key, str] = {}
        self._by_namespace: dict[_Key, set[str]] = {}

    def add(self, resolved_spec: ResolvedSpec, identities: Iterable[Identity]) -> None:
        """Claim each of `identities` that no other lane has claimed."""
        precedence = resolved_spec.spec.precedence
        for identity in () if resolved_spec.is_fence or resolved_spec.is_default else identities:
            if not self._find_claimant(resolved_spec.lane, precedence, identity):
                self._by_identity[precedence, identity] = resolved_spec.lane
                if namespace := _get_namespace_identity(identity):
                    self._by_namespace.setdefault((precedence, namespace), set()).add(resolved_spec.lane)

    def find_conflicts(self, resolved_spec: ResolvedSpec) -> dict[Subject, str]:
        """Map each subject that another lane claims, wholly or partly, to that lane's name."""
        pairs = (
            ()
            if resolved_spec.is_fence or resolved_spec.is_default
            else zip(resolved_spec.subjects, resolved_spec.identities, strict=True)
        )
        lane, precedence = resolved_spec.lane, resolved_spec.spec.precedence
        owners = ((subject, self._find_claimant(lane, precedence, identity)) for subject, identity in pairs)
        return {subject: other_lane for subject, other_lane in owners if other_lane}

    def _find_claimant(self, lane: str, precedence: int, identity: Identity) -> str | None:
        namespace = _get_namespace_identity(identity)
        if owner := self._by_identity.get((precedence, identity)) or self._by_identity.get((precedence, namespace)):
            return None if owner == lane else owner
        lanes = self._by_namespace.get((precedence, identity))
        return min(lanes - {lane}, default=None) if lanes else None


def _get_namespace_identity(identity: Identity) -> Identity:
    return identity[:3] if len(identity) == 4 and identity[:2] == ACCOUNTS else ()
