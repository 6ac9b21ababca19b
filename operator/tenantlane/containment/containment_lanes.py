"""The active fences. A fence is identified by its label: on a TenantLane or, without one, on plain APF objects."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from tenantlane.apf.meta import Json
from tenantlane.apf.objects import FlowSchema, Level, Subject
from tenantlane.api.timestamps import format_timestamp, parse_timestamp
from tenantlane.detection.subjects import format_subject, get_user_name, normalize_subject
from tenantlane.lanes.children import SHARED_LABEL, Child, get_owner_lane
from tenantlane.lanes.desired_state import LEASE_LEVEL, get_level_names
from tenantlane.lanes.lane import AUTOMATIC_ANNOTATION, INCIDENT_LABEL, Lane
from tenantlane.lanes.manifests import slugify
from tenantlane.lanes.snapshot import Object, Snapshot

_BY, _REASON, _UNTIL = (f"tenantlane.io/{key}" for key in ("by", "reason", "until"))
SETTINGS_ANNOTATIONS = _BY, _REASON, _UNTIL, AUTOMATIC_ANNOTATION


class FenceSettings(NamedTuple):
    """The creator, reason and expiry time of a fence, stored as annotations."""

    by: str = ""
    reason: str = ""
    until: float | None = None
    automatic: bool = False
    """The operator created the fence, and extends it while the client saturates it."""

    @classmethod
    def from_annotations(cls, annotations: Mapping[str, str]) -> Self:
        until, automatic = _parse_time(annotations.get(_UNTIL, "")), annotations.get(AUTOMATIC_ANNOTATION) == "true"
        return cls(annotations.get(_BY, ""), annotations.get(_REASON, ""), until, automatic)

    @property
    def annotations(self) -> dict[str, str]:
        values = (
            self.by,
            self.reason,
            format_timestamp(self.until) if self.until else "",
            "true" if self.automatic else "",
        )
        return {key: value for key, value in zip(SETTINGS_ANNOTATIONS, values, strict=True) if value}


class Fence(NamedTuple):
    name: str
    """The lane's name, which plain objects have in their label."""
    subjects: tuple[Subject, ...]
    lane: Lane | None
    children: tuple[Child, ...]
    """Levels come first."""

    @property
    def primary_object(self) -> Lane | Child:
        """The object that carries the settings annotations."""
        return self.lane or self.children[0]

    @property
    def settings(self) -> FenceSettings:
        return FenceSettings.from_annotations(self.primary_object.meta.annotations)

    @property
    def created_at(self) -> float | None:
        return _parse_time(self.primary_object.meta.creation_timestamp)

    @property
    def levels(self) -> tuple[str, ...]:
        return get_level_names(self.name)

    @property
    def formatted_subjects(self) -> str:
        return ", ".join(map(format_subject, self.subjects)) or "nobody"

    def get_summary(self) -> Json:
        settings = self.settings
        return {
            "name": self.name,
            "subjects": [*map(format_subject, self.subjects)],
            "since": self.primary_object.meta.creation_timestamp or None,
            "until": settings.annotations.get(_UNTIL),
            "by": settings.by or None,
            "reason": settings.reason or None,
            "automatic": settings.automatic,
        }


def get_active_fences(snapshot: Snapshot) -> list[Fence]:
    children: dict[str, list[Child]] = defaultdict(list)
    objects: list[Child] = [*snapshot.levels.values(), *snapshot.schemas.values()]
    for child in objects:
        if INCIDENT_LABEL in child.meta.labels and (name := get_owner_lane(child)):
            children[name].append(child)
    names = {*children, *(name for name, lane in snapshot.lanes.items() if lane.is_fence)}
    fences = []
    for name in sorted(names):
        lane, owned = snapshot.lanes.get(name), children[name]
        resolved_spec = lane and (lane.desired or lane.applied)
        routed = (s for c in owned if isinstance(c, FlowSchema) for rule in c.spec.rules for s in rule.subjects)
        subjects = dict.fromkeys(
            map(normalize_subject, (*(resolved_spec.explicit_subjects if resolved_spec else ()), *routed))
        )
        if lane is None or lane.is_fence:  # a lane that has lost its label is an ordinary one
            fences.append(Fence(name, tuple(subjects), lane, tuple(owned)))
    return fences


def get_fence_name(subject: Subject) -> str:
    identity = f"\0{subject}" if subject.kind == "Group" else get_user_name(subject)
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:8]
    return f"contain-{slugify(f'{subject.namespace}-{subject.name}', 40) or 'user'}-{digest}"


def get_deletion_batches(fences: Iterable[Fence], snapshot: Snapshot) -> list[list[Object]]:
    """The objects to delete, in ordered batches: lanes, so that nothing is repaired, then schemas, then levels.

    The Lease level is deleted with the last schema that references it.
    """
    fences = list(fences)
    children = [child for fence in fences for child in fence.children]
    schemas = {child.name: child for child in children if isinstance(child, FlowSchema)}
    levels: list[Object] = [child for child in children if isinstance(child, Level)]
    referrers = {name for name, schema in snapshot.schemas.items() if schema.spec.level == LEASE_LEVEL}
    shared = snapshot.levels.get(LEASE_LEVEL)
    if shared and SHARED_LABEL in shared.meta.labels and referrers and referrers <= schemas.keys():
        levels.append(shared)
    return [[fence.lane for fence in fences if fence.lane], [*schemas.values()], levels]


def _parse_time(text: str) -> float | None:
    try:
        return parse_timestamp(text)
    except ValueError:
        return None
