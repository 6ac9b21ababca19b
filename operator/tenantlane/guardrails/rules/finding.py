"""The Finding type and the rule catalog."""

from collections.abc import Sequence
from typing import NamedTuple

from tenantlane.api.policy import Severity
from tenantlane.api.rule_ids import RuleId

SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
NO_POLICY_HINT = " If the cluster has a GuardrailPolicy, add its file or use --live."


class RuleInfo(NamedTuple):
    severity: Severity
    summary: str


RULES: dict[RuleId, RuleInfo] = {
    "dangling": RuleInfo("error", "A schema names a priority level that does not exist."),
    "exempt-route": RuleInfo("error", "An unlisted schema lets traffic bypass every limit."),
    "lane-refused": RuleInfo("error", "A lane is, or would be, refused."),
    "invalid": RuleInfo("error", "The API server would refuse the object."),
    "removed-api": RuleInfo("error", "The target no longer serves this API version."),
    "autoupdate-annotation": RuleInfo("error", "The API server will delete the object or revert the edit."),
    "captures-system": RuleInfo("error", "A schema takes control-plane traffic from its stock level."),
    "new-rejections": RuleInfo("error", "Legitimate requests in a replayed audit log would get new 429s."),
    "shadowed": RuleInfo("warning", "Earlier schemas leave a schema nothing to match."),
    "precedence-tie": RuleInfo("warning", "Two schemas' names decide which level gets a request."),
    "user-beside-group": RuleInfo("warning", "If a user is in a group, two names decide which level the user gets."),
    "subject-taken": RuleInfo("warning", "A lane omits a subject that another lane has claimed."),
    "unknown-subject": RuleInfo("warning", "A lane names a namespace or an account that the cluster does not have."),
    "list-without-watch": RuleInfo("warning", "Informers that list by watching escape a schema."),
    "cluster-scope-leak": RuleInfo("warning", "Requests across all namespaces escape a schema."),
    "never-matches": RuleInfo("warning", "A rule is written so that no real request matches it."),
    "unbounded-borrowing": RuleInfo("warning", "A small level can borrow most of the server."),
    "zero-floor": RuleInfo("warning", "A level is guaranteed no seat."),
    "lease-starvation": RuleInfo("warning", "A client's Lease renewals queue behind its own LISTs."),
    "dilution": RuleInfo("warning", "Added levels leave the stock ones under 70% of their seats."),
    "too-intricate": RuleInfo("warning", "A schema's rules cannot be compared with the others' quickly."),
    "unused-level": RuleInfo("info", "No schema names a level, and it still takes shares."),
    "unused-ignore": RuleInfo("info", "An ignore annotation suppresses nothing."),
}


class Finding(NamedTuple):
    rule: RuleId
    severity: Severity
    kind: str
    name: str
    message: str
    fix: str
    field: tuple[str | int, ...] = ()
    """The path of the offending field, used to locate its line in a file."""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.rule, self.kind, self.name

    @property
    def sort_key(self) -> tuple[int, str, str, str]:
        return SEVERITIES.index(self.severity), *self.key

    def to_dict(self) -> dict[str, str]:
        return {name: getattr(self, name) for name in ("rule", "severity", "kind", "name", "message", "fix")}


def create_finding(rule: RuleId, kind: str, name: str, message: str, fix: str, *field: str | int) -> Finding:
    """Create a finding with its rule's default severity."""
    return Finding(rule, RULES[rule].severity, kind, name, message, fix, field)


def join_names(names: Sequence[str], max_count: int = 8) -> str:
    """Format `names` as `a, b and c`."""
    *first, last = names if len(names) <= max_count else [*names[:max_count], f"{len(names) - max_count:,} more"]
    return f"{', '.join(first)} and {last}" if first else last
