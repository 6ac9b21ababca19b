"""Changes that the API server reverts. Mirrors kubernetes/pkg/registry/flowcontrol/ensurer/strategy.go."""

from tenantlane.apf import bootstrap
from tenantlane.apf.objects import EXEMPT, FlowSchema, Level
from tenantlane.guardrails.rules.finding import Finding, create_finding
from tenantlane.lanes.snapshot import Snapshot

_BOOLEANS = dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True) | dict.fromkeys(
    ("0", "f", "F", "false", "False", "FALSE"), False
)


def get_bootstrap_object(obj: FlowSchema | Level, snapshot: Snapshot) -> FlowSchema | Level | None:
    """Return the bootstrap object of the same kind and name."""
    return (bootstrap.LEVELS if isinstance(obj, Level) else bootstrap.get_schemas(snapshot.server.minor)).get(obj.name)


def is_unedited_bootstrap(obj: FlowSchema | Level, snapshot: Snapshot) -> bool:
    original = get_bootstrap_object(obj, snapshot)
    return original is not None and original.spec == obj.spec


def check_autoupdate(obj: FlowSchema | Level, snapshot: Snapshot) -> Finding | None:
    original = get_bootstrap_object(obj, snapshot)
    managed = _BOOLEANS.get(obj.meta.annotations.get(bootstrap.AUTOUPDATE_ANNOTATION, ""))
    if original is None:
        if not managed:
            return None
        message = (
            f"The API server will delete it: it is not a stock object, but has {bootstrap.AUTOUPDATE_ANNOTATION} "
            "set to true."
        )
        fix = "Remove the annotation."
    else:
        # With no annotation the server keeps an edit, but applying a file keeps the bootstrap annotation.
        reverted = obj.meta.generation <= 1 if managed is None else managed
        if not reverted or original.spec == obj.spec or (isinstance(obj, Level) and obj.name == EXEMPT):
            return None
        message = "The API server will revert this edit of a stock object within a minute."
        fix = f'Add a separate object instead, or set the annotation {bootstrap.AUTOUPDATE_ANNOTATION} to "false".'
    field = ("metadata", "annotations", bootstrap.AUTOUPDATE_ANNOTATION)
    return create_finding("autoupdate-annotation", obj.kind, obj.name, message, fix, *field)
