"""Exact set operations on rules: is there a request that some rules match and others do not?

Overlap, coverage and routing changes all reduce to that query, which needs no sampling. Its cost grows with the size
of the first set of `within`, so pass the smallest first.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from tenantlane.apf.bootstrap import ALL_USERS
from tenantlane.apf.dimensions import GROUP, IDENTITY, PATH, RESOURCE, build_boxes
from tenantlane.apf.identity import Identity, get_ancestry, identity_to_subject
from tenantlane.apf.index import BoxIndex, iter_set_bits
from tenantlane.apf.objects import ALL, PathRule, ResourceRule, Rule
from tenantlane.apf.request import Request
from tenantlane.apf.resources import BUILTIN_RESOURCES, RESOURCES_BY_PLURAL
from tenantlane.apf.search import PLACEHOLDERS, PointSearch


class ExampleRequest(NamedTuple):
    identity: Identity
    request: Request

    def __str__(self) -> str:
        return f"{self.request} by {identity_to_subject(self.identity)}"


class RequestSet:
    """The requests in a subset of the boxes of an index. Iteration yields the identities that those boxes list."""

    def __init__(self, index: BoxIndex, boxes: int) -> None:
        self.index, self.boxes = index, boxes

    def __iter__(self) -> Iterator[Identity]:
        return iter(self._identities)

    def __contains__(self, identity: Identity) -> bool:
        return identity in self._identities

    def intersect_boxes(self, other: "RequestSet") -> "RequestSet":
        """Keep the boxes that `other` has too. Both must have the same index."""
        return RequestSet(self.index, self.boxes & other.boxes)

    def subtract_boxes(self, other: "RequestSet") -> "RequestSet":
        """Remove the boxes that `other` has. Both must have the same index."""
        return RequestSet(self.index, self.boxes & ~other.boxes)

    def get_covering_boxes(self, identity: Identity) -> int:
        """Return the bitset of the boxes that match all members of `identity`."""
        return self.boxes & self.index.lookup_boxes(IDENTITY, get_ancestry(identity))

    def get_signature(self, identity: Identity) -> Hashable:
        """Return a cache key for what the set matches of `identity`: equal signatures give equal query results."""
        return tuple(
            self.index.boxes[n][IDENTITY.position + 1 :] for n in iter_set_bits(self.get_covering_boxes(identity))
        )

    @cached_property
    def _identities(self) -> dict[Identity, None]:
        lists = {
            id(client): client for client in (self.index.boxes[n][IDENTITY.position] for n in iter_set_bits(self.boxes))
        }
        return {identity: None for client in lists.values() for identity in client}


def build_request_set(rules: Iterable[Rule]) -> RequestSet:
    boxes = build_boxes(rules)
    return RequestSet(BoxIndex(boxes), (1 << len(boxes)) - 1)


def build_any_user_set(*parts: ResourceRule | PathRule) -> RequestSet:
    """Build the set of the requests that `parts` match, from any user."""
    resource_rules = tuple(part for part in parts if isinstance(part, ResourceRule))
    return build_request_set(
        [Rule(ALL_USERS, resource_rules, tuple(part for part in parts if isinstance(part, PathRule)))]
    )


def has_request(
    within: Sequence[RequestSet], outside: Sequence[RequestSet] = (), client: Identity | None = None
) -> bool:
    """Whether some request is in all of `within` and in none of `outside`."""
    return _search_example(within, outside, client) is not None


def find_example(
    within: Sequence[RequestSet], outside: Sequence[RequestSet] = (), client: Identity | None = None
) -> ExampleRequest | None:
    """Find such a request, preferring a built-in resource. `client` limits it to a member that no rule lists."""
    example = _search_example(within, outside, client)
    if example is None or not _is_synthetic(example.request):
        return example
    return _search_example([_BUILTIN_REQUESTS, *within], outside, example.identity) or example


def find_request(identity: Identity, within: Sequence[RequestSet], outside: Sequence[RequestSet]) -> Request | None:
    """Find such a request from a member of `identity` that no rule lists."""
    example = find_example(within, outside, identity)
    return example.request if example else None


def _search_example(
    within: Sequence[RequestSet], outside: Sequence[RequestSet], client: Identity | None
) -> ExampleRequest | None:
    first, *others = within
    boxes = first.get_covering_boxes(client) if client else first.boxes
    if not boxes or not all(request_set.boxes for request_set in others):
        return None
    excluded: dict[BoxIndex, int] = {}
    for request_set in outside:
        excluded[request_set.index] = excluded.get(request_set.index, 0) | request_set.boxes
    search = PointSearch([(request_set.index, request_set.boxes) for request_set in others], list(excluded.items()))
    result = search.find_first_point(map(first.index.boxes.__getitem__, iter_set_bits(boxes)), client)
    if result is None:
        return None
    box, (identity, *point) = result
    if box[PATH.position]:
        return ExampleRequest(identity, Request(point[1], path=point[0]))
    api_group, resource, verb, namespace = point
    return ExampleRequest(identity, Request(verb, api_group, resource, namespace))


def _is_synthetic(request: Request) -> bool:
    if builtin := RESOURCES_BY_PLURAL.get(request.resource.partition("/")[0]):
        is_cluster_list = request.verb in ("list", "watch") and not request.namespace
        has_valid_scope = is_cluster_list or builtin.namespaced == bool(request.namespace)
        return builtin.api_group != request.api_group or not has_valid_scope
    return request.api_group.startswith(PLACEHOLDERS[GROUP]) or request.resource.startswith(PLACEHOLDERS[RESOURCE])


def _iter_builtin_rules() -> Iterator[ResourceRule]:
    for (api_group, namespaced), resources in groupby(BUILTIN_RESOURCES, lambda r: (r.api_group, r.namespaced)):
        plurals = tuple(resource.plural for resource in resources)
        if namespaced:
            yield ResourceRule(("list", "watch"), (api_group,), plurals, ())
        parts = (*plurals, *(f"{plural}/{part}" for plural in plurals for part in ("status", "scale")))
        yield ResourceRule(ALL, (api_group,), parts, ALL if namespaced else (), not namespaced)


_BUILTIN_REQUESTS = build_any_user_set(*_iter_builtin_rules())
