"""Decides whether the default lane would have prevented an incident."""

from collections import Counter
from collections.abc import Sequence

from tenantlane.analysis.default_lane import DEFAULT_LANE_VERBS, SOURCE_LEVEL_BY_SCHEMA, is_default_lane_enabled
from tenantlane.apf.identity import parse_user_name
from tenantlane.apf.objects import Subject
from tenantlane.containment.warnings import can_be_in_protected_group
from tenantlane.detection.subjects import includes_subject
from tenantlane.lanes.default_lane import get_excluded_subjects
from tenantlane.lanes.protected_subjects import check_protected_subjects
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.sampling.client_load import ClientLoad

PREVENTION_TEXT = (
    "The default lane would have prevented this: it limits the LISTs and watch starts of clients that have no lane, "
    "from their first request. To turn it on:"
)
_LOAD_CAUSES = ("loop", "herd", "unknown")
"""The causes whose suspects are the load. Those of any other cause wait for something else."""


def is_preventable(cause: str, suspects: Sequence[ClientLoad], snapshot: Snapshot) -> bool:
    """Whether the default lane is off, and would take most of the requests of `suspects`."""
    if cause not in _LOAD_CAUSES or is_default_lane_enabled(snapshot):
        return False
    rows = [row for client in suspects for row in client.rows]
    lists_by_user = Counter(
        row.user
        for row in rows
        if row.verb in DEFAULT_LANE_VERBS and SOURCE_LEVEL_BY_SCHEMA.get(row.schema) == row.level
    )
    excluded = get_excluded_subjects(snapshot) if lists_by_user else []

    def may_be_protected(subject: Subject) -> bool:
        return (
            check_protected_subjects([subject], snapshot) is not None
            or can_be_in_protected_group(subject, snapshot)
            or any(includes_subject(outer, subject) for outer in excluded)
        )

    taken_count = sum(count for user, count in lists_by_user.items() if not may_be_protected(parse_user_name(user)))
    return 2 * taken_count > len(rows)
