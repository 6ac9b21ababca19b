"""The CustomResourceDefinitions, generated from the models."""

from typing import Any

from tenantlane.apf.meta import Json
from tenantlane.apf.names import DNS_LABEL
from tenantlane.api.base import API_VERSION, GROUP, Model
from tenantlane.api.incident import Incident, IncidentStatus
from tenantlane.api.lane import LANE_KIND, LaneSpec
from tenantlane.api.policy import POLICY_NAME, Policy, PolicySpec
from tenantlane.api.status import DEFAULT_LANE_CONDITION, LaneStatus, PolicyStatus

_READY_JSON_PATH = '.status.conditions[?(@.type=="Ready")]'
_NO_PRUNE_ANNOTATIONS = {  # deleting a CRD deletes every lane
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}
_INITIAL_STATUS = {
    "observedGeneration": -1,
    "conditions": [
        {
            "type": "Ready",
            "status": "Unknown",
            "reason": "Pending",
            "message": "Waiting for the tenantlane operator.",
            "lastTransitionTime": "1970-01-01T00:00:00Z",
        }
    ],
}
_STATUS_SCHEMA = {
    "description": "The state that the operator last observed.",
    "default": _INITIAL_STATUS,
    "x-kubernetes-map-type": "atomic",  # it has one writer, and tracking its fields would slow every write
}


def build_crds() -> list[Json]:
    lane = _build_root_schema(
        "Dedicated priority levels and FlowSchemas for one tenant.",
        _build_schema(LaneSpec) | {"description": "The requests that the lane matches, and its concurrency shares."},
        LaneStatus,
        f"size(self.metadata.name) <= 63 && self.metadata.name.matches('{DNS_LABEL}')",
        "the name must be a DNS label: at most 63 characters, and no dots",
    )
    policy = _build_root_schema(
        "The limits and guardrails for all lanes and FlowSchemas. Without one, the defaults apply.",
        _build_schema(PolicySpec) | {"description": "The limits, and the rules' severities.", "default": {}},
        PolicyStatus,
        f"self.metadata.name == '{POLICY_NAME}'",
        f"the only GuardrailPolicy must be named {POLICY_NAME}",
    )
    lane_columns = [
        _make_column("Shares", "integer", ".spec.shares"),
        _make_column("Precedence", "integer", ".spec.precedence"),
        _make_column("Ready", "string", f"{_READY_JSON_PATH}.status"),
        _make_column("Reason", "string", f"{_READY_JSON_PATH}.reason"),
        _make_column("Seats", "integer", ".status.seats"),
        _make_column("Subjects", "string", ".status.subjects"),
        _make_column("Message", "string", f"{_READY_JSON_PATH}.message") | {"priority": 1},
    ]
    policy_columns = [
        _make_column("Budget", "integer", ".spec.budget.maxShares"),
        _make_column("Used", "integer", ".status.sharesUsed"),
        _make_column("Errors", "integer", ".status.errors"),
        _make_column("Warnings", "integer", ".status.warnings"),
        _make_column("Default-Lane", "string", f'.status.conditions[?(@.type=="{DEFAULT_LANE_CONDITION}")].reason'),
    ]
    return [
        _build_crd(LANE_KIND, "tenantlanes", ["lane", "lanes", "tl"], lane | {"required": ["spec"]}, lane_columns),
        _build_crd(Policy.kind, "guardrailpolicies", ["guardrails"], policy, policy_columns),
        _build_incident_crd(),
    ]


def _build_incident_crd() -> Json:
    """It has no status subresource, so that creating a record takes one write, which matters during a flood."""
    status = _build_schema(IncidentStatus) | {"description": "The record.", "x-kubernetes-map-type": "atomic"}
    schema = _build_object("The record of one incident, written by the operator and by `contain`.", status=status)
    columns = [_make_column(name, "string", f".status.{name.lower()}") for name in ("Phase", "Cause", "Subject")]
    columns.append(_make_column("Summary", "string", ".status.summary") | {"priority": 1})
    crd = _build_crd(Incident.kind, "flowincidents", [], schema, columns)
    del crd["spec"]["versions"][0]["subresources"], crd["spec"]["names"]["shortNames"]
    return crd


def _make_column(name: str, kind: str, path: str) -> Json:
    return {"name": name, "type": kind, "jsonPath": path}


def _build_object(description: str, **properties: Json) -> Json:
    common = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}, "metadata": {"type": "object"}}
    return {"type": "object", "description": description, "properties": common | properties}


def _build_root_schema(description: str, spec: Json, status: type[Model], name_rule: str, name_message: str) -> Json:
    validations = {"x-kubernetes-validations": [{"rule": name_rule, "message": name_message}]}
    return _build_object(description, spec=spec, status=_build_schema(status) | _STATUS_SCHEMA) | validations


def _build_crd(kind: str, plural: str, short_names: list[str], schema: Json, columns: list[Json]) -> Json:
    version = {
        "name": API_VERSION.partition("/")[2],
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [*columns, _make_column("Age", "date", ".metadata.creationTimestamp")],
        "schema": {"openAPIV3Schema": schema},
    }
    names = {"kind": kind, "listKind": f"{kind}List", "plural": plural, "singular": kind.lower()}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{GROUP}", "annotations": _NO_PRUNE_ANNOTATIONS},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": names | {"shortNames": short_names},
            "versions": [version],
        },
    }


def _build_schema(model: type[Model]) -> Json:
    schema = model.model_json_schema()
    return _to_structural(schema, schema.pop("$defs", {}))


def _to_structural(schema: Json, definitions: Json) -> Json:
    """Convert JSON Schema to a CRD's structural schema: inline references, and omit nulls."""
    node: dict[str, Any] = dict(schema)
    if options := node.pop("anyOf", None):
        return _to_structural(options[0] | node, definitions)
    if reference := node.pop("$ref", None):
        return _to_structural(definitions[reference.rpartition("/")[2]] | node, definitions)
    node.pop("title", None)
    node.pop("propertyNames", None)
    if node.get("default", ...) is None:
        del node["default"]
    extra = node.pop("additionalProperties", False)
    if extra is True:
        node["x-kubernetes-preserve-unknown-fields"] = True
    elif extra:
        node["additionalProperties"] = _to_structural(extra, definitions)
    if "items" in node:
        node["items"] = _to_structural(node["items"], definitions)
    for name, raw in node.get("properties", {}).items():
        child = _to_structural(raw, definitions)
        if "$ref" in raw and name not in node.get("required", ()):  # such a model defaults to its fields' defaults
            child["default"] = {key: field["default"] for key, field in child["properties"].items()}
        node["properties"] = node["properties"] | {name: child}
    return node
