"""The complete input of a triage report. `triage --save` stores it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tenantlane.apf.meta import Json
from tenantlane.sampling.level_limits import ObservedLimit
from tenantlane.sampling.samples import SampleWindow


class ObservedFence(NamedTuple):
    summary: Json
    levels: tuple[str, ...]


@dataclass(frozen=True)
class Recording:
    servers: list[SampleWindow]
    fences: list[ObservedFence] = field(default_factory=list)
    lane_shares: dict[str, int] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    """Cluster-wide data that could not be collected."""
    limits: dict[str, ObservedLimit] = field(default_factory=dict)
    """Those of the active lane levels, by level name."""

    @property
    def fence_levels(self) -> set[str]:
        return {level for fence in self.fences for level in fence.levels}
