"""Rules for a schema's position in the matching order."""

from tenantlane.apf.identity import ACCOUNTS, Identity, identity_to_subject
from tenantlane.apf.objects import EXEMPT
from tenantlane.apf.request_set import find_example, has_request
from tenantlane.guardrails.rules.exempt import is_allowed
from tenantlane.guardrails.rules.finding import Finding, join_names
from tenantlane.guardrails.rules.precedence_analysis import LAST_SYSTEM_PRECEDENCE, SchemaContext, get_requests
from tenantlane.lanes.providers import SYSTEM_NAMESPACE

_PRECEDENCE_FIELD = "matchingPrecedence"


def check_system_capture(context: SchemaContext) -> Finding | None:
    capture = context.find_capture(context.precedence, context.traffic)
    if capture is None:
        return None
    prefix = "It takes" if context.active else "Once its level exists, it takes"
    message = f"{prefix} {capture.example} from the stock level {capture.level} to {context.level}."
    if allowlist := _format_allowlist_fix(context, context.precedence):
        fix = f"If that is intended, {allowlist}. Otherwise remove what it names in {SYSTEM_NAMESPACE}."
    elif later := context.find_precedence(range(LAST_SYSTEM_PRECEDENCE + 1, LAST_SYSTEM_PRECEDENCE + 4)):
        fix = f"Give it precedence {later}, after the control plane's own schemas."
    else:
        fix = (
            f"Narrow its subjects so that they leave out {identity_to_subject(capture.example.identity)}, or delete it."
        )
    return context.create_finding("captures-system", message, fix, _PRECEDENCE_FIELD)


def _format_allowlist_fix(context: SchemaContext, precedence: int) -> str:
    """Recommend allowlisting the schema's individual system accounts, if it would capture nothing else."""
    accounts: list[Identity] = [i for i in context.traffic if i[:-1] == (*ACCOUNTS, SYSTEM_NAMESPACE)]
    if not accounts or context.find_capture(precedence, context.traffic, get_requests(accounts)):
        return ""
    names = join_names([f"{SYSTEM_NAMESPACE}/{identity[-1]}" for identity in accounts])
    return f"list {names} under allowedSystemSubjects in the GuardrailPolicy"


def check_shadowed_schema(context: SchemaContext) -> Finding | None:
    if context.lane in context.snapshot.lanes or has_request([context.traffic], [context.earlier]):
        return None  # a lane reports this in its own status
    table = context.table
    always_earlier = context.earlier.intersect_boxes(table.select_before(3))  # no precedence is free below 2
    recoverable = find_example([context.traffic], [always_earlier])
    example = recoverable or find_example([context.traffic])
    if example is None:
        return None
    matched = table.get_matching_schema(example, context.earlier)
    message = f"Earlier schemas take all that it matches: {example} goes to FlowSchema {matched.name}."
    fix = "Delete it."
    if recoverable and (context.level != EXEMPT or is_allowed(context)):
        preceding = matched.spec.precedence - 1
        if context.find_displaced(preceding, context.traffic):
            fix = "Delete it, or take its subjects out of the earlier schemas."
        elif precedence := context.find_precedence(range(preceding, preceding - 3, -1)):
            fix = f"Give it precedence {precedence}, or delete it."
        elif context.find_capture(preceding, context.traffic) and (
            allowlist := _format_allowlist_fix(context, preceding)
        ):
            fix = f"Delete it, or {allowlist} and give it precedence {preceding}."
    return context.create_finding("shadowed", message, fix, _PRECEDENCE_FIELD)


def check_precedence_tie(context: SchemaContext) -> Finding | None:
    """Report a tie once: on the hand-written schema or, if both are hand-written, on the one that sorts last."""
    precedence, name = context.precedence, context.schema.name
    conflicts = context.get_conflicts(precedence)
    if context.lane or not conflicts.boxes:
        return None
    conflicts = conflicts.subtract_boxes(
        context.table.select_where(context.shared.is_hand_written).subtract_boxes(context.earlier)
    )
    example = context.find_tie(precedence, conflicts)
    if example is None:
        return None
    other = context.table.get_matching_schema(example, conflicts)
    message = (
        f"It shares precedence {precedence} with FlowSchema {other.name}, so {example} "
        f"goes to {context.table.get_matching_schema(example).spec.level} only by the order of their names."
    )
    direction = -1 if name < other.name else 1
    fix = "Narrow one of the two so that no request matches both, or delete this one."
    if free := context.find_precedence(precedence + direction * step for step in (1, 2, -1, -2)):
        fix = f"Give it precedence {free}, which puts it {'before' if free < precedence else 'after'} {other.name}."
    return context.create_finding("precedence-tie", message, fix, _PRECEDENCE_FIELD)
