"""The sandbox's test helpers: routing from response headers, writes from the audit log, and status invariants."""

import json
import os
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tenantlane.apf.bootstrap import AUTOUPDATE_ANNOTATION
from tenantlane.apf.meta import find_condition
from tenantlane.apf.moved_limit import MOVED_LIMIT_ANNOTATION
from tenantlane.cluster.resources import INCIDENTS, LANES, LEVELS, POLICIES, SCHEMAS
from tenantlane.errors import ToolError
from tenantlane.files.yaml_dialect import to_yaml
from tenantlane.lanes.desired_state import LEASE_LEVEL
from tenantlane.sandbox.control_plane import ControlPlane
from tenantlane.sandbox.operator import OperatorProcess
from tenantlane.sandbox.process import wait_for
from tests.support.cli import CommandResult, run_cli
from tests.support.manifests import ROOT, load_yaml_documents, make_lane

OLDEST_VERSION = "1.29"
OPERATOR_USER = "system:serviceaccount:tenantlane-system:tenantlane"
OPERATOR_LEASE_PATH = "/apis/coordination.k8s.io/v1/namespaces/tenantlane-system/leases/tenantlane"
OPERATOR_LEVEL = "tenantlane-operator"
DEFAULT_CHILD_COUNT = 6
"""A lane with the default spec has two levels and four schemas."""
WRITE_VERBS = ["create", "update", "patch", "delete", "deletecollection"]
STALLED_REASONS = {
    "OverBudget",
    "ProtectedSubject",
    "Conflict",
    "NameTaken",
    "Shadowed",
    "NeverMatches",
    "NoSubjects",
    "Invalid",
    "TooLarge",
}


def parametrize_versions(*marks):
    """Build a module's `version` fixture. `marks` apply to its run on the oldest version."""
    versions = [pytest.param(None, id="default"), pytest.param(OLDEST_VERSION, marks=marks)]
    return pytest.fixture(scope="module", params=versions)(lambda request: request.param)


