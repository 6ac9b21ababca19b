"""Build TenantLane manifests, for `import` and `contain`."""

import re
from collections.abc import Iterable

from tenantlane.apf.identity import get_identities, identity_to_subject
from tenantlane.apf.meta import Json
from tenantlane.apf.objects import Subject
from tenantlane.api.base import API_VERSION
from tenantlane.lanes.lane import Lane


def slugify(text: str, max_length: int) -> str:
    return re.sub("[^a-z0-9]+", "-", text.lower()).strip("-")[:max_length].rstrip("-")


def build_lane_manifest(
    name: str, subjects: Iterable[Subject], spec: Json, labels: dict[str, str] | None = None
) -> Json:
    fields: dict[str, list[object]] = {}
    for identity in dict.fromkeys(get_identities(subject)[0] for subject in subjects):
        kind, subject_name, namespace = identity_to_subject(identity)
        if kind != "ServiceAccount":
            fields.setdefault(f"{kind.lower()}s", []).append(subject_name)
        elif subject_name == "*":
            fields.setdefault("namespaces", []).append(namespace)
        else:
            fields.setdefault("serviceAccounts", []).append({"namespace": namespace, "name": subject_name})
    metadata = {"name": name, "labels": labels} if labels else {"name": name}
    return {"apiVersion": API_VERSION, "kind": Lane.kind, "metadata": metadata, "spec": {"subjects": fields, **spec}}
