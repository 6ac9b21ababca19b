"""Subtract the lanes' shares from `workload-low`, which served their requests before.

The total shares are then unchanged, so every other bootstrap level keeps its seats. The user applies the manifest:
the operator never edits a bootstrap object.
"""

from dataclasses import replace
from typing import NamedTuple

from tenantlane.apf import bootstrap
from tenantlane.apf.codec import dump_manifest
from tenantlane.apf.meta import Json, Meta
from tenantlane.apf.objects import Level
from tenantlane.apf.seats import compute_seats, sum_shares
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.desired_state import LEASE_LEVEL
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.snapshot import Snapshot

WORKLOAD_LOW = "workload-low"
MIN_SHARES = 20
"""Equal to global-default's shares: the ServiceAccounts in no lane still need seats."""


class ShareReduction(NamedTuple):
    level: Level
    """`workload-low` after the reduction."""
    removed_shares: int
    """The shares subtracted from it."""
    is_complete: bool
    """Whether the reduction offsets all of the lanes' shares."""

    @property
    def manifest(self) -> Json:
        manifest = dump_manifest(self.level)
        manifest["metadata"]["annotations"] = dict(self.level.meta.annotations)
        return manifest

    @property
    def recommendation(self) -> str:
        shares = self.level.spec.shares
        return (
            f"Lower {WORKLOAD_LOW} from {shares + self.removed_shares} to {shares} shares, which returns to "
            "the other bootstrap "
            f"levels {'the' if self.is_complete else 'some of the'} seats that lanes took from them."
        )


def reduce_workload_low(snapshot: Snapshot, needed_seats: float = 0) -> ShareReduction | None:
    """Subtract as many of the lanes' shares as leaves `workload-low` `needed_seats`. None if that is zero."""
    current, default = snapshot.levels.get(WORKLOAD_LOW), bootstrap.LEVELS[WORKLOAD_LOW].spec.shares
    if current is None or current.spec.shares > default:  # it was raised deliberately
        return None
    lane_shares = sum(  # the default lane's few shares do not justify an edit of a bootstrap object
        level.spec.shares
        for level in snapshot.levels.values()
        if get_owner_lane(level) not in (None, DEFAULT_LANE) or level.name == LEASE_LEVEL
    )
    target = default - lane_shares
    other_shares = sum_shares(snapshot.levels) - current.spec.shares
    for shares in range(max(target, MIN_SHARES), current.spec.shares):
        spec = current.spec._replace(shares=shares)
        seats = compute_seats(spec, other_shares + shares, snapshot.server.seats)
        if seats.lower and seats.nominal >= needed_seats:
            meta = Meta(WORKLOAD_LOW, annotations={bootstrap.AUTOUPDATE_ANNOTATION: "false"})
            return ShareReduction(
                replace(current, meta=meta, spec=spec), current.spec.shares - shares, shares == target
            )
    return None
