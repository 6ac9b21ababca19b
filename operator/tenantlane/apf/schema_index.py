"""FlowSchemas in matching order in one BoxIndex, so that any subset of them is one RequestSet and one query."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, islice

from tenantlane.apf import bootstrap
from tenantlane.apf.dimensions import GROUP, IDENTITY, NAMESPACE, PATH, RESOURCE, VERB, Dimension
from tenantlane.apf.identity import Identity, get_ancestry
from tenantlane.apf.index import BoxIndex, iter_set_bits
from tenantlane.apf.objects import FlowSchema
from tenantlane.apf.request_set import ExampleRequest, RequestSet, find_example, has_request
from tenantlane.apf.routing import Routing
from tenantlane.apf.server_info import MIN_MINOR_VERSION

_MAX_CHECKED_SCHEMAS, _MAX_SCANNED_SCHEMAS = 8, 32


class SchemaIndex:
    """The schemas that match any member of `identities`. Query results are valid only for those identities."""

    def __init__(self, routing: Routing, identities: Iterable[Identity]) -> None:
        self._routing, self._identities = routing, frozenset(identities)
        self._other_indexes: dict[frozenset[Identity], SchemaIndex] = {}
        self._schemas = routing.get_overlapping_schemas(self._identities)
        box_lists = [requests.index.boxes for requests in routing.get_request_sets(self._schemas)]
        self._index = BoxIndex([box for boxes in box_lists for box in boxes])
        self._offsets = [0, *accumulate(map(len, box_lists))]
        self._orders = [schema.order for schema in self._schemas]
        self._positions = {schema.name: position for position, schema in enumerate(self._schemas)}
        self._names_by_level: dict[str, list[str]] = {}
        for schema in self._schemas:
            self._names_by_level.setdefault(schema.spec.level, []).append(schema.name)
        self._selections: dict[object, RequestSet] = {}
        self._examples: dict[str, ExampleRequest | None] = {}
        self.all = self._select_range(0, len(self._schemas))
        self.examined_schemas: set[str] = set()
        """The schemas that `iter_displaced_schemas` examined. Its results depend on all of their subjects' routing."""

    def select_names(self, *names: str) -> RequestSet:
        positions = {self._positions[name] for name in names if name in self._positions}
        return RequestSet(self._index, sum(self._select_range(position, position + 1).boxes for position in positions))

    def select_where(self, predicate: Callable[[FlowSchema], object]) -> RequestSet:
        if predicate not in self._selections:
            self._selections[predicate] = self.select_names(
                *(schema.name for schema in self._schemas if predicate(schema))
            )
        return self._selections[predicate]

    def select_level(self, level: str) -> RequestSet:
        if level not in self._selections:
            self._selections[level] = self.select_names(*self._names_by_level.get(level, ()))
        return self._selections[level]

    def select_before(self, precedence: int, name: str = "") -> RequestSet:
        return self._select_range(0, bisect_left(self._orders, (precedence, name)))

    def select_precedence(self, precedence: int) -> RequestSet:
        return self.select_before(precedence + 1).subtract_boxes(self.select_before(precedence))

    def select_overlapping(self, identities: Iterable[Identity]) -> RequestSet:
        """Select the rules that match any member of `identities`."""
        identities = tuple(identities)
        keys = {node for identity in identities for node in get_ancestry(identity)}
        return RequestSet(
            self._index, self._index.lookup_boxes(IDENTITY, [*keys, *IDENTITY.get_narrower_keys(identities)])
        )

    def select_listing(self, identities: Iterable[Identity]) -> RequestSet:
        """Select the rules that list one of `identities` itself, not an ancestor or a descendant."""
        return RequestSet(self._index, self._index.lookup_boxes(IDENTITY, identities))

    def iter_distinct_identities(self, identities: Iterable[Identity]) -> Iterator[Identity]:
        """Yield the first of each class of `identities` that the same rules match."""
        seen = set()
        for identity in identities:
            if (boxes := self._index.lookup_boxes(IDENTITY, get_ancestry(identity))) not in seen:
                seen.add(boxes)
                yield identity

    def iter_schemas(self, requests: RequestSet) -> Iterator[FlowSchema]:
        """Yield the schemas that have boxes in `requests`, in matching order."""
        while requests.boxes:
            position = bisect_right(self._offsets, next(iter_set_bits(requests.boxes))) - 1
            yield self._schemas[position]
            requests = requests.subtract_boxes(self._select_range(0, position + 1))

    def get_matching_schema(self, example: ExampleRequest, candidates: RequestSet | None = None) -> FlowSchema:
        """Return the first schema that matches `example`, for a member of its identity that no rule lists."""
        verb, api_group, resource, namespace, path = example.request
        attributes: dict[Dimension, object]
        attributes = {PATH: path} if path else {GROUP: api_group, RESOURCE: resource, NAMESPACE: namespace}
        boxes = (candidates or self.all).boxes
        for dimension, value in {IDENTITY: example.identity, VERB: verb, **attributes}.items():
            boxes &= self._index.lookup_boxes(dimension, dimension.get_containing_keys(value))
        return next(self.iter_schemas(RequestSet(self._index, boxes)), bootstrap.CATCH_ALL)

    def iter_matching_schemas(
        self, requests: RequestSet, candidates: RequestSet, outside: Sequence[RequestSet] = ()
    ) -> Iterator[tuple[FlowSchema, ExampleRequest]]:
        """Yield the schemas that would receive some of `requests` if only `candidates` existed, with examples."""
        visited = self._select_range(0, 0)

        def has_match_before(position: int) -> bool:
            return has_request(
                [requests, candidates.intersect_boxes(self._select_range(0, position)).subtract_boxes(visited)],
                [visited, *outside],
            )

        def find_example_at(position: int) -> ExampleRequest | None:
            return find_example(
                [requests, candidates.intersect_boxes(self._select_range(position, position + 1))], [visited, *outside]
            )

        # The next match is usually the next schema, or the one that matches any example. Otherwise, bisect.
        while next_schema := next(self.iter_schemas(candidates.subtract_boxes(visited)), None):
            position = self._positions[next_schema.name]
            if not (example := find_example_at(position)):
                if not (example := find_example([requests, candidates.subtract_boxes(visited)], [visited, *outside])):
                    return
                position = self._positions[self.get_matching_schema(example, candidates).name]
                if has_match_before(position):
                    position = bisect_left(range(position), True, key=has_match_before) - 1
                    example = find_example_at(position) or example
            yield self._schemas[position], example
            visited = candidates.intersect_boxes(self._select_range(0, position + 1))

    def iter_displaced_schemas(
        self, requests: RequestSet, candidates: RequestSet, outside: Sequence[RequestSet]
    ) -> Iterator[FlowSchema]:
        """Yield the non-bootstrap schemas that routing `requests` first would fully shadow; of many, the first few."""
        candidates = candidates.intersect_boxes(self.select_overlapping(requests))
        schemas = list(islice(self.iter_schemas(candidates), _MAX_SCANNED_SCHEMAS))
        if len(schemas) == _MAX_SCANNED_SCHEMAS:
            schemas = [
                match
                for match, _ in islice(self.iter_matching_schemas(requests, candidates, outside), _MAX_CHECKED_SCHEMAS)
            ]
        for schema in schemas:
            if self._stays_reachable(schema, requests):
                continue
            index, earlier = self._get_index_for(schema), candidates.intersect_boxes(self.select_before(*schema.order))
            is_reachable = has_request(
                [index.select_names(schema.name)], [requests, index.select_before(*schema.order)]
            )
            if not is_reachable and has_request(
                [requests, candidates.intersect_boxes(self.select_names(schema.name))], [earlier, *outside]
            ):
                yield schema

    def _stays_reachable(self, schema: FlowSchema, requests: RequestSet) -> bool:
        """Whether `schema` is a bootstrap one, or is known to receive a request from an identity not in `requests`."""
        if schema.name in bootstrap.get_schemas(MIN_MINOR_VERSION):
            return True
        self.examined_schemas.add(schema.name)
        if schema.name not in self._examples:
            index = self._get_index_for(schema)
            self._examples[schema.name] = find_example(
                [index.select_names(schema.name)], [index.select_before(*schema.order)]
            )
        example = self._examples[schema.name]
        return example is not None and not requests.get_covering_boxes(example.identity)

    def _get_index_for(self, schema: FlowSchema) -> "SchemaIndex":
        identities = frozenset(self._routing.request_sets[schema.name])
        if identities not in self._other_indexes and not identities <= self._identities:
            self._other_indexes[identities] = SchemaIndex(self._routing, identities)
        return self._other_indexes.get(identities, self)

    def _select_range(self, start: int, stop: int) -> RequestSet:
        return RequestSet(self._index, (1 << self._offsets[stop]) - (1 << self._offsets[start]))
