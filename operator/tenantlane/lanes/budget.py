"""Accounting of the share budget: the shares allocated to lanes, and those available."""

from tenantlane.apf.seats import sum_shares
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.desired_state import LEASE_LEVEL, LEASE_LEVEL_SPEC, get_child_name
from tenantlane.lanes.lane import INCIDENT_LABEL, Lane
from tenantlane.lanes.resolved_spec import DEFAULT_LANE, ResolvedSpec
from tenantlane.lanes.snapshot import Snapshot


class BudgetUsage:
    """A lane's allocation is the maximum of its levels' shares, its applied spec's and its pending spec's.

    So a deleted level keeps its allocation until it is recreated, and an orphaned level still counts.
    The Lease level and the default lane are outside the budget.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        budget = snapshot.policy.budget
        self.limit, self.reserve = budget.max_shares, budget.incident_shares
        self._allocated: dict[str, tuple[bool, int]] = {}
        self._totals = {False: 0, True: 0}
        for level in snapshot.levels.values():
            if (name := get_owner_lane(level)) and name != DEFAULT_LANE:
                _, others = self._allocated.get(name, (False, 0))
                self._record_allocation(name, INCIDENT_LABEL in level.meta.labels, others + level.spec.shares)
        self._guaranteed = dict(self._allocated)
        self._unbudgeted_shares = sum_shares(snapshot.levels) - sum(self._totals.values())
        self._unbudgeted_shares += 0 if LEASE_LEVEL in snapshot.levels else LEASE_LEVEL_SPEC.shares
        default_level = snapshot.levels.get(get_child_name(DEFAULT_LANE))
        self._default_shares = default_level.spec.shares if default_level else 0
        for lane in snapshot.lanes.values():
            for resolved_spec in (lane.applied, snapshot.pending.get(lane.meta.uid)):
                if resolved_spec and not lane.meta.is_deleting:
                    self.allocate_shares(resolved_spec)
                    self._guaranteed[lane.name] = resolved_spec.is_fence, resolved_spec.spec.shares

    @property
    def reserve_used(self) -> int:
        return min(self._totals[True], self.reserve)

    @property
    def used(self) -> int:
        """The shares allocated from `maxShares`. Incident lanes use them once the reserve is exhausted."""
        return sum(self._totals.values()) - self.reserve_used

    @property
    def all_shares(self) -> int:
        """The total shares of the server's levels, once the admitted lanes are written."""
        return self._unbudgeted_shares + sum(self._totals.values())

    def get_guaranteed_shares(self, lane: Lane) -> int:
        """Return the shares that `lane` keeps even over budget. They do not move between reserve and budget."""
        incident, shares = self._guaranteed.get(lane.name, (False, 0))
        return shares if incident == lane.is_fence else 0

    def get_available_shares(self, lane: Lane) -> int:
        """Return the maximum shares that can be allocated to `lane`."""
        others = dict(self._totals)
        incident, shares = self._allocated.get(lane.name, (False, 0))
        others[incident] -= shares
        if lane.is_fence:
            return max(0, self.reserve + max(0, self.limit - others[False]) - others[True])
        return max(0, self.limit - others[False] - max(0, others[True] - self.reserve))

    def allocate_shares(self, resolved_spec: ResolvedSpec) -> None:
        if resolved_spec.is_default:
            self._unbudgeted_shares += resolved_spec.spec.shares - self._default_shares
            self._default_shares = resolved_spec.spec.shares
        else:
            self._record_allocation(resolved_spec.lane, resolved_spec.is_fence, resolved_spec.spec.shares)

    def _record_allocation(self, name: str, incident: bool, shares: int) -> None:
        was_incident, allocated = self._allocated.get(name, (False, 0))
        self._totals[was_incident] -= allocated
        self._totals[incident] += max(allocated, shares)
        self._allocated[name] = incident, max(allocated, shares)
