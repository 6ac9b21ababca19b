"""Rules for manifests in files: whether the target API server would accept them."""

from tenantlane.apf import flowcontrol_v1, objects
from tenantlane.apf.meta import Json
from tenantlane.apf.objects import FlowSchema, Level
from tenantlane.apf.schema_errors import FieldError, validate_fields
from tenantlane.apf.server_info import MIN_MINOR_VERSION, REMOVED_IN_MINOR, ServerInfo
from tenantlane.apf.validation import validate_flowcontrol_manifest
from tenantlane.api import base
from tenantlane.api.policy import Policy
from tenantlane.guardrails.rules.finding import Finding, create_finding
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.snapshot import Namespace, Object, parse_object
from tenantlane.lanes.validation import validate_custom_resource

_FLOWCONTROL_VERSIONS = (objects.API_VERSION, *(f"{objects.GROUP}/{version}" for version in REMOVED_IN_MINOR))
_VERSIONS = {
    FlowSchema.kind: _FLOWCONTROL_VERSIONS,
    Level.kind: _FLOWCONTROL_VERSIONS,
    Lane.kind: (base.API_VERSION,),
    Policy.kind: (base.API_VERSION,),
}
_MAX_ERRORS = 10
_REQUIRED_FIELDS = {FlowSchema.kind: "priorityLevelConfiguration", Level.kind: "type", Lane.kind: "subjects"}
_PATCH_HINT = " If the file is a Kustomize patch, lint the output of `kustomize build`."


def is_relevant(api_version: str, kind: str) -> bool:
    """Either the group or the kind suffices, so a typo in the other is reported. FlowIncidents are only records."""
    known_group = api_version.partition("/")[0] in (objects.GROUP, base.GROUP) and kind != "FlowIncident"
    return known_group or kind in _VERSIONS or (api_version, kind) == ("v1", Namespace.kind)


def get_manifest_name(manifest: Json) -> str:
    meta = manifest.get("metadata")
    return str(meta.get("name") or meta.get("generateName") or "") if isinstance(meta, dict) else ""


def _is_possible_patch(manifest: Json) -> bool:
    spec, required = manifest.get("spec") or {}, _REQUIRED_FIELDS.get(str(manifest.get("kind")))
    return "$patch" in manifest or (isinstance(spec, dict) and required is not None and required not in spec)


def validate_manifest(
    manifest: Json, server: ServerInfo, duplicates: list[FieldError]
) -> tuple[Object | None, list[Finding]]:
    """Parse `manifest`; the object is None if the server would reject it. `duplicates` holds duplicate-key errors."""
    kind, version, name = str(manifest.get("kind") or ""), manifest.get("apiVersion"), get_manifest_name(manifest)
    if kind == Namespace.kind:  # only its labels matter here, and other tools validate it
        readable = name and not validate_fields(manifest["metadata"], flowcontrol_v1.Metadata)
        return parse_object(kind, manifest) if readable else None, []
    if kind not in _VERSIONS:
        errors = [FieldError(("kind",), f"must be one of {', '.join(_VERSIONS)}")]
    elif version not in _VERSIONS[kind]:
        errors = [FieldError(("apiVersion",), f"must be {_VERSIONS[kind][0]}")]
    else:
        errors = (
            validate_custom_resource(manifest)
            if version == base.API_VERSION
            else validate_flowcontrol_manifest(manifest, server.minor)
        )
    errors = [*duplicates, *errors][:_MAX_ERRORS]
    fix = "Correct that field." + (_PATCH_HINT if _is_possible_patch(manifest) else "")
    findings = [
        create_finding("invalid", kind, name, f"The API server would refuse {e}.", fix, *e.field) for e in errors
    ]
    removed_in = REMOVED_IN_MINOR.get(str(version).removeprefix(f"{objects.GROUP}/"))
    if removed_in and removed_in <= server.minor:
        message = f"Kubernetes 1.{server.minor} does not serve {version}, which was removed in 1.{removed_in}."
        renamed = kind == Level.kind and removed_in <= REMOVED_IN_MINOR["v1beta2"]
        fix = f"Use {objects.API_VERSION}" + (
            ", and rename assuredConcurrencyShares to nominalConcurrencyShares." if renamed else "."
        )
        if removed_in > MIN_MINOR_VERSION:
            fix += " If the cluster is older, give its version with --kubernetes-version."
        findings.append(create_finding("removed-api", kind, name, message, fix, "apiVersion"))
    return None if errors else parse_object(kind, manifest), findings
