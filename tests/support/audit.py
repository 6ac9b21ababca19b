"""Synthetic audit events, and helpers that compute usage from them."""

import itertools
import json
from datetime import UTC, datetime

from tenantlane.capacity.usage import Usage
from tenantlane.files.audit_log import AuditReader
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tests.support.manifests import make_snapshot

START_TIME = datetime(2026, 5, 1, 10, tzinfo=UTC).timestamp()
LIVE_NAMESPACE = {"kind": "Namespace", "metadata": {"name": "kube-system", "uid": "1"}}
"""A Namespace with a UID, which marks a snapshot as having a cluster's complete namespace list."""
_AUDIT_IDS = itertools.count()


def format_audit_timestamp(seconds):
    return f"{datetime.fromtimestamp(START_TIME + seconds, UTC):%Y-%m-%dT%H:%M:%S.%fZ}"


def make_audit_event(subject, arrival, seconds, verb="get", url=None, code=200, wait=None, **fields):
    """`subject` is NAMESPACE/ACCOUNT or a user name. Without `url`, each request targets a different object."""
    namespace, slash, name = subject.partition("/")
    groups = ["system:serviceaccounts", f"system:serviceaccounts:{namespace}"] if slash else []
    user = f"system:serviceaccount:{namespace}:{name}" if slash else subject
    index = next(_AUDIT_IDS)
    collection = f"/api/v1/namespaces/{namespace if slash else 'default'}/configmaps"
    return {
        "kind": "Event",
        "auditID": f"{index:032x}",
        "stage": "ResponseComplete",
        "requestURI": url or (collection if verb in ("list", "watch", "create") else f"{collection}/object-{index}"),
        "verb": verb,
        "user": {"username": user, "groups": [*groups, "system:authenticated"]},
        "responseStatus": {"metadata": {}, "code": code},
        "requestReceivedTimestamp": format_audit_timestamp(arrival),
        "stageTimestamp": format_audit_timestamp(arrival + seconds),
        "annotations": {} if wait is None else {"apiserver.latency.k8s.io/apf-queue-wait": f"{wait * 1000:f}ms"},
    } | fields


def make_steady_traffic(subject, rate, seconds, verb="get", start=0, duration=30, **options):
    return [
        make_audit_event(subject, start + n / rate, seconds, verb, **options) for n in range(round(rate * duration))
    ]


def format_json_lines(events):
    return "".join(json.dumps(item) + "\n" for item in events)


def write_log(path, events):
    path.write_text(format_json_lines(events))
    return path


def read_log(directory, events, *snapshots):
    return AuditReader([str(write_log(directory / "audit.log", events))], *snapshots).read()


def build_reconciled_snapshot(*manifests, **server):
    return simulate_reconcile(make_snapshot(*manifests, **server))


def compute_usage(directory, events, *manifests, **server):
    snapshot = build_reconciled_snapshot(*manifests, **server)
    return Usage(read_log(directory, events, snapshot), snapshot)
