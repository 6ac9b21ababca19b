"""Whether a rule matches one request. Mirrors apiserver/pkg/util/flowcontrol/rule.go."""

from tenantlane.apf.identity import ACCOUNT_USER_PREFIX, User
from tenantlane.apf.objects import ALL, PathRule, ResourceRule, Rule, Subject
from tenantlane.apf.request import Request


def matches_subject(subject: Subject, user_info: User) -> bool:
    kind, name, namespace = subject
    if kind == "ServiceAccount":
        prefix = f"{ACCOUNT_USER_PREFIX}{namespace}:"
        return user_info.name.startswith(prefix) if name == "*" else user_info.name == prefix + name
    return name == "*" or (name == user_info.name if kind == "User" else name in user_info.groups)


def matches_user(rule: Rule, user_info: User) -> bool:
    return any(matches_subject(subject, user_info) for subject in rule.subjects)


def matches_request(rule: Rule, request: Request) -> bool:
    return any(not get_unmatched_fields(part, request) for part in get_applicable_parts(rule, request))


def get_applicable_parts(rule: Rule, request: Request) -> tuple[ResourceRule, ...] | tuple[PathRule, ...]:
    return rule.path_rules if request.path else rule.resource_rules


def get_unmatched_fields(rule: ResourceRule | PathRule, request: Request) -> list[str]:
    """Return the manifest fields of `rule` that do not match `request`; empty if the rule matches."""
    fields = [] if matches_value(rule.verbs, request.verb) else ["verbs"]
    if isinstance(rule, PathRule):
        return fields if has_path(rule, request.path) else [*fields, "nonResourceURLs"]
    if not matches_value(rule.api_groups, request.api_group):
        fields.append("apiGroups")
    if not matches_value(rule.resources, request.resource):
        fields.append("resources")
    if not has_namespace(rule, request.namespace):
        fields.append("namespaces" if request.namespace else "clusterScope")
    return fields


def matches_value(values: tuple[str, ...], value: str) -> bool:
    return values == ALL or value in values


def has_namespace(rule: ResourceRule, namespace: str) -> bool:
    return matches_value(rule.namespaces, namespace) if namespace else rule.cluster_scope


def has_path(rule: PathRule, path: str) -> bool:
    return any(url in ("*", path) or path.startswith(get_path_prefix(url)) for url in rule.urls)


def get_path_prefix(url: str) -> str:
    """A URL in a rule also matches its subpaths, with or without a trailing `/*`."""
    return url.removesuffix("*").removesuffix("/") + "/"
