"""A lane's spec, with its subjects resolved for one cluster."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from tenantlane.apf.identity import Identity, get_identities
from tenantlane.apf.objects import Subject, make_account, make_group, make_user
from tenantlane.api.lane import LaneSpec
from tenantlane.lanes.default_routes import UNEDITED_ROUTES, BootstrapRoute

DEFAULT_LANE = "tenantlane-default"
"""Reserved for the lane that the operator keeps for everyone who has no other."""
DESIRED_STATE_VERSION = 1
"""Increment it when a spec gets different children. A stored lane is then updated, and is not reported as drifted."""


@dataclass(frozen=True)
class ResolvedSpec:
    lane: str
    spec: LaneSpec
    selected_namespaces: tuple[str, ...] = ()
    """The namespaces that the selector matched."""
    is_fence: bool = False
    """Whether it is a fence, whose shares come from the incident reserve."""
    excluded_subjects: tuple[str, ...] = ()
    """The spec's subjects that are protected or claimed by another lane. In the default lane, its protected members."""
    desired_state_version: int = DESIRED_STATE_VERSION
    """Differs from the default only in an applied spec that another release recorded."""
    bootstrap_routes: tuple[BootstrapRoute, ...] = UNEDITED_ROUTES
    """The bootstrap schemas whose LISTs the default lane takes. Other lanes do not use it."""

    @property
    def is_default(self) -> bool:
        return self.lane == DEFAULT_LANE

    @cached_property
    def explicit_subjects(self) -> tuple[Subject, ...]:
        """The subjects that the spec lists explicitly."""
        return self._build_subjects(())

    @cached_property
    def subjects(self) -> tuple[Subject, ...]:
        """The subjects that the lane matches."""
        subjects = (
            self._build_subjects(self.selected_namespaces) if self.selected_namespaces else self.explicit_subjects
        )
        excluded = set(self.excluded_subjects)
        return tuple(s for s in subjects if str(s) not in excluded) if excluded else subjects

    @cached_property
    def identities(self) -> tuple[Identity, ...]:
        return tuple(identity for subject in self.subjects for identity in get_identities(subject))

    def exclude_subjects(self, subjects: set[Subject]) -> Self:
        if not subjects:
            return self
        selected = tuple(name for name in self.selected_namespaces if make_account(name) not in subjects)
        excluded = (str(s) for s in self.explicit_subjects if s in subjects or str(s) in self.excluded_subjects)
        return replace(self, selected_namespaces=selected, excluded_subjects=tuple(excluded))

    def _build_subjects(self, selected: tuple[str, ...]) -> tuple[Subject, ...]:
        listed = self.spec.subjects
        subjects = [
            *map(make_account, (*listed.namespaces, *selected)),
            *(make_account(ref.namespace, ref.name) for ref in listed.service_accounts),
            *map(make_user, listed.users),
            *map(make_group, listed.groups),
        ]
        return tuple(dict.fromkeys(subjects))
