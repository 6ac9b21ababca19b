"""The part of an object's metadata that tenantlane reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]

_ANNOTATION_PREFIXES = ("tenantlane.io/", "apf.kubernetes.io/")


@dataclass(frozen=True, slots=True)
class Meta:
    name: str
    uid: str = ""
    resource_version: int = 0
    generation: int = 0
    creation_timestamp: str = ""
    is_deleting: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    owners: tuple[Json, ...] = ()
    last_field_manager: str = ""
    """The field manager that last wrote anything but the status."""

    @property
    def controller(self) -> Json | None:
        for owner in self.owners:
            if owner.get("controller"):
                return owner
        return None


def parse_meta(manifest: Json) -> Meta:
    raw = manifest["metadata"]
    version = raw.get("resourceVersion") or ""
    edits = [entry for entry in raw.get("managedFields") or () if entry and not entry.get("subresource")]
    # Timestamps have a resolution of one second. On a tie prefer the other field manager, which is the one to report.
    last: Json = max(edits, key=lambda e: (e.get("time") or "", e.get("manager") != "tenantlane"), default={})
    return Meta(
        name=raw.get("name") or raw["generateName"],
        uid=raw.get("uid") or "",
        resource_version=int(version) if version.isdecimal() else 0,
        generation=int(raw.get("generation") or 0),
        creation_timestamp=raw.get("creationTimestamp") or "",
        is_deleting=bool(raw.get("deletionTimestamp")),
        labels={key: value or "" for key, value in (raw.get("labels") or {}).items()},
        annotations={
            key: value or ""
            for key, value in (raw.get("annotations") or {}).items()
            if key.startswith(_ANNOTATION_PREFIXES)
        },
        owners=tuple(raw.get("ownerReferences") or ()),
        last_field_manager=last.get("manager") or "",
    )


def find_condition(status: Json | None, condition_type: str) -> Json:
    """Return the condition of type `condition_type`, or an empty dictionary."""
    for entry in (status or {}).get("conditions") or ():
        if entry and entry.get("type") == condition_type:
            return dict(entry)
    return {}
