"""Backtracking search for a point of a box that is inside some sets of boxes and outside others.

It assigns one dimension at a time and tracks the active boxes, which contain the partial assignment. Three techniques
avoid enumerating the Cartesian product. Values that leave the same boxes active are tested once. A dimension is not
split if the boxes that contain all of its values already cover the remaining dimensions. Results are memoized.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import chain, count, islice
from operator import and_, or_
from typing import Any, NamedTuple

from tenantlane.apf.dimensions import (
    ALL_SHAPES,
    GROUP,
    IDENTITY,
    NAMESPACE,
    RESOURCE,
    SHAPE_BITS,
    Box,
    Dimension,
    RuleComplexityError,
    Values,
    get_dimensions,
)
from tenantlane.apf.identity import Identity
from tenantlane.apf.index import BoxIndex, iter_set_bits

MAX_STEPS = 1_000_000
"""The limit for one query, in addition to `_STEPS_PER_BOX` for each box that it searches."""
_STEPS_PER_BOX = 100
_MAX_MEMO_ENTRIES = 4096
_LONG_LIST_LENGTH = 64

BoxSubset = tuple[BoxIndex, int]
"""An index, and a bitset of its boxes."""
Point = tuple[Any, ...]

PLACEHOLDERS = {GROUP: "GROUP", RESOURCE: "RESOURCE", NAMESPACE: "default"}
"""The value that a point gets where any value that no box lists would match."""


class _Partition(NamedTuple):
    """One value list of a box, partitioned by which other boxes contain each value."""

    values: dict[int, Any]
    """One representative value for each bitset of boxes."""
    containing_all: int
    containing_any: int
    narrower: int


class PointSearch:
    """One query. The boxes of all subsets share one bitset, whose low bits are the invalid request shapes."""

    def __init__(self, required: Sequence[BoxSubset], excluded: Sequence[BoxSubset]) -> None:
        self._offsets: list[tuple[BoxIndex, int]] = []
        sets, offset = [], SHAPE_BITS
        for index, boxes in (*required, *excluded):
            self._offsets.append((index, offset))
            sets.append(boxes << offset)
            offset += len(index.boxes)
        self._required = sets[: len(required)]
        self._excluded = sum(sets[len(required) :], ALL_SHAPES)
        self._boxes = sum(sets, ALL_SHAPES)
        self._steps, self._step_size = 0, 1 + offset // 8192
        self._memo: dict[Hashable, Any] = {}

    def find_first_point(self, boxes: Iterable[Box], identity: Identity | None = None) -> tuple[Box, Point] | None:
        """Return the first of `boxes` that has a solution, with the point. All must contain `identity`, if given."""
        active = self._boxes & self._get_containing(IDENTITY, identity) if identity else self._boxes
        for box in boxes:
            self._count_steps(-_STEPS_PER_BOX)
            if point := self._find_point(box, get_dimensions(box)[bool(identity) :], active):
                return box, (identity, *point) if identity else point
        return None

    def _find_point(self, box: Box, dimensions: tuple[Dimension, ...], active: int) -> Point | None:
        """Assign values to `dimensions` of `box`, given the bitset of `active` boxes."""
        for required in self._required:
            if not active & required:
                return None
        if not dimensions:
            return None if active & self._excluded else ()
        key = active, dimensions, *[id(box[dimension.position]) for dimension in dimensions]
        result: Point | None = self._memo.get(key, key)
        if result is key:
            result = self._memoize(key, self._split_box(box, dimensions[0], dimensions[1:], active))
        return result

    def _get_containing(self, dimension: Dimension, value: Any) -> int:
        return self._lookup(dimension, dimension.get_containing_keys(value)) | dimension.get_invalid_shapes(value)

    def _split_box(self, box: Box, dimension: Dimension, rest: tuple[Dimension, ...], active: int) -> Point | None:
        self._count_steps(4)
        values = box[dimension.position]
        if len(values) > _LONG_LIST_LENGTH:  # two cheap checks, which usually avoid testing every value
            enclosing = reduce(
                and_, (self._get_containing(dimension, value) for value in dimension.get_enclosing_values(values))
            )
            if self._find_point(box, rest, active & (enclosing | ~self._excluded)) is None:
                return None
            for value in islice(dimension.get_candidates(values), 1):
                if (result := self._find_point(box, rest, active & self._get_containing(dimension, value))) is not None:
                    return value, *result
        partition = self._partition_values(dimension, values)
        candidates: Iterable[tuple[int, Any]] = partition.values.items()
        narrower = active & partition.narrower
        if narrower or len(partition.values) > 1:
            best_case = partition.containing_all | narrower | partition.containing_any & ~self._excluded
            if self._find_point(box, rest, active & best_case) is None:
                return None
            candidates = chain(candidates, self._iter_narrower_values(dimension, values, narrower))
        for boxes, value in candidates:
            self._count_steps(1)
            if (result := self._find_point(box, rest, active & boxes)) is not None:
                return self._make_placeholder(dimension, active) if value == "*" else value, *result
        return None

    def _partition_values(self, dimension: Dimension, values: Values) -> _Partition:
        key = dimension, id(values)
        partition: _Partition | None = self._memo.get(key)
        if partition is None:
            distinct: dict[int, Any] = {}
            for value in dimension.get_candidates(values):
                distinct.setdefault(self._get_containing(dimension, value) & self._boxes, value)
            narrower = self._required and self._lookup(dimension, dimension.get_narrower_keys(values)) & sum(
                self._required
            )
            partition = _Partition(distinct, reduce(and_, distinct, -1), reduce(or_, distinct, 0), narrower or 0)
            self._memoize(key, partition)
        return partition

    def _iter_narrower_values(self, dimension: Dimension, values: Values, boxes: int) -> Iterator[tuple[int, Any]]:
        """Yield the values that the required `boxes` list within a `*`, an identity or a path prefix of `values`."""
        keys, seen = set(dimension.get_index_keys(values)), set()
        for index, offset in self._offsets[: len(self._required)]:
            for position in iter_set_bits(boxes >> offset & (1 << len(index.boxes)) - 1):
                other_values = index.boxes[position][dimension.position]
                if id(other_values) not in seen:
                    seen.add(id(other_values))
                    self._count_steps(len(other_values))
                    for value in dimension.get_candidates(other_values):
                        if not keys.isdisjoint(dimension.get_containing_keys(value)):
                            yield self._get_containing(dimension, value), value

    def _make_placeholder(self, dimension: Dimension, active: int) -> str:
        names = (f"{PLACEHOLDERS[dimension]}{n or ''}" for n in count())
        return next(name for name in names if not self._lookup(dimension, [name]) & active)

    def _lookup(self, dimension: Dimension, keys: Iterable[Any]) -> int:
        result = 0
        for index, offset in self._offsets:
            result |= index.lookup_boxes(dimension, keys) << offset
        return result

    def _memoize(self, key: Hashable, value: Any) -> Any:
        if len(self._memo) >= _MAX_MEMO_ENTRIES:
            self._memo.clear()
        self._memo[key] = value
        return value

    def _count_steps(self, steps: int) -> None:
        self._steps += steps * self._step_size
        if self._steps > MAX_STEPS:
            raise RuleComplexityError
