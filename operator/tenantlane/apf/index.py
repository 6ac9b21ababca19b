"""An inverted index from values to the boxes that list them. A set of boxes is an integer bitset."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import groupby

from tenantlane.apf.dimensions import Box, Dimension

_Runs = dict[Hashable, list[tuple[int, int]]]


class BoxIndex:
    """Immutable. Its lazily computed entries are deterministic, so threads may share it."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self.boxes = boxes
        self._runs: dict[Dimension, _Runs] = {}
        self._cached_bitsets: dict[tuple[Dimension, Hashable], int] = {}

    def lookup_boxes(self, dimension: Dimension, keys: Iterable[Hashable]) -> int:
        """Return the bitset of the boxes indexed under any of `keys`."""
        runs_by_key = self._runs[dimension] if dimension in self._runs else self._index_dimension(dimension)
        bitset = 0
        for key in keys:
            if key in runs_by_key:
                bitset |= self._get_bitset(runs_by_key[key], dimension, key)
        return bitset

    def _get_bitset(self, runs: list[tuple[int, int]], dimension: Dimension, key: Hashable) -> int:
        if not (bitset := self._cached_bitsets.get((dimension, key), 0)):
            for start, length in runs:
                bitset |= ((1 << length) - 1) << start
            if len(runs) > 8:  # caching the bitsets of rare keys too would take quadratic memory
                self._cached_bitsets[dimension, key] = bitset
        return bitset

    def _index_dimension(self, dimension: Dimension) -> _Runs:
        """Run-length encode adjacent boxes that share a list, such as the subjects of the parts of one rule."""
        runs: _Runs = defaultdict(list)
        start = 0
        for _, adjacent in groupby([box[dimension.position] for box in self.boxes], id):
            lists = list(adjacent)
            run = start, len(lists)
            for key in dimension.get_index_keys(lists[0]) if lists[0] else ():
                runs[key].append(run)
            start += len(lists)
        self._runs[dimension] = runs
        return runs


def iter_set_bits(boxes: int) -> Iterator[int]:
    """Yield the indices of the set bits of `boxes`, in ascending order."""
    while boxes:
        lowest = boxes & -boxes
        yield lowest.bit_length() - 1
        boxes ^= lowest
