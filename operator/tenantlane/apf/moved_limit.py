"""The annotation that marks a level's borrowing limit as moved by the operator, and holds the resting one."""

import re
from dataclasses import replace

from tenantlane.apf.objects import Level, MovedLimit

MOVED_LIMIT_ANNOTATION = "tenantlane.io/moved-limit"
_PATTERN = re.compile(r"resting=(\d{1,9}),current=(\d{1,9}),reason=(\w{1,32})", re.ASCII)
_OWN_LABELS = ("tenantlane.io/lane", "tenantlane.io/shared")


def format_moved_limit(resting_percent: int, moved_limit: MovedLimit) -> str:
    return f"resting={resting_percent},current={moved_limit.borrowing_percent},reason={moved_limit.reason}"


def restore_resting_limit(level: Level) -> Level:
    """The annotation counts only while the spec agrees with it, so an edit of a moved limit is still drift."""
    match = _PATTERN.fullmatch(level.meta.annotations.get(MOVED_LIMIT_ANNOTATION, ""))
    if not match or int(match[2]) != level.spec.borrowing_percent or level.meta.labels.keys().isdisjoint(_OWN_LABELS):
        return level
    resting_spec = level.spec._replace(borrowing_percent=int(match[1]))
    return replace(level, spec=resting_spec, moved_limit=MovedLimit(int(match[2]), match[3]))
