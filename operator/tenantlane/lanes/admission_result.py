"""The result of admission for one lane."""

from enum import StrEnum
from typing import NamedTuple

from tenantlane.apf.objects import Subject
from tenantlane.lanes.resolved_spec import ResolvedSpec


class Reason(StrEnum):
    APPLIED = "Applied"
    SUSPENDED = "Suspended"
    PENDING = "Pending"
    OVER_BUDGET = "OverBudget"
    PROTECTED_SUBJECT = "ProtectedSubject"
    CONFLICT = "Conflict"
    NAME_TAKEN = "NameTaken"
    SHADOWED = "Shadowed"
    NEVER_MATCHES = "NeverMatches"
    NO_SUBJECTS = "NoSubjects"
    TOO_LARGE = "TooLarge"
    INVALID = "Invalid"
    REFUSED = "Refused"
    CONTESTED = "Contested"

    @property
    def is_retried(self) -> bool:
        """Whether the operator retries, because the failure may be transient."""
        return self in (Reason.PENDING, Reason.REFUSED, Reason.CONTESTED)

    @property
    def is_stalled(self) -> bool:
        """Whether the lane needs manual action."""
        return self not in (Reason.APPLIED, Reason.SUSPENDED) and not self.is_retried


class AdmissionResult(NamedTuple):
    reason: Reason
    resolved_spec: ResolvedSpec | None = None
    """The spec to apply: after a rejection, the last applied one. None: write nothing."""
    cause: str = ""
    fix: str = ""
    notes: tuple[str, ...] = ()
    unresolved: bool = False
    """No Namespace in the inputs matches the selector, so `resolved_spec` lacks those subjects."""
    conflicts: tuple[tuple[Subject, str], ...] = ()
    """The subjects excluded from `resolved_spec`, each with the lane that claims it."""
    fallback: ResolvedSpec | None = None
    """The last applied spec, to restore if the API server rejects the new one."""
