"""The ValidatingAdmissionPolicies, built from the same tables as the rules that they enforce."""

from tenantlane.apf import bootstrap, objects
from tenantlane.apf.codec import SUBJECT_FIELDS
from tenantlane.apf.identity import ACCOUNT_GROUP_PREFIX, ACCOUNT_USER_PREFIX
from tenantlane.apf.meta import Json
from tenantlane.apf.objects import ALL, EXEMPT, Rule
from tenantlane.apf.server_info import MIN_MINOR_VERSION
from tenantlane.api import base
from tenantlane.api.policy import POLICY_NAME, Policy
from tenantlane.guardrails.rules.exempt import EKS_ROUTE, PROVIDER_ROUTES
from tenantlane.lanes import providers
from tenantlane.lanes.default_lane import DEFAULT_LANE_GROUP, ENABLED_BY_LABEL
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.snapshot import DEFAULT_OPERATOR

NAMESPACE = "RELEASE_NAMESPACE"
"""A placeholder that the chart replaces with the operator's namespace."""

_SCHEMAS = (objects.GROUP, "flowschemas")
_LANES = (base.GROUP, "tenantlanes")


def build_admission_policies() -> list[Json]:
    is_lane = "request.resource.resource == 'tenantlanes'"
    unlisted = "'FlowSchema ' + object.metadata.name + ' routes to exempt, where no limit applies"
    checks = {
        "matchConstraints": _build_match_rules(_SCHEMAS, _LANES),
        "variables": [
            *_build_route_variables(f"!({is_lane})"),
            {"name": "protected", "expression": f"{is_lane} ? {_build_protected_subjects()} : []"},
        ],
        "validations": [
            {
                "expression": "!variables.opensRoute",
                "messageExpression": f"{unlisted}: route it to a limited level, or list it in the GuardrailPolicy'",
            },
            {
                "expression": "size(variables.protected) == 0",
                "messageExpression": "'ProtectedSubject: no lane may take ' + variables.protected.join(', ') + "
                "', since that would slow the control plane, the operator, or every tenant at once'",
            },
        ],
    }
    enforcement = {
        "paramKind": {"apiVersion": base.API_VERSION, "kind": Policy.kind},
        "matchConstraints": _build_match_rules(_SCHEMAS),
        "variables": _build_route_variables("params.spec.exempt.enforcement == 'Deny'"),
        "validations": [
            {
                "expression": "!variables.opensRoute"
                " || params.spec.exempt.allowed.exists(route, route.name == object.metadata.name)",
                "messageExpression": f"{unlisted}, and is not under exempt.allowed in GuardrailPolicy default'",
                "reason": "Forbidden",
            }
        ],
    }
    parameter = {"paramRef": {"name": POLICY_NAME, "parameterNotFoundAction": "Allow"}}
    return [
        _build_policy("tenantlane-checks", checks),
        _build_binding(
            "tenantlane-exempt-warning", "tenantlane-checks", "Warn", {"matchResources": _build_match_rules(_SCHEMAS)}
        ),
        _build_binding(
            "tenantlane-protected-subjects", "tenantlane-checks", "Deny", {"matchResources": _build_match_rules(_LANES)}
        ),
        _build_policy("tenantlane-exempt-enforcement", enforcement),
        _build_binding("tenantlane-exempt-enforcement", "tenantlane-exempt-enforcement", "Deny", parameter),
    ]


