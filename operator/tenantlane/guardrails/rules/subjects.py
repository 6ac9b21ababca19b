"""The rule for namespaces and ServiceAccounts that a lane references and the cluster does not have."""

from collections.abc import Iterator
from functools import lru_cache

from tenantlane.apf.identity import ACCOUNTS, get_identities
from tenantlane.apf.names import find_closest_name
from tenantlane.apf.objects import Subject, make_account
from tenantlane.guardrails.rules.finding import Finding, create_finding, join_names
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.snapshot import Snapshot

_MAX_LISTED = 3


class UnknownSubjectChecker:
    """Caches name suggestions until the cluster's namespaces change."""

    def __init__(self) -> None:
        self._namespaces: set[str] = set()
        self._suggest_namespace = lru_cache(maxsize=4096)(lambda name: find_closest_name(name, self._sorted_names))
        self._sorted_names: list[str] = []

    def check_lanes(self, snapshot: Snapshot) -> Iterator[Finding]:
        if self._namespaces != snapshot.namespaces.keys():
            self._namespaces, self._sorted_names = set(snapshot.namespaces), sorted(snapshot.namespaces)
            self._suggest_namespace.cache_clear()
        for lane in snapshot.lanes.values():
            if unknown := list(dict.fromkeys(_find_unknown_subjects(lane, snapshot))):
                yield self._create_finding(lane, unknown, snapshot)

    def _create_finding(self, lane: Lane, unknown: list[Subject], snapshot: Snapshot) -> Finding:
        names, suggestions = [], []
        for subject in unknown:
            _, name, namespace = subject
            names.append(f"namespace {namespace}" if name == "*" else str(subject))
            if len(names) > _MAX_LISTED:
                continue
            if name == "*":
                suggestions.append(self._suggest_namespace(namespace))
            elif other := find_closest_name(name, snapshot.missing_accounts[subject]):
                suggestions.append(f"{namespace}/{other}")
        message = f"It names {join_names(names, _MAX_LISTED)}, which the cluster does not have."
        fix = "Correct each name, unless it is yet to be created."
        if any(suggestions):
            fix = f"Did you mean {join_names([name for name in suggestions if name])}? {fix}"
        return create_finding("unknown-subject", Lane.kind, lane.name, message, fix, "spec", "subjects")


def get_referenced_accounts(lane: Lane) -> Iterator[Subject]:
    """Yield the accounts and namespaces that the spec references in any form. A fence's are known to exist."""
    if lane.desired and not lane.is_fence and not lane.meta.is_deleting:
        for subject in lane.desired.explicit_subjects:
            identity = get_identities(subject)[0]
            if identity[:2] == ACCOUNTS and identity != ACCOUNTS:
                yield make_account(*identity[2:])


def _find_unknown_subjects(lane: Lane, snapshot: Snapshot) -> Iterator[Subject]:
    for subject in get_referenced_accounts(lane) if snapshot.live else ():
        if subject.namespace not in snapshot.namespaces and snapshot.has_all_namespaces:
            yield make_account(subject.namespace)
        elif subject in snapshot.missing_accounts:
            yield subject
