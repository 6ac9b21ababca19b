"""Validate a TenantLane or GuardrailPolicy manifest as its CRD does."""

from typing import Any

from tenantlane.apf import flowcontrol_v1
from tenantlane.apf.meta import Json
from tenantlane.apf.meta_validation import validate_metadata
from tenantlane.apf.names import is_dns_label
from tenantlane.apf.schema_errors import FieldError, validate_fields
from tenantlane.api.lane import LaneSpec
from tenantlane.api.policy import POLICY_NAME, PolicySpec
from tenantlane.api.status import LaneStatus, PolicyStatus
from tenantlane.lanes.lane import Lane


def validate_custom_resource(manifest: Json) -> list[FieldError]:
    if errors := validate_fields(manifest, flowcontrol_v1.Manifest[Any, Any]):
        return errors
    meta, is_lane = (
        flowcontrol_v1.Metadata.model_validate(manifest.get("metadata") or {}),
        manifest["kind"] == Lane.kind,
    )
    errors += validate_metadata(meta)
    if is_lane and not is_dns_label(meta.name or "-"):
        errors.append(FieldError(("metadata", "name"), "must be a DNS label: at most 63 characters, and no dots"))
    if not is_lane and meta.name != POLICY_NAME:
        errors.append(FieldError(("metadata", "name"), f"the only GuardrailPolicy must be named {POLICY_NAME}"))
    spec, status = (LaneSpec, LaneStatus) if is_lane else (PolicySpec, PolicyStatus)
    errors += validate_fields({} if manifest.get("spec") is None else manifest["spec"], spec, "spec")
    if manifest.get("status") is not None:
        errors += validate_fields(manifest["status"], status, "status")
    return errors
