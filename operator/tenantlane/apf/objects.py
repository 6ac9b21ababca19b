"""FlowSchemas and priority levels as immutable values.

Specs are tuples, so drift detection is one comparison, and an added field counts as a difference.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from tenantlane.apf.meta import Meta

GROUP = "flowcontrol.apiserver.k8s.io"
API_VERSION = f"{GROUP}/v1"
EXEMPT = "exempt"
ALL = ("*",)


class Subject(NamedTuple):
    kind: str
    name: str
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}" if self.namespace else f"{self.kind} {self.name}"


class ResourceRule(NamedTuple):
    verbs: tuple[str, ...] = ALL
    api_groups: tuple[str, ...] = ALL
    resources: tuple[str, ...] = ALL
    namespaces: tuple[str, ...] = ALL
    cluster_scope: bool = True


class PathRule(NamedTuple):
    """A rule for non-resource URLs."""

    verbs: tuple[str, ...] = ALL
    urls: tuple[str, ...] = ALL


class Rule(NamedTuple):
    """By default it matches every request of its subjects."""

    subjects: tuple[Subject, ...]
    resource_rules: tuple[ResourceRule, ...] = (ResourceRule(),)
    path_rules: tuple[PathRule, ...] = (PathRule(),)


class SchemaSpec(NamedTuple):
    level: str
    precedence: int
    distinguisher: str | None
    rules: tuple[Rule, ...]


class Queuing(NamedTuple):
    queues: int
    hand_size: int
    length_limit: int


class LevelSpec(NamedTuple):
    shares: int
    lendable_percent: int = 0
    borrowing_percent: int | None = None
    queuing: Queuing | None = None
    """None where the level rejects, or is exempt."""
    exempt: bool = False


class MovedLimit(NamedTuple):
    """The borrowing limit that the server has now, in place of the level's resting one."""

    borrowing_percent: int
    reason: str


@dataclass(frozen=True, slots=True)
class FlowSchema:
    kind: ClassVar[str] = "FlowSchema"
    meta: Meta
    spec: SchemaSpec
    dangling: bool | None = None
    """The server's Dangling condition; None until the server sets it."""

    @property
    def name(self) -> str:
        return self.meta.name

    @property
    def order(self) -> tuple[int, str]:
        """The sort key of the server's matching order."""
        return self.spec.precedence, self.meta.name


@dataclass(frozen=True, slots=True)
class Level:
    kind: ClassVar[str] = "PriorityLevelConfiguration"
    meta: Meta
    spec: LevelSpec
    """At rest: a limit that the operator has moved is in `moved_limit`, so nothing mistakes it for configuration."""
    moved_limit: MovedLimit | None = None

    @property
    def name(self) -> str:
        return self.meta.name


def parse_subject(text: str) -> Subject:
    """The inverse of `str(subject)`."""
    kind, _, name = text.partition(" ")
    namespace, _, account = name.partition("/")
    return Subject(kind, account, namespace) if kind == "ServiceAccount" else Subject(kind, name)


def make_user(name: str) -> Subject:
    return Subject("User", name)


def make_group(name: str) -> Subject:
    return Subject("Group", name)


def make_account(namespace: str, name: str = "*") -> Subject:
    return Subject("ServiceAccount", name, namespace)


def make_lease_rule(*verbs: str) -> ResourceRule:
    return ResourceRule(verbs, ("coordination.k8s.io",), ("leases",), ALL, cluster_scope=False)