def _build_object(kind: str, name: str, spec: Json) -> Json:
    return {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def _build_policy(name: str, spec: Json) -> Json:
    # A policy that cannot be evaluated, for example without its CRD, must not block writes to APF objects.
    skip = {"name": "exclude-apiserver", "expression": "request.userInfo.username != 'system:apiserver'"}
    return _build_object(
        "ValidatingAdmissionPolicy", name, {"failurePolicy": "Ignore", "matchConditions": [skip], **spec}
    )


def _build_binding(name: str, policy: str, action: str, spec: Json) -> Json:
    return _build_object(
        "ValidatingAdmissionPolicyBinding", name, {"policyName": policy, "validationActions": [action], **spec}
    )


def _build_match_rules(*resources: tuple[str, str]) -> Json:
    return {
        "resourceRules": [
            {"apiGroups": [group], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": [plural]}
            for group, plural in resources
        ]
    }


def _build_route_variables(condition: str) -> list[Json]:
    default_routes = {"probes": bootstrap.get_schemas(MIN_MINOR_VERSION)["probes"].spec.rules[0], **PROVIDER_ROUTES}
    known = [
        f"object.metadata.name == '{EXEMPT}'",  # the API server enforces its spec
        f"(object.metadata.name == '{EKS_ROUTE}' && request.userInfo.username.startsWith('eks:'))",
        *(
            f"(object.metadata.name == '{name}' && {_build_subset_check(rule)})"
            for name, rule in default_routes.items()
        ),
    ]
    equality_checks = "".join(
        f" && variables.old.{field} == variables.new.{field}"
        for field in ("priorityLevelConfiguration.name", "matchingPrecedence", "?rules.orValue([])")
    )
    expressions = {
        "new": "dyn(object).spec",
        "old": "dyn(oldObject).spec",
        "unchanged": f"oldObject != null{equality_checks}",
        "shipped": " || ".join(known),
        "opensRoute": f"{condition} && variables.new.priorityLevelConfiguration.name == '{EXEMPT}'"
        " && !variables.unchanged && !variables.shipped",
    }
    return [{"name": name, "expression": expression} for name, expression in expressions.items()]


def _build_subset_check(rule: Rule) -> str:
    def build_field_check(**fields: tuple[str, ...]) -> str:
        return " && ".join(f"x.{key}.all(v, v in {list(values)})" for key, values in fields.items() if values != ALL)

    subjects = [
        f"x.kind == '{s.kind}' && x.{SUBJECT_FIELDS[s.kind]}.name == '{s.name}'"
        + (f" && x.serviceAccount.namespace == '{s.namespace}'" if s.namespace else "")
        for s in rule.subjects
    ]
    options = {
        "subjects": subjects,
        "resourceRules": [
            build_field_check(verbs=r.verbs, apiGroups=r.api_groups, resources=r.resources) for r in rule.resource_rules
        ],
        "nonResourceRules": [build_field_check(verbs=r.verbs, nonResourceURLs=r.urls) for r in rule.path_rules],
    }
    checks = [f"r.?{field}.orValue([]).all(x, {' || '.join(any_of) or 'false'})" for field, any_of in options.items()]
    return f"variables.new.?rules.orValue([]).all(r, {' && '.join(checks)})"


def _build_protected_subjects() -> str:
    """Build the CEL for the protected subjects that this write adds, so an existing lane stays editable."""
    operator = DEFAULT_OPERATOR.name

    def build_prefix_check(prefixes: tuple[str, ...], base_prefix: str = "") -> str:
        return " || ".join(f"s.startsWith('{base_prefix}{prefix}')" for prefix in prefixes)

    def build_namespace_check(base_prefix: str = "") -> str:
        names = [base_prefix + name for name in (*providers.NAMESPACES, NAMESPACE)]
        return f"s in {names} || {build_prefix_check(providers.NAMESPACE_PREFIXES, base_prefix)}"

    is_default_lane_group = (
        f"s == '{DEFAULT_LANE_GROUP}' && object.metadata.name == '{DEFAULT_LANE}'"
        f" && has(object.metadata.labels) && '{ENABLED_BY_LABEL}' in object.metadata.labels"
    )
    protected = {
        "namespaces": (build_namespace_check(), "'the namespace ' + s"),
        "serviceAccounts": (f"s.namespace == '{NAMESPACE}' && s.name == '{operator}'", "s.namespace + '/' + s.name"),
        "users": (
            f"s in {['*', f'{ACCOUNT_USER_PREFIX}{NAMESPACE}:{operator}', *providers.USERS]}"
            f" || ({build_prefix_check(providers.NAME_PREFIXES)}) && "
            f"!s.matches('^{ACCOUNT_USER_PREFIX}[^:*]+:[^:*]+$')",
            "'the user ' + s",
        ),
        "groups": (
            f"s == '*' || {build_namespace_check(ACCOUNT_GROUP_PREFIX)}"
            f" || ({build_prefix_check(providers.NAME_PREFIXES)}) && !s.matches('^{ACCOUNT_GROUP_PREFIX}[^:]*$')"
            f" && !({is_default_lane_group})",
            "'the group ' + s",
        ),
    }
    return " + ".join(
        f"variables.new.subjects.{field}"
        f".filter(s, ({check}) && (oldObject == null || !(s in variables.old.subjects.{field}))).map(s, string({name}))"
        for field, (check, name) in protected.items()
    )
