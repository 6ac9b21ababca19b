"""The FlowIncident: the record of one incident. It has no spec, and its CRD is generated from these models."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import ConfigDict, Field

from tenantlane.apf.meta import Json, Meta, parse_meta
from tenantlane.api.base import Model
from tenantlane.api.lenient_parsing import parse_lenient
from tenantlane.api.timestamps import Time

MAX_TIMELINE_ENTRIES, MAX_LIST_ITEMS, MAX_TEXT_LENGTH = 40, 8, 2048

Action = Literal["Opened", "Reopened", "HeldBack", "Fenced", "Extended", "Expired", "Released", "Ended"]
Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
Texts = Annotated[list[Text], Field(max_length=MAX_LIST_ITEMS)]


class _IncidentModel(Model):
    model_config = ConfigDict(validate_by_name=True)


class TimelineEntry(_IncidentModel):
    at: Time | None = Field(None, description="When it happened.")
    action: Text = Field("", description="Opened, Reopened, HeldBack, Fenced, Extended, Expired, Released or Ended.")
    by: Text = Field("", description="The user name of the person or the operator. Empty if unknown.")
    message: Text = Field("", description="The observation or action, and its reason.")


class IncidentEvidence(_IncidentModel):
    servers: Texts = Field([], description="The API servers on which it was observed.")
    priority_levels: Texts = Field([], description="The levels that were saturated, or that the suspects used.")
    requests: Texts = Field([], description="The suspects' most frequent requests.")
    in_flight: int = Field(0, description="The mean number of the suspects' executing and queued requests.")
    delay_milliseconds: int = Field(0, description="The latency added to other clients' cheapest requests.")
    slowed: Texts = Field([], description="Some of the affected clients.")
    slowing: bool = Field(False, description="Whether the added latency was high enough to affect clients.")


class IncidentStatus(_IncidentModel):
    phase: Literal["Open", "Contained", "Resolved"] = Field("Open", description="Contained: a fence is active.")
    cause: Text = Field("unknown", description="loop, herd, webhook, storage, undersized or unknown.")
    subject: Text | None = Field(None, description="The looping or fenced client: batch/runner, batch/* or a user.")
    subject_kind: Text | None = Field(None, description="ServiceAccount, User or Group.")
    summary: Text = Field("", description="A short description of the incident.")
    started_at: Time | None = Field(None, description="When it was first observed.")
    contained_at: Time | None = Field(None, description="When the latest fence was created.")
    ended_at: Time | None = Field(None, description="When it was last observed, or when its fence was deleted.")
    fence: Text | None = Field(None, description="The name of the latest fence.")
    evidence: IncidentEvidence | None = Field(None, description="The operator's measurements at the incident's peak.")
    timeline: list[TimelineEntry] = Field(
        [],
        max_length=MAX_TIMELINE_ENTRIES,
        description=f"The actions taken: the first and latest, up to {MAX_TIMELINE_ENTRIES}.",
    )


@dataclass(frozen=True)
class Incident:
    kind: ClassVar[str] = "FlowIncident"
    meta: Meta
    status: IncidentStatus

    @property
    def name(self) -> str:
        return self.meta.name


def parse_incident(manifest: Json) -> Incident:
    return Incident(
        parse_meta(manifest), parse_lenient(IncidentStatus, manifest.get("status") or {}, skip_values=True)[0]
    )
