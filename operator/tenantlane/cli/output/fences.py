"""Output of `contain`, before and after it writes."""

from tenantlane.analysis.routing_diff import RoutingChange
from tenantlane.apf.names import is_dns_label
from tenantlane.apf.seats import compute_seats_by_level
from tenantlane.api.timestamps import format_timestamp
from tenantlane.cli.output.plan_tables import build_moves_section
from tenantlane.cli.output.tables import print_section
from tenantlane.cli.output.terminal import print_error, print_message
from tenantlane.containment.containment_lanes import get_active_fences
from tenantlane.containment.plan import ContainmentPlan
from tenantlane.containment.warnings import get_containment_warnings
from tenantlane.detection.subjects import format_subject
from tenantlane.lanes.desired_state import FENCE_PRECEDENCE, get_child_name
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.text import pluralize


def print_plan(plan: ContainmentPlan, before: Snapshot, moves: list[RoutingChange], *, is_idle: bool) -> None:
    """`is_idle`: the dump has no request from the subject."""
    subject, spec, level = plan.subject, plan.resolved_spec.spec, get_child_name(plan.lane.name)
    scope = (
        format_subject(subject) if spec.matches_all_requests else f"a part of the requests of {format_subject(subject)}"
    )
    objects = f"the plain level {level} and its schemas" if plan.without_lane else f"TenantLane {plan.lane.name}"
    print_message(f"Contain {scope} with {objects}{', which exists' if plan.existing else ''}.", bold=True)
    seats = pluralize(compute_seats_by_level(plan.after.levels, before.server.seats)[level].nominal, "seat")
    expiry = f"until {format_timestamp(plan.settings.until)}" if plan.settings.until else "until it is released"
    print_message(
        f"It gets {pluralize(spec.shares, 'share')} ({seats} if the server has {before.server.seats}), "
        f"at precedence {FENCE_PRECEDENCE}, {expiry}."
    )
    for warning in get_containment_warnings(plan, before, moves):
        print_message(f"Warning: {warning}", "yellow")
    if is_idle and subject.kind != "Group":
        is_ambiguous = subject.kind == "User" and is_dns_label(subject.name)
        hint = (
            f" This is a user name: for the accounts of a namespace, write '{subject.name}/*'." if is_ambiguous else ""
        )
        print_message(f"No request of {format_subject(subject)} is in flight.{hint}", "yellow")
    if moves:
        print_section(build_moves_section([move.to_dict() for move in moves]))
    print_message()


def print_routing_result(plan: ContainmentPlan, observed_levels: set[str] | None, snapshot: Snapshot) -> bool:
    """Return False if the subject's requests are routed to a level that is not a fence's."""
    subject, fence_level = format_subject(plan.subject), get_child_name(plan.lane.name)
    levels = (level for fence in get_active_fences(snapshot) for level in fence.levels)
    if observed_levels and (
        level := next((level for level in (fence_level, *levels) if level in observed_levels), None)
    ):
        print_message(f"Contained: the requests of {subject} now go to {level}.", "green")
    elif observed_levels:
        print_error(
            f"{subject} is fenced, but still goes to {', '.join(sorted(observed_levels))}: see `tenantlane explain`"
        )
        return False
    else:
        reason = "the dumps cannot be read" if observed_levels is None else "it has none in flight: check the name"
        print_message(
            f"The API server has loaded {fence_level}, but no request of {subject} was seen there; {reason}.", "yellow"
        )
    return True
