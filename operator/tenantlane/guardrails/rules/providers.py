"""Provider-managed objects. Users cannot change them, so findings about them would not be actionable."""

from tenantlane.apf.objects import EXEMPT, FlowSchema, Level
from tenantlane.api.lane import MAX_PRECEDENCE
from tenantlane.lanes.children import get_owner_lane
from tenantlane.lanes.desired_state import LEASE_LEVEL
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.snapshot import Snapshot

OPENSHIFT_LEVEL = "openshift-control-plane-operators"
OPERATOR_LEVEL = "tenantlane-operator"
_AKS_GUARD = "aks-managed-apiserver-guard"


def is_provider_managed(obj: FlowSchema | Level, snapshot: Snapshot) -> bool:
    """A provider-managed schema is still checked for a route to exempt."""
    if isinstance(obj, FlowSchema) and obj.spec.level == OPENSHIFT_LEVEL:
        return obj.name.startswith("openshift-")
    return obj.name in (OPENSHIFT_LEVEL, _AKS_GUARD) or (snapshot.server.eks and obj.name.startswith("eks-"))


def is_platform_level(level: Level, snapshot: Snapshot) -> bool:
    """Whether a provider or tenantlane itself manages the level, so that the user's budget does not apply."""
    is_ours = level.name in (LEASE_LEVEL, OPERATOR_LEVEL) or get_owner_lane(level) == DEFAULT_LANE
    return is_ours or is_provider_managed(level, snapshot)


def is_default_lane_schema(schema: FlowSchema) -> bool:
    """It matches a part of a bootstrap schema at the same precedence, so the rules compare with that schema instead.

    False once it is edited to precede the lanes or to route to exempt.
    """
    spec = schema.spec
    return spec.precedence > MAX_PRECEDENCE and spec.level != EXEMPT and get_owner_lane(schema) == DEFAULT_LANE
