"""Find the clients in an audit log that have no lane, and build lanes for them."""

from collections.abc import Container, Iterable, Iterator
from itertools import count

from tenantlane.apf.identity import get_ancestry, get_identities, parse_user_name
from tenantlane.apf.meta import Json
from tenantlane.apf.objects import Subject, make_account
from tenantlane.api.lane import MAX_PRECEDENCE, LaneSpec
from tenantlane.lanes.children import find_by_child_names
from tenantlane.lanes.default_routes import LIST_SCHEMA_NAMES
from tenantlane.lanes.manifests import build_lane_manifest, slugify
from tenantlane.lanes.protected_subjects import check_protected_subjects
from tenantlane.lanes.snapshot import Snapshot

_FALLBACK_SCHEMAS = ("service-accounts", "global-default", "catch-all", *LIST_SCHEMA_NAMES)
_TENANTS_PER_LANE = 8
_DEFAULT_PRECEDENCE: int = LaneSpec.model_fields["precedence"].default


def get_unassigned_tenant(user: str, schema: str | None, snapshot: Snapshot) -> Subject | None:
    """Return the ServiceAccount's namespace or the user, if `schema` is a fallback and a lane is allowed."""
    if schema not in _FALLBACK_SCHEMAS:
        return None
    subject = parse_user_name(user)
    tenant = make_account(subject.namespace) if subject.namespace else subject
    return None if check_protected_subjects([tenant], snapshot) else tenant


def is_namespace_deleted(namespace: str, snapshot: Snapshot) -> bool:
    """Decidable only with a cluster's namespace list, since files may omit namespaces."""
    return bool(namespace) and snapshot.has_all_namespaces and namespace not in snapshot.namespaces


def build_new_lanes(tenants: Iterable[Subject], small: Container[Subject], snapshot: Snapshot) -> dict[str, Json]:
    """Build one lane per tenant, or per group of `small` tenants. Users and ServiceAccounts are grouped separately."""
    lanes: dict[str, Json] = {}

    def add_lane(base_name: str, members: list[Subject], spec: Json) -> None:
        names = _generate_names(base_name)
        name = next(n for n in names if not (n in lanes or n in snapshot.lanes or find_by_child_names(n, snapshot)))
        lanes[name] = build_lane_manifest(name, members, spec)

    grouped: dict[str, list[Subject]] = {}
    for tenant in sorted(tenants):
        precedence = _get_precedence(tenant, snapshot)
        if precedence == _DEFAULT_PRECEDENCE and tenant in small:
            grouped.setdefault("small-tenants" if tenant.namespace else "small-users", []).append(tenant)
        elif precedence <= MAX_PRECEDENCE:
            spec = {} if precedence == _DEFAULT_PRECEDENCE else {"precedence": precedence}
            add_lane(_get_base_name(tenant), [tenant], spec)
    for base_name, members in grouped.items():
        for start in range(0, len(members), _TENANTS_PER_LANE):
            name = base_name if len(members) > 1 else _get_base_name(members[0])
            add_lane(name, members[start : start + _TENANTS_PER_LANE], {})
    return lanes


def _get_precedence(tenant: Subject, snapshot: Snapshot) -> int:
    """Return a precedence after every lane that already matches part of `tenant`, to preserve their routing."""
    (identity,) = get_identities(tenant)
    specs = (lane.applied or lane.desired for lane in snapshot.lanes.values() if not lane.is_fence)
    earlier = (s.spec.precedence for s in specs if s and any(identity in get_ancestry(other) for other in s.identities))
    return max(_DEFAULT_PRECEDENCE, max(earlier, default=0) + 2)


def _get_base_name(tenant: Subject) -> str:
    return slugify(tenant.namespace or tenant.name, 40) or "user"


def _generate_names(base_name: str) -> Iterator[str]:
    yield base_name
    yield from (f"{base_name}-{suffix}" for suffix in count(2))
