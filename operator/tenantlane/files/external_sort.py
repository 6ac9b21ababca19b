"""External merge sort, through an anonymous temporary file that is removed when the process exits."""

import heapq
import marshal
import tempfile
import weakref
from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any

Row = tuple[Any, ...]
_ROWS_PER_RUN, _ROWS_PER_BLOCK = 20_000, 100


class ExternalSorter:
    """Rows are tuples of numbers and strings. Iteration yields them in sorted order, and can be repeated."""

    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._runs: list[tuple[int, int]] = []
        """The start and end file offsets of each sorted run."""

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - closed when the sorter is garbage-collected
        weakref.finalize(self, file.close)
        return file

    def extend(self, rows: list[Row]) -> None:
        self._rows += rows
        if len(self._rows) >= _ROWS_PER_RUN:
            self._rows.sort()
            start = self._file.seek(0, 2)
            for first in range(0, len(self._rows), _ROWS_PER_BLOCK):
                block = marshal.dumps(self._rows[first : first + _ROWS_PER_BLOCK])
                self._file.write(len(block).to_bytes(4) + block)
            self._runs.append((start, self._file.tell()))
            self._rows = []

    def __iter__(self) -> Iterator[Row]:
        self._rows.sort()
        return heapq.merge(self._rows, *(self._read_run(*run) for run in self._runs))

    def _read_run(self, offset: int, end: int) -> Iterator[Row]:
        while offset < end:
            self._file.seek(offset)
            size = int.from_bytes(self._file.read(4))
            offset += 4 + size
            yield from marshal.loads(self._file.read(size))
