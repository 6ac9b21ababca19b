"""The API path of each kind."""

from typing import NamedTuple

from tenantlane.apf import objects
from tenantlane.apf.objects import FlowSchema, Level
from tenantlane.api import base
from tenantlane.api.incident import Incident
from tenantlane.api.policy import Policy
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.snapshot import Namespace


class Resource(NamedTuple):
    kind: str
    api_version: str
    plural: str

    @property
    def path(self) -> str:
        return f"/{'apis' if '/' in self.api_version else 'api'}/{self.api_version}/{self.plural}"

    @property
    def is_custom(self) -> bool:
        """A custom resource's CRD may not be installed."""
        return self.api_version == base.API_VERSION


SCHEMAS = Resource(FlowSchema.kind, objects.API_VERSION, "flowschemas")
LEVELS = Resource(Level.kind, objects.API_VERSION, "prioritylevelconfigurations")
LANES = Resource(Lane.kind, base.API_VERSION, "tenantlanes")
POLICIES = Resource(Policy.kind, base.API_VERSION, "guardrailpolicies")
INCIDENTS = Resource(Incident.kind, base.API_VERSION, "flowincidents")
NAMESPACES = Resource(Namespace.kind, "v1", "namespaces")

RESOURCES_BY_KIND = {resource.kind: resource for resource in (SCHEMAS, LEVELS, LANES, POLICIES, INCIDENTS, NAMESPACES)}
