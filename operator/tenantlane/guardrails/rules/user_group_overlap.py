"""The rule for a user and a group at one precedence. Only the authenticator knows the group's members."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from tenantlane.apf.bootstrap import ALL_USERS
from tenantlane.apf.dimensions import RuleComplexityError
from tenantlane.apf.identity import get_identities, get_named_kind, identity_to_subject
from tenantlane.apf.objects import Subject
from tenantlane.apf.request_set import ExampleRequest, RequestSet, build_request_set, find_example
from tenantlane.apf.routing import Routing
from tenantlane.api.lane import MIN_PRECEDENCE
from tenantlane.guardrails.rules.autoupdate import is_unedited_bootstrap
from tenantlane.guardrails.rules.finding import Finding
from tenantlane.guardrails.rules.precedence_analysis import SchemaContext, SharedContext
from tenantlane.guardrails.rules.providers import is_provider_managed
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.effective_routing import is_fence, is_main_schema


def check_user_group_overlap(names: Iterable[str], shared: SharedContext, routing: Routing) -> Iterator[Finding]:
    """Check the schemas in `names`, which have User subjects. The index must hold their subjects and all groups."""
    snapshot, group_requests = shared.snapshot, shared.table.select_listing(routing.get_named_identities("Group"))
    for schema in map(routing.active.__getitem__, names):
        managed = is_fence(schema) or is_unedited_bootstrap(schema, snapshot) or is_provider_managed(schema, snapshot)
        if (
            is_main_schema(schema)
            and not managed
            and shared.table.select_precedence(schema.spec.precedence).intersect_boxes(group_requests).boxes
        ):
            with suppress(RuleComplexityError):
                yield from _check_schema_overlap(SchemaContext(schema, shared), group_requests)


def _check_schema_overlap(context: SchemaContext, group_requests: RequestSet) -> Iterator[Finding]:
    rules = [rule for rule in context.rules if any(map(_is_user, rule.subjects))]
    any_user_requests = build_request_set(rule._replace(subjects=ALL_USERS) for rule in rules)

    def find_group_tie(precedence: int) -> ExampleRequest | None:
        return find_example([any_user_requests, context.get_conflicts(precedence).intersect_boxes(group_requests)])

    if not (example := find_group_tie(context.precedence)):
        return
    other = context.table.get_matching_schema(
        example, context.get_conflicts(context.precedence).intersect_boxes(group_requests)
    )
    user = next(s for rule in rules for s in rule.subjects if _is_user(s))
    group = next(identity_to_subject(i) for i in context.table.select_names(other.name) if get_named_kind(i) == "Group")
    other_name = f"TenantLane {lane}" if (lane := get_owner_lane(other)) else f"FlowSchema {other.name}"
    message = (
        f"It takes {user} at precedence {context.precedence}, where {other_name} takes {group}. If the user is in that "
        f"group, {other_name if other.name < context.schema.name else 'this one'} wins only by its name."
    )
    step, lowest = (2, MIN_PRECEDENCE) if context.lane else (1, 2)
    earlier = range(context.precedence - step, lowest - 1, -step)[:3]
    fix = f"Give {other_name} a higher precedence, which puts the user first."
    if free := context.find_precedence(precedence for precedence in earlier if not find_group_tie(precedence)):
        fix = f"Give {'the lane' if context.lane else 'it'} precedence {free}, which puts the user first."
    yield context.create_finding("user-beside-group", message, fix, "matchingPrecedence")


def _is_user(subject: Subject) -> bool:
    return get_named_kind(get_identities(subject)[0]) == "User"