def skip_unless_ci(reason):
    """For a missing prerequisite that `.ci/run` installs: under CI the test fails instead."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def format_account_user(namespace, name="runner"):
    return f"system:serviceaccount:{namespace}:{name}"


def wait_until(probe, expected, timeout=30):
    """Poll until `probe()` equals `expected`. On timeout, the assertion shows the difference."""
    try:
        wait_for(lambda: probe() == expected, "", timeout)
    except ToolError:
        assert probe() == expected


@contextmanager
def start_cluster(version=None, *flags, install=True, audit=({"level": "Metadata", "verbs": WRITE_VERBS},)):
    with tempfile.TemporaryDirectory() as directory:
        policy_path, log = Path(directory, "policy.json"), Path(directory, "audit.log")
        policy_path.write_text(json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": audit}))
        base_flags = [f"--audit-policy-file={policy_path}", f"--audit-log-path={log}", "--audit-log-maxsize=1000"]
        base_flags.append("--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
        with ControlPlane(version, [*base_flags, *flags]) as plane:
            cluster = Cluster(plane, log)
            if install:
                plane.install_crds()
                cluster.install_rbac()
            yield cluster


class Cluster:
    def __init__(self, plane, audit_log):
        self.plane, self.api, self.audit_log = plane, plane.api, audit_log
        self._operators = []

    @property
    def minor(self):
        return int(self.api.get("/version")["minor"])

    def install_rbac(self):
        self.apply(
            *load_yaml_documents(ROOT / "deploy" / "namespace.yaml"),
            *load_yaml_documents(ROOT / "deploy" / "operator.yaml"),
        )
        self.operator_token = self.api.create_token("tenantlane-system", "tenantlane")

    def start_operator(self, *flags, port=None, kubeconfig=None, wait=True, for_module=False):
        """Start it with the chart's ServiceAccount. With `port`, it connects through that proxy."""
        kubeconfig = kubeconfig or self.plane.write_kubeconfig(f"operator-{port}", self.operator_token, port)
        operator = OperatorProcess(self.plane, *flags, kubeconfig=kubeconfig)
        if not for_module:
            self._operators.append(operator)
        if wait:
            operator.wait_until_ready()
        return operator

    def reset(self):
        for operator in self._operators:
            operator.process.stop()
        if self._operators:
            self.api.request("DELETE", OPERATOR_LEASE_PATH)
        self._operators.clear()
        for resource in (LANES, POLICIES, INCIDENTS):
            self.api.request("DELETE", resource.path)

        def delete_added_objects():
            added = [
                o
                for o in self.list_apf_objects()
                if o["metadata"].get("annotations", {}).get(AUTOUPDATE_ANNOTATION) is None
            ]
            added = [o for o in added if not o["metadata"]["name"].startswith(OPERATOR_LEVEL)]
            for obj in added:
                self.api.request("DELETE", obj["path"])
            return not added

        wait_for(delete_added_objects, "an empty cluster")

    def release_lease(self):
        """Clear the holder after a SIGKILL, so that the test need not wait for the Lease to expire."""
        self.api.request("PATCH", OPERATOR_LEASE_PATH, {"spec": {"holderIdentity": ""}})

    def list_apf_objects(self):
        return [
            item | {"kind": resource.kind, "path": f"{resource.path}/{item['metadata']['name']}"}
            for resource in (SCHEMAS, LEVELS)
            for item in self.api.get(resource.path)["items"]
        ]

    def apply(self, *manifests):
        for manifest in manifests:
            self.api.apply(manifest)

    def find(self, resource, name):
        response = self.api.request("GET", f"{resource.path}/{name}")
        return None if response.status == 404 else response.json()

    def patch(self, resource, name, body):
        return self.api.request("PATCH", f"{resource.path}/{name}?fieldManager=meddler", body).json()

    def delete(self, resource, name):
        self.api.request("DELETE", f"{resource.path}/{name}").json()

    def get_children(self, lane):
        objects = self.list_apf_objects()
        return {(o["kind"], o["metadata"]["name"]): o for o in objects if _get_lane_label(o) == lane}

    def get_foreign_versions(self):
        """The resourceVersion of each APF object that no lane owns, once every schema has a status."""
        wait_for(
            lambda: all(s.get("status") or _get_lane_label(s) for s in self.api.get(SCHEMAS.path)["items"]),
            "the schemas' status",
        )
        foreign = (
            o for o in self.list_apf_objects() if not _get_lane_label(o) and o["metadata"]["name"] != LEASE_LEVEL
        )
        return {o["path"]: o["metadata"]["resourceVersion"] for o in foreign}

    def run_kubectl(self, *arguments, stdin=()):
        command = [
            self.plane.binary_directory / "kubectl",
            f"--cache-dir={self.plane.directory / 'kubectl'}",
            *map(str, arguments),
        ]
        completed = subprocess.run(
            command, input=to_yaml(stdin), capture_output=True, text=True, env=self.plane.environment, check=False
        )
        return CommandResult(completed.returncode, completed.stdout, completed.stderr)

    def run_cli(self, *arguments, **options):
        return run_cli(*arguments, **{"kubeconfig": self.plane.kubeconfig} | options)

    def get_routing_uids(self, user, method="GET", url="/api/v1/pods", groups=(), api=None):
        headers = [("Impersonate-User", user), *(("Impersonate-Group", name) for name in groups)]
        response_headers = (api or self.api).request(method, url, headers=headers).headers
        return response_headers["X-Kubernetes-PF-FlowSchema-UID"], response_headers["X-Kubernetes-PF-PriorityLevel-UID"]

    def get_route(self, *request, **options):
        """The schema and level that the server's own headers report for a request."""
        uids = self.get_routing_uids(*request, **options)
        names = {obj["metadata"]["uid"]: obj["metadata"]["name"] for obj in self.list_apf_objects()}
        return tuple(map(names.get, uids))

    def get_level_name(self, namespace):
        return self.get_route(format_account_user(namespace))[1]

    def get_reason(self, name):
        """A lane's reason for its current spec, or None. Every call asserts the status invariants."""
        stored = self.find(LANES, name)
        status = stored["status"]
        assert find_condition(status, "Ready")
        if status["observedGeneration"] != stored["metadata"]["generation"]:
            return None
        ready, types = find_condition(status, "Ready"), {entry["type"] for entry in status["conditions"]}
        assert ready["message"]
        assert ready["reason"] == "Suspended" or (ready["status"] == "True") == (ready["reason"] == "Applied")
        assert ("Stalled" in types) == (ready["reason"] in STALLED_REASONS)
        assert ("Reconciling" in types) == (ready["reason"] in ("Pending", "Refused", "Contested"))
        return ready["reason"]

    def wait_for_reason(self, name, reason="Applied", timeout=30):
        """Return the Ready condition's message."""
        wait_until(lambda: self.get_reason(name), reason, timeout)
        return self.get_message(name)

    def get_message(self, name):
        return find_condition(self.find(LANES, name)["status"], "Ready")["message"]

    def get_default_lane_condition(self):
        return find_condition((self.find(POLICIES, "default") or {}).get("status"), "DefaultLane")

    def wait_for_default_lane(self, reason="Applied"):
        """Wait for the policy's DefaultLane condition, and return its message."""
        wait_until(lambda: self.get_default_lane_condition().get("reason"), reason)
        condition = self.get_default_lane_condition()
        assert (condition["status"] == "True") == (reason == "Applied")
        return condition["message"]

    def list_event_reasons(self, kind, name):
        obj = next(filter(None, (self.find(r, name) for r in (SCHEMAS, LEVELS, LANES) if r.kind == kind)))
        event_list = self.api.get(
            f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.uid={obj['metadata']['uid']}"
        )
        return [event["reason"] for event in event_list["items"]]

    def list_operator_writes(self):
        """Every write that the operator has attempted, except to its Lease, as (verb, resource, name)."""
        events = [json.loads(line) for line in self.audit_log.read_text().split("\n")[:-1]]
        events = [e for e in events if e["stage"] == "ResponseComplete" and e["user"].get("username") == OPERATOR_USER]
        writes = [(e["verb"], e["objectRef"]["resource"], e["objectRef"].get("name")) for e in events]
        return [write for write in writes if write[1:] != ("leases", "tenantlane")]

    def diff_against_render(self):
        """The (kind, name) of each object that differs between the cluster and `render` of the Ready lanes."""
        ready = [o for o in self.api.get(LANES.path)["items"] if self.get_reason(o["metadata"]["name"]) == "Applied"]
        if not ready:
            return set()
        names = {o["metadata"]["name"] for o in ready}
        lanes = [
            make_lane(o["metadata"]["name"], meta={"labels": o["metadata"].get("labels")}, **o["spec"]) for o in ready
        ]
        rendered = self.run_cli("render", "-", "--live", "-o", "json", stdin=lanes).json()["items"]
        expected = {(o["kind"], o["metadata"]["name"]): o["spec"] for o in rendered}
        stored = {(o["kind"], o["metadata"]["name"]): o for o in self.list_apf_objects()}
        actual = {
            key: _get_resting_spec(o) for key, o in stored.items() if key in expected or _get_lane_label(o) in names
        }
        return {key for key in expected.keys() | actual.keys() if expected.get(key) != actual.get(key)}

    def assert_converged(self, operator, timeout=40):
        """Every lane is reconciled, the children equal `render`, and the metrics equal `lint` and the statuses."""

        def list_unreconciled_lanes():
            lanes = [item["metadata"]["name"] for item in self.api.get(LANES.path)["items"]]
            return [name for name in lanes if self.get_reason(name) in (None, "Pending", "Refused")]

        def get_differences():
            expected_findings = {
                (f["kind"], f["name"], f["rule"], f["severity"])
                for f in self.run_cli("lint", "-o", "json").json()["findings"]
                if f["rule"] != "unknown-subject"  # lint reads ServiceAccounts too, and the operator does not
            }
            lanes = {
                (o["metadata"]["name"],): self.get_reason(o["metadata"]["name"])
                for o in self.api.get(LANES.path)["items"]
            }
            ready = {(name, float(reason == "Applied")) for name, reason in lanes.items()}
            return (
                expected_findings
                ^ {labels for labels in operator.get_series("tenantlane_finding") if "unknown-subject" not in labels},
                ready ^ set(operator.get_series("tenantlane_lane_ready").items()),
                self.diff_against_render(),
            )

        wait_until(lambda: operator.get("/readyz")[0], 200, timeout)
        wait_until(list_unreconciled_lanes, [], timeout)
        wait_until(get_differences, (set(), set(), set()), timeout)


def is_leader(operator):
    return operator.get_series("tenantlane_leader") == {(): 1.0}


def terminate_operator(operator):
    assert operator.process.stop(signal.SIGTERM) == 0


def _get_resting_spec(obj):
    """The spec with the resting borrowing limit, if the spec's is the one that the annotation records as moved."""
    spec, annotation = obj["spec"], obj["metadata"].get("annotations", {}).get(MOVED_LIMIT_ANNOTATION)
    fields = dict(field.split("=") for field in annotation.split(",")) if annotation else {}
    if fields and int(fields["current"]) == spec["limited"].get("borrowingLimitPercent"):
        return spec | {"limited": spec["limited"] | {"borrowingLimitPercent": int(fields["resting"])}}
    return spec


def _get_lane_label(obj):
    return obj["metadata"].get("labels", {}).get("tenantlane.io/lane")
