"""The status models of TenantLane and GuardrailPolicy, for the CRDs."""

from typing import Any, Literal

from pydantic import Field

from tenantlane.api.base import Model

MAX_STATUS_FINDINGS = 50
DEFAULT_LANE_CONDITION = "DefaultLane"


class Condition(Model):
    type: str = Field(description="Ready, Stalled or Reconciling; on the policy, also DefaultLane.")
    status: Literal["True", "False", "Unknown"] = Field(description="Whether the condition is true.")
    reason: str = Field(description="The cause, in one word.")
    message: str = Field(description="The cause and the fix.")
    observed_generation: int | None = Field(None, description="The generation that the condition was set for.")
    last_transition_time: str = Field(
        description="When the status last changed.", json_schema_extra={"format": "date-time"}
    )


class _Status(Model):
    observed_generation: int = Field(-1, description="The generation that the operator last reconciled.")
    conditions: list[Condition] | None = Field(
        None,
        max_length=8,
        description="Ready always; Stalled while it needs manual action; Reconciling while the operator retries.",
        json_schema_extra={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]},
    )


class BootstrapRouteStatus(Model):
    flow_schema: str = Field(description="The bootstrap FlowSchema's name.")
    priority_level: str = Field(description="Its priority level, which protected subjects keep.")
    precedence: int = Field(description="Its matchingPrecedence.")


class LaneStatus(_Status):
    priority_level: str | None = Field(None, description="The name of the lane's main priority level.")
    seats: int | None = Field(None, description="The seats of its own levels on each API server, before borrowing.")
    subjects: str | None = Field(None, description="A summary of the subjects that it matches.")
    applied: dict[str, Any] | None = Field(
        None, description="The last applied spec. It stays in effect while a change is rejected."
    )
    desired_state_version: int | None = Field(
        None, description="The version of the mapping from the applied spec to levels and schemas."
    )
    incident: bool | None = Field(None, description="Whether its shares come from the incident reserve.")
    selected_namespaces: list[str] | None = Field(None, description="The namespaces that its selector matched.")
    left_out: list[str] | None = Field(
        None, description="The applied spec's subjects that are excluded: protected, or claimed by another lane."
    )
    bootstrap_routes: list[BootstrapRouteStatus] | None = Field(
        None, description="The schemas whose LISTs the default lane takes. Omitted while they are unedited."
    )


class FindingSummary(Model):
    rule: str = Field(description="The rule's id.")
    severity: str = Field(description="error, warning or info.")
    kind: str = Field(description="The object's kind.")
    name: str = Field(description="The object's name.")
    message: str = Field(description="The cause.")
    fix: str = Field(description="The recommended fix.")


class PolicyStatus(_Status):
    shares_used: int | None = Field(None, description="The shares allocated from budget.maxShares.")
    incident_shares_used: int | None = Field(None, description="The shares allocated from budget.incidentShares.")
    operator_account: str | None = Field(None, description="The operator's NAMESPACE/NAME, which no lane may match.")
    lease_namespace: str | None = Field(
        None, description="The namespace of the operator's Lease. An operator with another one writes nothing."
    )
    errors: int | None = Field(None, description="The number of open findings of severity error.")
    warnings: int | None = Field(None, description="The number of open findings of severity warning.")
    infos: int | None = Field(None, description="The number of open findings of severity info.")
    findings: list[FindingSummary] | None = Field(
        None, max_length=MAX_STATUS_FINDINGS, description=f"The {MAX_STATUS_FINDINGS} most severe findings."
    )
    blind_spots: list[str] | None = Field(None, description="The gaps in flood detection, and their causes.")
