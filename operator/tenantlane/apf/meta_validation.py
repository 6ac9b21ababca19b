"""Validation of object metadata. Mirrors apimachinery/pkg/api/validation/objectmeta.go."""

import re
from collections.abc import Iterator

from tenantlane.apf.flowcontrol_v1 import Metadata, OwnerReference
from tenantlane.apf.names import is_dns_subdomain, is_label_key, is_label_value
from tenantlane.apf.schema_errors import FieldError

_MAX_ANNOTATION_BYTES = 256 * 1024


def validate_metadata(meta: Metadata) -> Iterator[FieldError]:
    """The server ignores a namespace on a cluster-scoped object."""
    if not meta.name and not meta.generateName:
        yield FieldError(("metadata", "name"), "is required")
    for key, value in (("name", meta.name), ("generateName", re.sub("-$", "a", meta.generateName or ""))):
        if value and not is_dns_subdomain(value):
            yield FieldError(("metadata", key), "must be lower-case letters, digits, - and ., at most 253 of them")
    for key, value in (meta.labels or {}).items():
        if not is_label_key(key) or not is_label_value(value or ""):
            yield FieldError(("metadata", "labels", key), "is not a valid label")
    size_bytes = 0
    for key, value in (meta.annotations or {}).items():
        size_bytes += len((key + (value or "")).encode(errors="replace"))
        if not is_label_key(key.lower()):
            yield FieldError(("metadata", "annotations", key), "is not a valid annotation key")
    if size_bytes > _MAX_ANNOTATION_BYTES:
        yield FieldError(("metadata", "annotations"), "may hold at most 256 KiB")
    owners = [owner or OwnerReference() for owner in meta.ownerReferences or ()]
    if not all(o.kind and o.name and o.uid and re.fullmatch("([^/]*/)?[^/]+", o.apiVersion or "") for o in owners):
        yield FieldError(("metadata", "ownerReferences"), "each needs apiVersion, kind, name and uid")
    if len({owner.uid for owner in owners if owner.controller}) > 1:
        yield FieldError(("metadata", "ownerReferences"), "only one may be the controller")
    for index, finalizer in enumerate(meta.finalizers or ()):
        if not is_label_key(finalizer or ""):
            yield FieldError(("metadata", "finalizers", index), "is not a valid finalizer")
