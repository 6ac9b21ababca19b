"""Resolves the arguments of `release` to fences, and finds the fences that still match those subjects afterwards."""

from collections.abc import Sequence
from typing import NamedTuple

from tenantlane.apf.objects import Subject
from tenantlane.containment.containment_lanes import Fence, get_fence_name
from tenantlane.detection.subjects import format_subject, has_overlap, parse_subject
from tenantlane.errors import ToolError
from tenantlane.lanes.desired_state import parse_lane_name
from tenantlane.lanes.snapshot import Snapshot


class ReleasePlan(NamedTuple):
    fences: list[Fence]
    unfenced_subjects: list[Subject]
    """The subjects that no fence matches."""
    skipped: list[tuple[str, Fence | None]]
    """A message for each requested object that is not removed, with the object if it is a fence."""


def plan_release(
    arguments: Sequence[str], groups: Sequence[Subject], active: list[Fence], snapshot: Snapshot, *, literal: bool
) -> ReleasePlan:
    """An argument is the name of a fence, the name of one of its levels, or a subject."""
    by_name = {} if literal else {fence.name: fence for fence in active}
    selected, subjects = set(), list(groups)
    for argument in arguments:
        if fence := by_name.get(argument) or by_name.get(parse_lane_name(argument)):
            selected.add(fence.name)
        else:
            subjects += _resolve_argument(argument, active, literal=literal)
    selected |= {fence.name for fence in active if fence.subjects and set(fence.subjects) <= set(subjects)}

    release = ReleasePlan([fence for fence in active if fence.name in selected], [], [])
    for subject in dict.fromkeys(subjects):
        name = format_subject(subject)
        matching = [fence for fence in active if any(_can_refer_to(subject, fenced) for fenced in fence.subjects)]
        for fence in (fence for fence in matching if fence.name not in selected):
            release.skipped.append((f"The fence {fence.name} still matches {fence.formatted_subjects}.", fence))
        if matching:
            continue
        if lane := snapshot.lanes.get(get_fence_name(subject)) or snapshot.lanes.get(parse_lane_name(name) or name):
            release.skipped.append((f"TenantLane {lane.name} is not removed: it has no fence label.", None))
        else:
            release.unfenced_subjects.append(subject)
    return release


def _resolve_argument(argument: str, active: list[Fence], *, literal: bool) -> list[Subject]:
    """The fenced subjects that are displayed as `argument`, unless the subject that it parses to is itself fenced."""
    fenced = [subject for fence in active for subject in fence.subjects]
    homonyms = [
        subject for subject in fenced if format_subject(subject) == argument and not (literal and subject.namespace)
    ]
    try:
        subject = parse_subject(argument, literal=literal)
    except ToolError:
        if not homonyms:
            raise
        return homonyms
    return homonyms if homonyms and subject not in fenced else [subject]


def _can_refer_to(given: Subject, fenced: Subject) -> bool:
    """A bare name is a user, but `batch` or `runner` most likely refers to the fenced `batch/runner`."""
    return has_overlap(given, fenced) or (given.kind == "User" and given.name in (fenced.namespace, fenced.name))
