"""Builders of the manifests and snapshots that tests need."""

from dataclasses import replace
from pathlib import Path

import yaml

from tenantlane.apf.codec import dump_manifest
from tenantlane.apf.meta import Meta
from tenantlane.apf.objects import FlowSchema, Level, LevelSpec, Queuing, Rule, SchemaSpec, Subject, make_account
from tenantlane.apf.server_info import ServerInfo
from tenantlane.lanes.default_lane import BY_POLICY, build_default_lane
from tenantlane.lanes.snapshot import Snapshot, parse_object

ROOT = Path(__file__).parents[2]
CASES = ROOT / "tests" / "cases"
RUNNER = make_account("batch", "runner")
DEFAULT_QUEUING = Queuing(64, 4, 50)


def load_yaml_documents(path):
    return [document for document in yaml.safe_load_all(Path(path).read_text()) if document]


def load_case(name):
    return load_yaml_documents(CASES / f"{name}.yaml")


def make_lane(name, subjects=None, meta=None, **spec):
    metadata = {"name": name, **(meta or {})}
    spec = {"subjects": {"namespaces": [name]} if subjects is None else subjects, **spec}
    return {"apiVersion": "tenantlane.io/v1alpha1", "kind": "TenantLane", "metadata": metadata, "spec": spec}


def make_policy(**spec):
    return {
        "apiVersion": "tenantlane.io/v1alpha1",
        "kind": "GuardrailPolicy",
        "metadata": {"name": "default"},
        "spec": spec,
    }


def make_default_lane(**spec):
    """Build the TenantLane as the operator would, with the fields of `spec` replaced."""
    manifest = build_default_lane(make_snapshot(), BY_POLICY)
    return manifest | {"spec": manifest["spec"] | spec}


def make_namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def make_team(name, **spec):
    """Build a namespace and its lane, so that the lane has no finding on a cluster."""
    return make_namespace(name), make_lane(name, **spec)


def make_schema(name, level="workload-low", precedence=5000, *rules, meta=None):
    """Each of `rules` is a Rule, or a Subject to match all of its requests."""
    rules = tuple(Rule((rule,)) if isinstance(rule, Subject) else rule for rule in rules or [RUNNER])
    manifest = dump_manifest(FlowSchema(Meta(name), SchemaSpec(level, precedence, "ByUser", rules)))
    manifest["metadata"] |= meta or {}
    return manifest


def make_level(name, shares=20, lendable=0, borrowing=0, queuing=DEFAULT_QUEUING, meta=None):
    manifest = dump_manifest(Level(Meta(name), LevelSpec(shares, lendable, borrowing, queuing)))
    manifest["metadata"] |= meta or {}
    return manifest


def make_snapshot(*manifests, live=True, **server):
    snapshot = replace(Snapshot.from_bootstrap(ServerInfo(**server)), live=live)
    return snapshot.with_changes(parse_object(manifest["kind"], manifest) for manifest in manifests)
