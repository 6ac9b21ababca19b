"""A histogram of queue waits, so that percentiles take constant memory regardless of log length."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Self

_MIN_WAIT_SECONDS, _BUCKET_RATIO = 0.001, 1.02


class WaitHistogram:
    """Records waits of 1 ms or more, with a relative error of at most 2%."""

    __slots__ = ("_buckets",)

    def __init__(self) -> None:
        self._buckets: dict[int, int] = {}

    @classmethod
    def merge(cls, histograms: Iterable["WaitHistogram"]) -> Self:
        total: Counter[int] = Counter()
        for histogram in histograms:
            total.update(histogram._buckets)
        merged = cls()
        merged._buckets = total
        return merged

    def add(self, seconds: float) -> None:
        if seconds >= _MIN_WAIT_SECONDS:
            bucket = round(math.log(seconds / _MIN_WAIT_SECONDS, _BUCKET_RATIO))
            self._buckets[bucket] = self._buckets.get(bucket, 0) + 1

    def get_p99(self, request_count: int) -> float:
        """Return the nearest-rank p99 of `request_count` requests. Those that were not recorded count as zero waits."""
        remaining = request_count - math.ceil(request_count * 0.99)
        for bucket in sorted(self._buckets, reverse=True):
            remaining -= self._buckets[bucket]
            if remaining < 0:
                return round(_MIN_WAIT_SECONDS * _BUCKET_RATIO**bucket, 4)
        return 0.0
