"""What the commands and the incident records say about the default lane."""

import shlex
from collections.abc import Sequence

from tenantlane.api.policy import POLICY_NAME
from tenantlane.lanes.default_routes import UNEDITED_ROUTES
from tenantlane.lanes.desired_state import get_child_name
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.snapshot import Snapshot

DEFAULT_LEVEL = get_child_name(DEFAULT_LANE)
DEFAULT_LANE_VERBS = ("list", "watch")
SOURCE_LEVEL_BY_SCHEMA = {route.schema: route.level for route in UNEDITED_ROUTES}
"""The bootstrap routes whose LISTs and watch starts the default lane takes."""
_ENABLE_PATCH = '{"spec":{"defaultLane":{"enabled":true}}}'


def is_default_lane_enabled(snapshot: Snapshot) -> bool:
    """By the policy, by the operator's flag, or by rendered objects."""
    return snapshot.policy.default_lane.enabled or DEFAULT_LEVEL in snapshot.levels


def format_enable_command(flags: Sequence[str] = ()) -> str:
    return shlex.join(["kubectl", *flags, "patch", "guardrailpolicy", POLICY_NAME, "--type=merge", "-p", _ENABLE_PATCH])


def get_limit_notes(snapshot: Snapshot) -> list[str]:
    """Return a note if the default lane is simulated, and not stored, for a server with an unknown CPU count."""
    lane = snapshot.lanes.get(DEFAULT_LANE)
    if lane is None or lane.applied is None or lane.meta.uid or snapshot.server.cpu_count:
        return []
    return [
        "The default lane's limit at rest depends on the API server's CPU count, which is unknown here, so it may be "
        "higher than this result assumes. Use --live, with permission to read /metrics."
    ]
