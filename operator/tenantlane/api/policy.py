"""The GuardrailPolicy. Its CRD is generated from these models."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

from pydantic import AfterValidator, Field, StringConstraints

from tenantlane.apf.meta import Json, Meta, parse_meta
from tenantlane.api.base import (
    DROP_NULL_VALUES,
    AccountRef,
    Constraint,
    DnsLabel,
    DnsSubdomain,
    Model,
    Name,
    apply_constraint,
    require_range,
)
from tenantlane.api.lenient_parsing import parse_lenient
from tenantlane.api.rule_ids import RULE_IDS

POLICY_NAME = "default"

Severity = Literal["error", "warning", "info"]

_KNOWN_RULES = Constraint(
    f"self.all(id, id in {list(RULE_IDS)})",
    lambda rules: rules.keys() <= set(RULE_IDS),
    f"every key must be a rule: {', '.join(RULE_IDS)}",
)
_RuleKey = Annotated[str, AfterValidator(lambda key: next(iter(_KNOWN_RULES({key: None}))))]
"""Keys are also validated individually, so that a stored policy loses only the rules unknown to this version."""


class Budget(Model):
    max_shares: Annotated[int, require_range(0, 100_000)] = Field(
        100, description="The maximum total shares of all lanes. Lowering it evicts no admitted lane."
    )
    incident_shares: Annotated[int, require_range(0, 1000)] = Field(
        5, description="Additional shares, reserved for the lanes that `tenantlane contain` creates."
    )


class AllowedRoute(Model):
    name: DnsSubdomain = Field(description="The FlowSchema's name.")
    reason: Annotated[str, StringConstraints(min_length=1, max_length=1024)] = Field(
        description="Why its traffic may bypass every limit."
    )


class ExemptPolicy(Model):
    enforcement: Literal["Warn", "Deny"] = Field(
        "Warn", description="What the admission policy does with an unlisted route to exempt."
    )
    allowed: list[AllowedRoute] = Field(
        [],
        max_length=128,
        description="Schemas that may route to exempt, in addition to the bootstrap and provider-managed ones.",
    )


class ProtectedSubjects(Model):
    namespaces: list[DnsLabel] = Field([], max_length=256, description="Every ServiceAccount in these namespaces.")
    users: list[Name] = Field([], max_length=256, description="User names, as the API server sees them.")
    groups: list[Name] = Field([], max_length=256, description="Group names, as the API server sees them.")


class IncidentPolicy(Model):
    mode: Literal["Disabled", "Record", "Contain"] = Field(
        "Record", description="Record: diagnose, record and alert. Contain: also fence a loop that slows others."
    )
    fence_seconds: Annotated[int, require_range(10, 604_800)] = Field(
        900, description="The duration of an automatic fence. It is extended while the client keeps flooding."
    )
    max_fences: Annotated[int, require_range(0, 100)] = Field(
        3, description="The limit on concurrent automatic fences."
    )


class AdaptivePolicy(Model):
    enabled: bool = Field(True, description="Whether the operator moves borrowing limits. If not, all are fixed.")
    target_latency_milliseconds: Annotated[int, require_range(5, 10_000)] = Field(
        50, description="The added latency above which the level that causes it is cut."
    )
    max_seats: Annotated[int, require_range(1, 10_000)] = Field(
        256, description="The most seats that one level is raised to."
    )


class DefaultLanePolicy(Model):
    enabled: bool = Field(
        False, description="Whether the LISTs and watch starts of everyone who has no lane share one small level."
    )


class PolicySpec(Model):
    budget: Budget = Field(
        default_factory=lambda: Budget.model_validate({}),
        description="The limits on the lanes' total shares.",
    )
    exempt: ExemptPolicy = Field(
        default_factory=lambda: ExemptPolicy.model_validate({}), description="Which schemas may bypass APF."
    )
    allowed_system_subjects: list[AccountRef] = Field(
        [], max_length=128, description="The accounts in protected namespaces that a lane may match."
    )
    protected_subjects: ProtectedSubjects = Field(
        default_factory=lambda: ProtectedSubjects.model_validate({}),
        description="The subjects that no lane or fence may match, in addition to the built-in ones.",
    )
    adaptive: AdaptivePolicy = Field(
        default_factory=lambda: AdaptivePolicy.model_validate({}),
        description="How the operator moves the limits of lanes.",
    )
    default_lane: DefaultLanePolicy = Field(
        default_factory=lambda: DefaultLanePolicy.model_validate({}),
        description="Protection from a flood by a client that has no lane.",
    )
    incidents: IncidentPolicy = Field(
        default_factory=lambda: IncidentPolicy.model_validate({}), description="How the operator responds to a flood."
    )
    rules: Annotated[
        dict[_RuleKey, Literal["error", "warning", "info", "disabled"]],
        Field(max_length=64),
        DROP_NULL_VALUES,
        apply_constraint(_KNOWN_RULES),
    ] = Field({}, description="Severity overrides, by rule id.")


@dataclass(frozen=True)
class Policy:
    kind: ClassVar[str] = "GuardrailPolicy"
    meta: Meta
    spec: PolicySpec
    status: Json = field(default_factory=dict)
    unknown_fields: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.meta.name


def parse_policy(manifest: Json) -> Policy:
    """Skip unknown fields and invalid values, since every reconcile needs a policy."""
    spec, skipped = parse_lenient(PolicySpec, manifest.get("spec") or {}, skip_values=True)
    return Policy(parse_meta(manifest), spec, manifest.get("status") or {}, skipped)
