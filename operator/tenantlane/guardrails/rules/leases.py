"""The rule for Lease renewals that queue behind the same client's LISTs."""

from tenantlane.apf.identity import Identity, identity_to_subject
from tenantlane.apf.objects import ALL, ResourceRule
from tenantlane.apf.request_set import build_any_user_set, find_example, has_request
from tenantlane.guardrails.rules.autoupdate import get_bootstrap_object
from tenantlane.guardrails.rules.finding import Finding
from tenantlane.guardrails.rules.levels import SMALL_SHARES
from tenantlane.guardrails.rules.precedence_analysis import SchemaContext
from tenantlane.lanes.desired_state import LEASE_LEVEL, LEASE_RULE, LEASES_SUFFIX, get_child_name
from tenantlane.lanes.protected_subjects import check_protected_subjects

_RENEWALS = build_any_user_set(LEASE_RULE)
_LISTS = build_any_user_set(ResourceRule(verbs=("list",)))
_LEASE_LISTS = build_any_user_set(LEASE_RULE._replace(verbs=ALL, cluster_scope=True))


def check_lease_starvation(context: SchemaContext) -> Finding | None:
    level = context.snapshot.levels[context.level]
    if (
        level.spec.borrowing_percent is None
        or level.spec.shares > SMALL_SHARES
        or get_bootstrap_object(level, context.snapshot)
    ):
        return None
    if context.lane and _has_lease_schema(context, context.lane):
        return None
    if not has_request([_RENEWALS, context.traffic], [context.earlier]):
        return None
    # Without queues, a separate flow does not help: any LIST in the level takes its seats.
    competing = (
        context.table.select_names(context.schema.name)
        if level.spec.queuing
        else context.table.select_level(level.name)
    )

    def has_competing_lists(client: Identity) -> bool:
        return any(
            has_request(
                [_LISTS, context.table.select_names(other.name)],
                [_LEASE_LISTS, context.table.select_before(*other.order)],
                client,
            )
            for other in context.table.iter_schemas(
                competing.intersect_boxes(context.table.select_overlapping([client]))
            )
        )

    for client in context.table.iter_distinct_identities(context.traffic):
        if (renewal := find_example([_RENEWALS, context.traffic], [context.earlier], client)) and has_competing_lists(
            client
        ):
            message = (
                f"In the small, capped level {level.name}, {renewal} competes "
                "with the same client's LISTs, so a flood can cost it its leadership."
            )
            fix = "Give its Leases an earlier schema of their own, into another level that queues."
            if context.lane:
                fix = "Set protectLeases: true in the lane."
            elif not check_protected_subjects([identity_to_subject(client)], context.snapshot):
                fix += f" A TenantLane does that: see `tenantlane import {context.schema.name}`."
            return context.create_finding("lease-starvation", message, fix, "rules")
    return None


def _has_lease_schema(context: SchemaContext, lane: str) -> bool:
    return bool(
        context.table.select_names(get_child_name(lane, LEASES_SUFFIX))
        .intersect_boxes(context.table.select_level(LEASE_LEVEL))
        .boxes
    )
