"""The identities that no lane may match, because throttling them slows the cluster."""

from collections.abc import Iterable

from tenantlane.apf.identity import ACCOUNTS, Identity, get_ancestry, get_identities
from tenantlane.apf.objects import Subject, make_account, make_group, make_user
from tenantlane.api.policy import PolicySpec
from tenantlane.lanes import providers
from tenantlane.lanes.snapshot import Snapshot

_ALLOWLIST_FIX = "Name single accounts, and list each under allowedSystemSubjects in the GuardrailPolicy."


def get_allowed_system_accounts(policy: PolicySpec) -> set[Identity]:
    return {(*ACCOUNTS, ref.namespace, ref.name) for ref in policy.allowed_system_subjects}


class SubjectProtection:
    def __init__(self, snapshot: Snapshot) -> None:
        self.policy, self.operator = snapshot.policy, snapshot.operator
        listed = snapshot.policy.protected_subjects
        subjects = (
            *map(make_account, listed.namespaces),
            *map(make_user, listed.users),
            *map(make_group, listed.groups),
        )
        self._listed = {get_identities(subject)[0] for subject in subjects}
        self._listed_ancestors = {ancestor for identity in self._listed for ancestor in get_ancestry(identity)}
        self._operator_ancestors = get_ancestry(get_identities(snapshot.operator)[0])
        self._allowed = get_allowed_system_accounts(snapshot.policy)

    def check_subject(self, subject: Subject) -> tuple[str, str] | None:
        """Return the cause and the fix if `subject` may not be in a lane."""
        identity = get_identities(subject)[0]
        namespace = identity[2] if identity[:2] == ACCOUNTS and identity != ACCOUNTS else ""
        if not namespace and _is_system_subject(subject):
            cause = f"{subject} includes the control plane, its provider, nodes or all tenants"
            return cause, "Name the tenant's own namespaces, accounts, users or groups."
        if identity in self._operator_ancestors:
            return f"{subject} includes the operator's own account", "Remove that subject."
        if identity in self._allowed:
            return None
        if namespace in providers.NAMESPACES or namespace.startswith(providers.NAMESPACE_PREFIXES):
            return f"{subject} is in {namespace}, where the cluster's own controllers run", _ALLOWLIST_FIX
        if identity in self._listed_ancestors or (namespace and identity[:3] in self._listed):
            cause = f"{subject} includes an identity that the GuardrailPolicy lists under protectedSubjects"
            return cause, _ALLOWLIST_FIX if namespace else "Remove it from the lane, or from that list."
        return None


_cached_protection: SubjectProtection | None = None


def get_protection(snapshot: Snapshot) -> SubjectProtection:
    """Reuse the last instance while the policy and the operator's account are unchanged."""
    global _cached_protection
    cached = _cached_protection
    if cached is None or cached.policy is not snapshot.policy or cached.operator != snapshot.operator:
        cached = _cached_protection = SubjectProtection(snapshot)
    return cached


def check_protected_subjects(subjects: Iterable[Subject], snapshot: Snapshot) -> tuple[str, str] | None:
    """Return the cause and the fix for the first of `subjects` that may not be in a lane."""
    return next(filter(None, map(get_protection(snapshot).check_subject, subjects)), None)


def _is_system_subject(subject: Subject) -> bool:
    kind, name, _ = subject
    return name == "*" or name.startswith(providers.NAME_PREFIXES) or (kind == "User" and name in providers.USERS)
