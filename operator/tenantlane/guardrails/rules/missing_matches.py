"""Rules for requests that a schema was evidently intended to match, but does not."""

from collections.abc import Callable

from tenantlane.apf.match import get_unmatched_fields
from tenantlane.apf.objects import ALL, EXEMPT, ResourceRule, Rule
from tenantlane.apf.request import RESOURCE_VERBS
from tenantlane.apf.request_set import ExampleRequest, build_any_user_set, build_request_set, find_example
from tenantlane.apf.resources import BUILTIN_RESOURCES
from tenantlane.apf.schema_errors import FieldPath
from tenantlane.guardrails.rules.finding import Finding
from tenantlane.guardrails.rules.precedence_analysis import SchemaContext
from tenantlane.lanes.desired_state import LEASE_RULE

_Widen = Callable[[ResourceRule], ResourceRule | None]

_NAMESPACED_REQUESTS = build_any_user_set(
    ResourceRule(
        tuple(verb for verb in RESOURCE_VERBS if verb not in ("list", "watch")),
        resources=tuple(
            f"{r.plural}{part}" for r in BUILTIN_RESOURCES if r.namespaced for part in ("", "/status", "/scale")
        ),
        namespaces=(),
    )
)


def check_never_matches(context: SchemaContext) -> Finding | None:
    if not context.schema.spec.rules:
        message = "It has no rules, so it matches no request."
        return context.create_finding("never-matches", message, "Add a rule, or delete it.")
    if not context.value_errors:
        return None
    path, (message, fix) = context.value_errors[0]
    widest = build_request_set([Rule(context.schema.spec.rules[int(path[0])].subjects)])
    if capture := context.find_capture(context.precedence, widest):
        fix += f" It may then take requests from the stock level {capture.level}, so check with `tenantlane plan`."
    elif other := context.find_displaced(context.precedence, widest):
        fix += f" It may then take all requests from FlowSchema {other.name}, so check with `tenantlane plan`."
    return context.create_finding("never-matches", message, fix, "rules", *path)


def check_cluster_scope(context: SchemaContext) -> Finding | None:
    def widen(part: ResourceRule) -> ResourceRule | None:
        leaks = part.namespaces == ALL and not part.cluster_scope and part.resources != LEASE_RULE.resources
        return part._replace(cluster_scope=True) if leaks else None

    if missed := _find_missed_request(context, widen):
        routing, field = missed
        message = f'namespaces: ["*"] leaves out requests with no namespace, so {routing}.'
        fix = "Add clusterScope: true to each such rule."
        return context.create_finding("cluster-scope-leak", message, fix, *field)
    return None


def check_list_without_watch(context: SchemaContext) -> Finding | None:
    def widen(part: ResourceRule) -> ResourceRule | None:
        return part._replace(verbs=("watch",)) if "list" in part.verbs and "watch" not in part.verbs else None

    if missed := _find_missed_request(context, widen):
        routing, field = missed
        message = f"It takes list but not watch, which is how informers list from client-go 1.35, so {routing}."
        fix = "Add watch to the verbs of each rule with list."
        return context.create_finding("list-without-watch", message, fix, *field)
    return None


def _find_missed_request(context: SchemaContext, widen: _Widen) -> tuple[str, FieldPath] | None:
    """Describe the routing of a request that only the widened rules match, and return the field of the rule.

    Return None if widening would capture system requests or shadow a schema: the omission is then probably deliberate.
    """
    widened = [
        Rule(r.subjects, parts, ()) for r in context.rules if (parts := (*filter(None, map(widen, r.resource_rules)),))
    ]
    if not widened or context.level == EXEMPT:
        return None
    table, traffic = context.table, build_request_set(widened)
    example = find_example(
        [traffic], [context.traffic, context.earlier, table.select_level(context.level), _NAMESPACED_REQUESTS]
    )
    if not example or context.find_capture(context.precedence, traffic):
        return None
    if context.find_displaced(context.precedence, build_request_set([*context.rules, *widened])):
        return None
    return f"{example} goes to {table.get_matching_schema(example).spec.level}", _find_rule_field(
        context, widen, example
    )


def _find_rule_field(context: SchemaContext, widen: _Widen, example: ExampleRequest) -> FieldPath:
    for rule_index, rule in enumerate(context.schema.spec.rules):
        for index, part in enumerate(map(widen, rule.resource_rules)):
            if part and not get_unmatched_fields(part, example.request):
                return "rules", rule_index, "resourceRules", index
    return ("rules",)
