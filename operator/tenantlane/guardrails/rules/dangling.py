"""The rule for schemas whose priority level does not exist."""

from tenantlane.apf import bootstrap
from tenantlane.apf.names import find_closest_name
from tenantlane.apf.objects import EXEMPT
from tenantlane.apf.request_set import find_example
from tenantlane.guardrails.rules.finding import Finding
from tenantlane.guardrails.rules.precedence_analysis import SchemaContext
from tenantlane.lanes.desired_state import parse_lane_name

_OFFLINE_HINT = (
    " If the level exists elsewhere, add its file or use --live; "
    "if Kustomize renames it, lint the output of `kustomize build`."
)


def check_dangling_schema(context: SchemaContext) -> Finding:
    level, live = context.level, context.snapshot.live
    message = f"Its priority level {level} " + ("does not exist" if live else "is not in these inputs")
    if example := find_example([context.traffic], [context.earlier]):
        matched = context.table.get_matching_schema(example)
        message += f", so {example} goes to {matched.spec.level} by FlowSchema {matched.name}"
    fix = "Create the level, or name one that exists."
    if context.lane:
        fix = "The operator creates the level if the lane is in force. Without an operator, use `tenantlane render`."
    elif other := context.find_displaced(context.precedence, context.traffic):
        fix = f"Delete it: with its level, it would take all the requests of FlowSchema {other.name}."
    elif suggestion := _suggest_level(context):
        fix = f"Did you mean {suggestion}? Name that level, or create {level}."
    fix += "" if live else _OFFLINE_HINT
    return context.create_finding("dangling", message + ".", fix, "priorityLevelConfiguration")


def _suggest_level(context: SchemaContext) -> str | None:
    """A bootstrap or lane level is suggested only for a near-exact match: `workload-medium` is not a typo of one."""
    names = sorted(context.snapshot.levels.keys() - {EXEMPT})
    custom_names = [name for name in names if name not in bootstrap.LEVELS and not parse_lane_name(name)]
    return find_closest_name(context.level, names, 85) or find_closest_name(context.level, custom_names)
