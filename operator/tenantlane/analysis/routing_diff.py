"""The requests whose routing differs between two snapshots. Exact, and computed without recorded traffic."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cache, cached_property
from typing import NamedTuple

from tenantlane.analysis.user_group_rules import UserGroupRules, is_external_subject
from tenantlane.apf.identity import Identity, get_ancestry, identity_to_subject
from tenantlane.apf.meta import Json
from tenantlane.apf.objects import FlowSchema, Subject
from tenantlane.apf.request import Request
from tenantlane.apf.request_set import find_request
from tenantlane.apf.routing import Routing
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.default_routes import EXCLUSION_SCHEMA_NAMES
from tenantlane.lanes.desired_state import LEASE_LEVEL, get_child_name, get_level_names
from tenantlane.lanes.snapshot import Snapshot

_MAX_OVERRIDING_SUBJECTS = 5

_Examples = dict[tuple[int, int], Request | None]
"""A rerouted request, keyed by the indexes of its old and new schema among the identity's schemas."""


def get_destination(schema: FlowSchema) -> str:
    """Return the schema's level. All levels of a lane count as one destination, named after its main level."""
    lane, level = get_owner_lane(schema), schema.spec.level
    return get_child_name(lane) if lane and level in (*get_level_names(lane), LEASE_LEVEL) else level


def get_destination_lane(schema: FlowSchema) -> str | None:
    """Return the lane that `schema` routes to. The default lane owns its exclusions, which route elsewhere."""
    return None if schema.name in EXCLUSION_SCHEMA_NAMES else get_owner_lane(schema)


class RoutingChange(NamedTuple):
    identity: Identity
    source: FlowSchema
    target: FlowSchema
    example: Request
    is_complete: bool
    """Whether all of the identity's requests to `origin` now go to `destination`."""
    overriding_subjects: tuple[Subject, ...] = ()
    """The first few other users and groups whose schemas take precedence if the user also matches them."""

    @property
    def origin(self) -> str:
        return get_destination(self.source)

    @property
    def destination(self) -> str:
        return get_destination(self.target)

    def to_dict(self) -> Json:
        return {
            "subject": str(identity_to_subject(self.identity)),
            "from": self.origin,
            "to": self.destination,
            "flowSchema": self.target.name,
            "example": str(self.example),
            "whole": self.is_complete and not self.overriding_subjects,
            "unless": list(map(str, self.overriding_subjects)),
        }


class _RoutingState:
    """The routing before or after the change."""

    def __init__(self, routing: Routing, snapshot: Snapshot) -> None:
        self.routing = routing
        routing.update(snapshot.schemas, snapshot.levels)
        self.get_destination = cache(lambda name: get_destination(routing.active[name]))

    @cached_property
    def _user_group_rules(self) -> UserGroupRules:
        return UserGroupRules(self.routing)

    def find_overrides(self, identity: Identity, matched: FlowSchema) -> list[Subject]:
        found: dict[Subject, None] = {}
        if is_external_subject(own_subject := identity_to_subject(identity)):
            own_schemas = [
                schema for schema in self.routing.get_covering_schemas([identity]) if schema.order <= matched.order
            ]
            for schema, subject in self._user_group_rules.find_overlaps(own_subject, own_schemas):
                if self.get_destination(schema.name) != self.get_destination(matched.name):
                    found[subject] = None
                if len(found) == _MAX_OVERRIDING_SUBJECTS:
                    break
        return list(found)


class RoutingDiffer:
    """Diffs consecutive snapshots. It reuses its Routing objects, so a diff costs only what the change affects."""

    def __init__(self) -> None:
        self._old, self._new = Routing({}, ()), Routing({}, ())

    def diff_snapshots(self, before: Snapshot, after: Snapshot, *, between_flows: bool = False) -> list[RoutingChange]:
        return _diff_states(_RoutingState(self._old, before), _RoutingState(self._new, after), between_flows)


def diff_routing(before: Snapshot, after: Snapshot, *, between_flows: bool = False) -> list[RoutingChange]:
    """Return one change per identity, origin and destination, unless a broader identity has the same change.

    `between_flows` adds changes of schema within one destination, which put the requests in other queues.
    """
    return RoutingDiffer().diff_snapshots(before, after, between_flows=between_flows)


def _diff_states(old: _RoutingState, new: _RoutingState, between_flows: bool) -> list[RoutingChange]:
    changed: set[Identity] = set()
    for one, other in ((old.routing, new.routing), (new.routing, old.routing)):
        for name, schema in one.active.items():
            if name not in other.active or other.active[name].spec != schema.spec:
                changed.update(one.request_sets[name])
    related = (
        traffic
        for state in (old, new)
        for traffic in state.routing.get_request_sets(state.routing.get_overlapping_schemas(changed))
    )
    named = {identity for traffic in related for identity in traffic}
    found: dict[tuple[Identity, str, str], RoutingChange] = {}
    examples: defaultdict[Hashable, _Examples] = defaultdict(dict)
    for identity in sorted(i for i in named if not changed.isdisjoint(get_ancestry(i))):
        cached = examples[old.routing.get_signature(identity), new.routing.get_signature(identity)]
        for change in _diff_identity(identity, old, new, between_flows, cached):
            route = change.origin, change.destination
            if not any((ancestor, *route) in found for ancestor in get_ancestry(identity)):
                found[identity, *route] = change
    return list(found.values())


def _diff_identity(
    identity: Identity, old: _RoutingState, new: _RoutingState, between_flows: bool, cached: _Examples
) -> Iterator[RoutingChange]:
    sources, targets = old.routing.get_covering_schemas([identity]), new.routing.get_covering_schemas([identity])
    old_traffic, new_traffic = old.routing.get_request_sets(sources), new.routing.get_request_sets(targets)
    old_matches, new_matches = old.routing.get_matching_schemas(identity), new.routing.get_matching_schemas(identity)
    found: dict[tuple[str, str], tuple[FlowSchema, FlowSchema, Request]] = {}
    # Later schemas are broader, and give a more representative example.
    for i, source in reversed(list(enumerate(sources))):
        for j, target in reversed(list(enumerate(targets))):
            route = old.get_destination(source.name), new.get_destination(target.name)
            differs = route[0] != route[1] or (between_flows and source.name != target.name)
            if differs and source.name in old_matches and target.name in new_matches and route not in found:
                if (i, j) not in cached:
                    earlier = [*old_traffic[:i], *new_traffic[:j]]
                    cached[i, j] = find_request(identity, [old_traffic[i], new_traffic[j]], earlier)
                if example := cached[i, j]:
                    found[route] = source, target, example
    origins = [*(origin for origin, _ in found), *map(new.get_destination, new_matches)]
    for (origin, _), (source, target, example) in reversed(found.items()):
        unless = dict.fromkeys([*new.find_overrides(identity, target), *old.find_overrides(identity, source)])
        yield RoutingChange(identity, source, target, example, origins.count(origin) == 1, tuple(unless))
