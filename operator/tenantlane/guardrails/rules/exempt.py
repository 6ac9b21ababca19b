"""Which routes to `exempt` are allowed. A built-in route is checked by what it matches, not only by its name."""

from tenantlane.apf import bootstrap
from tenantlane.apf.identity import identity_to_subject
from tenantlane.apf.objects import ALL, EXEMPT, FlowSchema, PathRule, ResourceRule, Rule, make_account
from tenantlane.apf.request_set import RequestSet, build_any_user_set, build_request_set, find_example, has_request
from tenantlane.guardrails.rules.finding import NO_POLICY_HINT, Finding
from tenantlane.guardrails.rules.precedence_analysis import SchemaContext
from tenantlane.lanes.protected_subjects import check_protected_subjects
from tenantlane.lanes.snapshot import Snapshot

_ACCESS_REVIEWS = ResourceRule(ALL, ("authorization.k8s.io",), ("subjectaccessreviews",))
_TOKEN_REVIEWS = ResourceRule(ALL, ("authentication.k8s.io",), ("tokenreviews",))
_REVIEWS = (_ACCESS_REVIEWS, _TOKEN_REVIEWS)

PROVIDER_ROUTES = {
    "openshift-apiserver-sar": Rule((make_account("openshift-apiserver", "openshift-apiserver-sa"),), _REVIEWS, ()),
    "openshift-oauth-apiserver-sar": Rule(
        (make_account("openshift-oauth-apiserver", "oauth-apiserver-sa"),), _REVIEWS, ()
    ),
    "openshift-monitoring-metrics": Rule(
        (make_account("openshift-monitoring", "prometheus-k8s"),), (), (PathRule(ALL, ("/metrics",)),)
    ),
}
EKS_ROUTE = "eks-exempt"
"""Its rules are not published, so it is allowed with any rules, but only on EKS."""

_ALL_REVIEWS = tuple(
    f"{name}reviews" for name in ("subjectaccess", "localsubjectaccess", "selfsubjectaccess", "selfsubjectrules")
)
_LOW_RISK = build_any_user_set(
    _ACCESS_REVIEWS._replace(resources=_ALL_REVIEWS),
    _TOKEN_REVIEWS,
    PathRule(ALL, (*bootstrap.HEALTH_URLS, "/metrics")),
)


def is_listed(schema: FlowSchema, snapshot: Snapshot) -> bool:
    on_eks = schema.name == EKS_ROUTE and snapshot.server.eks
    return on_eks or any(route.name == schema.name for route in snapshot.policy.exempt.allowed)


def is_allowed(context: SchemaContext) -> bool:
    """Whether the policy lists the schema, or it matches no more than its default rules do."""
    defaults = _get_default_requests(context)
    listed = is_listed(context.schema, context.snapshot)
    return listed or (defaults is not None and not has_request([context.indexed], [defaults]))


def check_exempt_route(context: SchemaContext) -> Finding | None:
    if context.level != EXEMPT or is_allowed(context):
        return None
    traffic, earlier = context.traffic, context.earlier
    allowlist_fix = "list it with a reason under exempt.allowed in the GuardrailPolicy."
    if defaults := _get_default_requests(context):
        extra = find_example([traffic], [defaults, earlier])
        message = "It exceeds its default rules" + (
            f", and now also lets {extra} bypass every limit." if extra else "."
        )
        fix = f"Restore its rules, or {allowlist_fix}"
    elif example := find_example([traffic], [_LOW_RISK, earlier]) or find_example([traffic], [earlier]):
        message = f"It routes to exempt, where no limit applies to requests such as {example}."
        fallback = context.table.get_matching_schema(
            example, context.table.all.subtract_boxes(context.table.select_names(context.schema.name))
        )
        lane = (
            ""
            if check_protected_subjects([identity_to_subject(example.identity)], context.snapshot)
            else " or to a TenantLane that you add"
        )
        fix = f"Delete it, which sends that request to {fallback.spec.level}{lane}. Or {allowlist_fix}"
    else:
        message = "It routes to exempt. No request gets there now, but any that does after a change has no limit."
        fix = f"Delete it, or {allowlist_fix}"
    if context.schema.name == EKS_ROUTE and not context.snapshot.live:
        fix = f"If these files are for EKS, pass --kubernetes-version 1.{context.snapshot.server.minor}-eks. {fix}"
    fix += NO_POLICY_HINT if context.snapshot.lacks_policy else ""
    found = context.create_finding("exempt-route", message, fix, "priorityLevelConfiguration")
    is_wide = context.value_errors or has_request([context.indexed], [_LOW_RISK])  # a misspelled rule may be wide
    return found if is_wide else found._replace(severity="warning")


def _get_default_requests(context: SchemaContext) -> RequestSet | None:
    name = context.schema.name
    original = bootstrap.get_schemas(context.snapshot.server.minor).get(name)
    if original and original.spec.level == EXEMPT:
        return build_request_set(original.spec.rules)
    return build_request_set([PROVIDER_ROUTES[name]]) if name in PROVIDER_ROUTES else None
