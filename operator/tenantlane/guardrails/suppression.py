"""Apply the policy's severity overrides and the objects' ignore annotations to findings."""

from collections.abc import Iterable, Iterator
from itertools import chain

from tenantlane.apf.objects import FlowSchema, Level
from tenantlane.api.policy import PolicySpec
from tenantlane.api.rule_ids import RULE_IDS
from tenantlane.guardrails.rules.finding import Finding, create_finding
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.snapshot import Object, Snapshot

IGNORE_PREFIX = "tenantlane.io/ignore-"
_CONDITIONAL_RULES = ("removed-api", "new-rejections", "unknown-subject")


def apply_policy(findings: Iterable[Finding], snapshot: Snapshot) -> list[Finding]:
    """Return the unsuppressed findings, most severe first."""
    used: set[tuple[str, str, str]] = set()
    remaining = []
    for found in findings:
        suppressor = next(_find_suppressors(found, snapshot), None)
        if suppressor:
            used.add((found.rule, suppressor.kind, suppressor.name))
        else:
            remaining.append(found)
    remaining += _check_unused_ignores(snapshot, used)
    return sorted(_override_severities(remaining, snapshot.policy), key=lambda found: found.sort_key)


def _find_suppressors(found: Finding, snapshot: Snapshot) -> Iterator[Object]:
    """Yield the object and its lane, if they have an ignore annotation with a reason for the rule."""
    if found.rule in ("exempt-route", "invalid") or not (obj := snapshot.find_object(found.kind, found.name)):
        return
    lane = snapshot.lanes.get(get_owner_lane(obj) or "") if isinstance(obj, FlowSchema | Level) else None
    for candidate in (obj, lane):
        if candidate and candidate.meta.annotations.get(IGNORE_PREFIX + found.rule, "").strip():
            yield candidate


def _check_unused_ignores(snapshot: Snapshot, used: set[tuple[str, str, str]]) -> Iterator[Finding]:
    objects: Iterable[Object] = chain(snapshot.schemas.values(), snapshot.levels.values(), snapshot.lanes.values())
    for obj in objects:
        for key, reason in obj.meta.annotations.items():
            rule = key.removeprefix(IGNORE_PREFIX)
            if rule == key or (rule, obj.kind, obj.name) in used:
                continue
            if rule == "exempt-route":
                cause = "only the GuardrailPolicy can allow a route to exempt"
            elif rule == "invalid":
                cause = "the API server would still reject the object"
            elif rule not in RULE_IDS:
                cause = "there is no such rule"
            elif not reason.strip():
                cause = "its value must give a reason"
            elif snapshot.live and rule not in _CONDITIONAL_RULES:
                cause = "the rule finds nothing here"
            else:
                continue  # the finding may depend on objects that are not in the files
            message, field = f"The annotation {key} suppresses nothing: {cause}.", ("metadata", "annotations", key)
            yield create_finding(
                "unused-ignore", obj.kind, obj.name, message, "Correct or remove the annotation.", *field
            )
            break


def _override_severities(findings: Iterable[Finding], policy: PolicySpec) -> Iterator[Finding]:
    for found in findings:
        severity = policy.rules.get(found.rule, found.severity)
        if severity != "disabled":
            yield found._replace(severity=severity)
