"""All inputs of admission and of the guardrail rules. The operator and the CLI each build one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, Self

from tenantlane.apf import bootstrap
from tenantlane.apf.codec import parse_level, parse_schema
from tenantlane.apf.meta import Json, Meta, parse_meta
from tenantlane.apf.objects import FlowSchema, Level, Subject, make_account
from tenantlane.apf.server_info import ServerInfo
from tenantlane.api.incident import Incident, parse_incident
from tenantlane.api.policy import POLICY_NAME, Policy, PolicySpec, parse_policy
from tenantlane.lanes.lane import Lane, parse_lane
from tenantlane.lanes.providers import SYSTEM_NAMESPACE
from tenantlane.lanes.resolved_spec import ResolvedSpec

DEFAULT_OPERATOR = make_account("tenantlane-system", "tenantlane")


@dataclass(frozen=True, slots=True)
class Namespace:
    kind: ClassVar[str] = "Namespace"
    meta: Meta

    @property
    def name(self) -> str:
        return self.meta.name


Object = FlowSchema | Level | Lane | Policy | Incident | Namespace


def parse_object(kind: str, manifest: Json) -> Object:
    match kind:
        case FlowSchema.kind:
            return parse_schema(manifest)
        case Level.kind:
            return parse_level(manifest)
        case Lane.kind:
            return parse_lane(manifest)
        case Policy.kind:
            return parse_policy(manifest)
        case Incident.kind:
            return parse_incident(manifest)
    return Namespace(parse_meta(manifest))


@cache
def _get_default_policy() -> PolicySpec:
    return PolicySpec.model_validate({})


@dataclass(frozen=True)
class Snapshot:
    """Immutable: `with_changes` and `dataclasses.replace` return a copy."""

    server: ServerInfo = field(default_factory=ServerInfo)
    live: bool = False
    """Whether this is a complete cluster. Files may omit objects."""
    operator: Subject = DEFAULT_OPERATOR
    schemas: Mapping[str, FlowSchema] = field(default_factory=dict)
    levels: Mapping[str, Level] = field(default_factory=dict)
    lanes: Mapping[str, Lane] = field(default_factory=dict)
    policies: Mapping[str, Policy] = field(default_factory=dict)
    incidents: Mapping[str, Incident] = field(default_factory=dict)
    namespaces: Mapping[str, Namespace] = field(default_factory=dict)
    pending: Mapping[str, ResolvedSpec] = field(default_factory=dict)
    """The specs that are being applied and that no status records yet, by lane UID."""
    missing_accounts: Mapping[Subject, tuple[str, ...]] = field(default_factory=dict)
    """The ServiceAccounts that were not found, each with the account names that exist in its namespace."""

    @classmethod
    def from_bootstrap(cls, server: ServerInfo) -> Self:
        return cls(server, schemas=bootstrap.get_schemas(server.minor), levels=bootstrap.LEVELS)

    @property
    def policy(self) -> PolicySpec:
        policy = self.policies.get(POLICY_NAME)
        return policy.spec if policy else _get_default_policy()

    @property
    def lacks_policy(self) -> bool:
        """Whether files are evaluated with the default policy, which may differ from their cluster's."""
        return not self.live and POLICY_NAME not in self.policies

    @property
    def has_all_namespaces(self) -> bool:
        """Commands list namespaces only if needed and permitted. A kube-system with a UID comes only from a list."""
        system = self.namespaces.get(SYSTEM_NAMESPACE)
        return self.live and system is not None and bool(system.meta.uid)

    def get_objects(self, kind: str) -> Mapping[str, Any]:
        table: Mapping[str, Any] = getattr(self, ATTRIBUTE_BY_KIND[kind])
        return table

    def find_object(self, kind: str, name: str) -> Object | None:
        return self.get_objects(kind).get(name) if kind in ATTRIBUTE_BY_KIND else None

    def with_changes(self, put: Iterable[Object] = (), drop: Iterable[Object] = ()) -> Self:
        """Return a copy with the objects of `drop` removed, then those of `put` added. It copies whole tables."""
        tables: dict[str, Any] = {}

        def get_copy(kind: str) -> Any:
            if ATTRIBUTE_BY_KIND[kind] not in tables:
                tables[ATTRIBUTE_BY_KIND[kind]] = dict(self.get_objects(kind))
            return tables[ATTRIBUTE_BY_KIND[kind]]

        for obj in drop:
            get_copy(obj.kind).pop(obj.name, None)
        for obj in put:
            get_copy(obj.kind)[obj.name] = obj
        return replace(self, **tables)


ATTRIBUTE_BY_KIND = {
    FlowSchema.kind: "schemas",
    Level.kind: "levels",
    Lane.kind: "lanes",
    Policy.kind: "policies",
    Incident.kind: "incidents",
    Namespace.kind: "namespaces",
}
