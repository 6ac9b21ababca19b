"""Which rules apply to which FlowSchemas."""

from collections.abc import Callable, Iterator

from tenantlane.apf.dimensions import RuleComplexityError
from tenantlane.apf.objects import EXEMPT, FlowSchema
from tenantlane.guardrails.rules.autoupdate import check_autoupdate, is_unedited_bootstrap
from tenantlane.guardrails.rules.dangling import check_dangling_schema
from tenantlane.guardrails.rules.exempt import check_exempt_route, is_listed
from tenantlane.guardrails.rules.finding import Finding
from tenantlane.guardrails.rules.leases import check_lease_starvation
from tenantlane.guardrails.rules.missing_matches import (
    check_cluster_scope,
    check_list_without_watch,
    check_never_matches,
)
from tenantlane.guardrails.rules.precedence_analysis import SchemaContext, SharedContext
from tenantlane.guardrails.rules.providers import is_provider_managed
from tenantlane.guardrails.rules.routes import check_precedence_tie, check_shadowed_schema, check_system_capture
from tenantlane.lanes.effective_routing import is_fence, is_main_schema


def check_schema(schema: FlowSchema, shared: SharedContext) -> list[Finding]:
    context = SchemaContext(schema, shared)
    findings = [check_autoupdate(schema, shared.snapshot)]
    try:
        for rule in _select_rules(context):
            findings.append(rule(context))
    except RuleComplexityError:
        findings += _check_without_solver(context, {f.rule for f in findings if f})
    return [f for f in findings if f]


def _select_rules(context: SchemaContext) -> Iterator[Callable[[SchemaContext], Finding | None]]:
    schema, snapshot = context.schema, context.snapshot
    provider_managed = is_provider_managed(schema, snapshot)
    if not context.active and (snapshot.live or not provider_managed):
        yield check_dangling_schema
    if is_unedited_bootstrap(schema, snapshot):
        return
    yield check_exempt_route
    if provider_managed or is_fence(schema):
        return
    yield check_system_capture
    if is_main_schema(schema):
        yield from (check_never_matches, check_cluster_scope, check_list_without_watch)
        if context.active:
            yield from (check_shadowed_schema, check_precedence_tie, check_lease_starvation)


def _check_without_solver(context: SchemaContext, reported: set[str]) -> Iterator[Finding]:
    """Report too-intricate, and the two errors that can be detected without comparing schemas."""
    message = "Its rules and other schemas' overlap in too many ways to compare quickly, so some checks were skipped."
    yield context.create_finding("too-intricate", message, "Give these schemas fewer rules, or shorter lists.", "rules")
    if not context.active and "dangling" not in reported:
        message, fix = f"Its priority level {context.level} is missing.", "Create the level, or name one that exists."
        yield context.create_finding("dangling", message, fix, "priorityLevelConfiguration")
    if context.level == EXEMPT and "exempt-route" not in reported and not is_listed(context.schema, context.snapshot):
        message, fix = "It routes to exempt, where no limit applies.", "Delete it, or list it under exempt.allowed."
        yield context.create_finding("exempt-route", message, fix, "priorityLevelConfiguration")
