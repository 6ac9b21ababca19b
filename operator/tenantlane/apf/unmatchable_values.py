"""Detect rule values that pass the server's validation but match no request."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tenantlane.apf.dimensions import can_match
from tenantlane.apf.identity import ACCOUNT_GROUP_PREFIX, ACCOUNT_USER_PREFIX, NODE_USER_PREFIX
from tenantlane.apf.names import find_closest_name
from tenantlane.apf.objects import ALL, PathRule, ResourceRule, Rule, Subject
from tenantlane.apf.request import Request
from tenantlane.apf.resources import BUILTIN_RESOURCES, RESOURCES_BY_PLURAL
from tenantlane.apf.schema_errors import FieldPath

_SYSTEM_NAMES = {
    "Group": [
        f"system:{name}"
        for name in ("authenticated", "unauthenticated", "masters", "nodes", "serviceaccounts", "monitoring")
    ],
    "User": [
        f"system:{name}"
        for name in ("anonymous", "apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy")
    ],
}
_BY_ALIAS = {alias: resource for resource in BUILTIN_RESOURCES for alias in resource.aliases}
_BUILT_IN_GROUPS = {resource.api_group for resource in BUILTIN_RESOURCES}
_VERSION_PATTERN = re.compile(r"v\d+((alpha|beta)\d+)?")


class UnmatchableValue(NamedTuple):
    message: str
    fix: str


class MatchabilityResult(NamedTuple):
    rules: tuple[Rule, ...]
    """The rules without their unmatchable values. Empty if no request matches them."""
    errors: list[tuple[FieldPath, UnmatchableValue]]
    """Each with its field path, relative to the list of rules."""


def check_matchability(rules: tuple[Rule, ...]) -> MatchabilityResult:
    errors: list[tuple[FieldPath, UnmatchableValue]] = []

    def accept(error: UnmatchableValue | None, *path: str | int) -> bool:
        if error:
            errors.append((path, error))
        return not error

    def prune(part: ResourceRule, *path: str | int) -> ResourceRule | None:
        groups = tuple(name for name in part.api_groups if accept(_check_api_group(name), *path))
        resources = tuple(name for name in part.resources if accept(_check_resource(name, part), *path))
        if (groups, resources) != (part.api_groups, part.resources):
            part = part._replace(api_groups=groups, resources=resources)
        return part if groups and resources and accept(_check_verbs(part), *path) else None

    matchable = []
    for n, rule in enumerate(rules):
        subjects = tuple(s for i, s in enumerate(rule.subjects) if accept(_check_subject(s), n, "subjects", i))
        parts = tuple(filter(None, (prune(part, n, "resourceRules", i) for i, part in enumerate(rule.resource_rules))))
        paths = tuple(p for i, p in enumerate(rule.path_rules) if accept(_check_verbs(p), n, "nonResourceRules", i))
        if subjects and (parts or paths):
            matchable.append(Rule(subjects, parts, paths))
    return MatchabilityResult(tuple(matchable) if errors else rules, errors)


def _check_subject(subject: Subject) -> UnmatchableValue | None:
    kind, name, _ = subject
    if kind == "ServiceAccount" or name == "*" or name in _SYSTEM_NAMES[kind]:
        return None
    message = f"No client is in the group {name}." if kind == "Group" else f"No client has the user name {name}."
    return next((UnmatchableValue(message, fix) for fix in _suggest_subject_fixes(kind, name)), None)


def _suggest_subject_fixes(kind: str, name: str) -> Iterator[str]:
    parts = name.split(":")
    if "*" in name:
        yield "A * matches only on its own: list each name, or for a namespace's accounts use kind ServiceAccount."
    elif len(parts) > 2 and find_closest_name(":".join(parts[:2]).lower() + ":", [ACCOUNT_USER_PREFIX], 90):
        prefix, length = (ACCOUNT_GROUP_PREFIX, 3) if kind == "Group" else (ACCOUNT_USER_PREFIX, 4)
        if not name.startswith(prefix) or len(parts) != length or not all(parts):
            yield f"Write User {ACCOUNT_USER_PREFIX}NAMESPACE:NAME, or Group {ACCOUNT_GROUP_PREFIX}NAMESPACE."
    elif name.startswith((NODE_USER_PREFIX, "system:nodes:")):
        if kind == "Group" or not name.startswith(NODE_USER_PREFIX):
            yield f"Write User {NODE_USER_PREFIX}NAME, or Group system:nodes."
    elif len(parts) == 2:
        for known_kind, known in _SYSTEM_NAMES.items():
            if match := find_closest_name(name.lower(), known, 90):
                yield f"Write {known_kind} {match}."


def _check_api_group(name: str) -> UnmatchableValue | None:
    if "/" in name or name != name.lower() or name == "core" or _VERSION_PATTERN.fullmatch(name):
        suggestion = name.partition("/")[0].lower()
        suggestion = "" if suggestion == "core" or _VERSION_PATTERN.fullmatch(suggestion) else suggestion
        return UnmatchableValue(
            f"No request has the API group {name}.", f'Write "{suggestion}": a group, with no version.'
        )
    if "*" in name and name != "*":
        return UnmatchableValue(
            f"No request has the API group {name}.", "A * matches only on its own: list each group."
        )
    return None


def _check_resource(name: str, part: ResourceRule) -> UnmatchableValue | None:
    fix = ""
    if "*" in name and name != "*":
        fix = "A * matches only on its own: list each resource and subresource, as in pods/status."
    elif (match := _BY_ALIAS.get(name.lower())) and (part.api_groups == ALL or match.api_group in part.api_groups):
        fix = f"Write {match.plural}: the lower-case plural that `kubectl api-resources` shows."
    elif name != name.lower():
        fix = "Write the lower-case plural that `kubectl api-resources` shows, as in pods."
    elif "/" in name and Request("get", resource=name).bypasses_apf:
        return UnmatchableValue(f"Requests for {name} are long-running, and bypass APF.", "Remove it from the rule.")
    elif (known := RESOURCES_BY_PLURAL.get(name)) and _BUILT_IN_GROUPS.issuperset(part.api_groups):
        # Another group, such as metrics.k8s.io, may have a resource of the same name.
        if known.api_group not in part.api_groups:
            message = f"The resource {name} is in none of the rule's API groups."
            return UnmatchableValue(message, f'Add "{known.api_group}" to apiGroups.')
        if not (known.namespaced or part.cluster_scope or name == "namespaces" or part.namespaces == ALL):
            return UnmatchableValue(
                f"The resource {name} is in no namespace.", "Give it a rule with clusterScope: true."
            )
    return UnmatchableValue(f"No request has the resource {name}.", fix) if fix else None


def _check_verbs(part: ResourceRule | PathRule) -> UnmatchableValue | None:
    if can_match(part):
        return None
    if isinstance(part, PathRule):
        names, fix = part.urls, "A non-resource verb is an HTTP method, and paths of resources need a resource rule."
    else:
        names, fix = part.resources, "Subresources cannot be listed, and a Namespace's own requests count as inside it."
    return UnmatchableValue(
        f"No request that APF sees has the verb {' or '.join(part.verbs)} on {' or '.join(names[:8])}.", fix
    )
