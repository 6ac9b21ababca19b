"""The input and the output of `plan_remediation`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tenantlane.apf.objects import Subject
from tenantlane.api.incident import Incident
from tenantlane.containment.containment_lanes import Fence, FenceSettings
from tenantlane.containment.incident_records import IncidentLog, IncidentPatch
from tenantlane.containment.plan import ContainmentPlan
from tenantlane.detection.subjects import get_user_name
from tenantlane.lanes.snapshot import Snapshot


class TimeRange(NamedTuple):
    first: float
    last: float


DetectorState = Mapping[tuple[str, object], TimeRange]
"""When each condition was first and last observed. A new leader starts with an empty state."""


@dataclass(frozen=True)
class RemediationState:
    snapshot: Snapshot
    records: Mapping[str, Incident]
    """The stored incidents, with the pending patches applied."""
    detector_state: DetectorState = field(default_factory=dict)
    observe_only: bool = False
    failures: Mapping[Subject, str] = field(default_factory=dict)
    """The error of each subject whose fence recently failed to be written."""

    @property
    def operator(self) -> str:
        return get_user_name(self.snapshot.operator)


class FenceUpdate(NamedTuple):
    fence: Fence
    settings: FenceSettings | None
    """None deletes the fence."""
    patches: list[IncidentPatch]
    """To apply after the update succeeds."""


@dataclass
class RemediationPlan:
    incident_log: IncidentLog
    fences: list[ContainmentPlan] = field(default_factory=list)
    fence_updates: list[FenceUpdate] = field(default_factory=list)
    pruned: list[Incident] = field(default_factory=list)
    detector_state: dict[tuple[str, object], TimeRange] = field(default_factory=dict)
