"""Builds a snapshot from a command's paths and flags: the cluster or the bootstrap objects, with files overlaid."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import typer

from tenantlane.apf.objects import FlowSchema, Level, Subject, make_account
from tenantlane.apf.server_info import DEFAULT_VERSION, parse_version
from tenantlane.api.policy import POLICY_NAME, Policy
from tenantlane.cli.output.terminal import print_error
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.errors import ToolError
from tenantlane.files.manifests import Document, InputError, read_manifests
from tenantlane.guardrails.overlay import simulate_apply
from tenantlane.guardrails.rules.finding import Finding
from tenantlane.guardrails.rules.manifest_validation import get_manifest_name, validate_manifest
from tenantlane.lanes.admission import Admission
from tenantlane.lanes.desired_state import parse_lane_name
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.providers import NAMESPACE_PREFIXES
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.snapshot import Namespace, Object, Snapshot

if TYPE_CHECKING:
    from tenantlane.cluster.sync_client import SyncClient


@dataclass
class InputFiles:
    """The parsed contents of the input paths."""

    objects: dict[tuple[str, str], Object] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    errors: list[InputError] = field(default_factory=list)
    documents: dict[tuple[str, str], Document] = field(default_factory=dict)

    @property
    def object_count(self) -> int:
        return sum(kind != Namespace.kind for kind, _ in self.documents)

    @property
    def enables_default_lane(self) -> bool:
        policy = self.objects.get((Policy.kind, POLICY_NAME))
        return isinstance(policy, Policy) and policy.spec.default_lane.enabled

    def find_document(self, kind: str, name: str) -> Document | None:
        """A lane's child maps to the lane's document, and a policy that is in no file to the first lane's."""
        if (kind, name) not in self.documents and kind == Policy.kind:
            return next((document for key, document in self.documents.items() if key[0] == Lane.kind), None)
        if (kind, name) not in self.documents and kind in (FlowSchema.kind, Level.kind):
            return self.documents.get((Lane.kind, parse_lane_name(name)))
        return self.documents.get((kind, name))

    def locate_finding(self, finding: Finding) -> tuple[str, int] | tuple[None, None]:
        if (document := self.find_document(finding.kind, finding.name)) is None:
            return None, None
        return document.file, document.get_line_number(
            finding.field if (finding.kind, finding.name) in self.documents else ("spec",)
        )

    def require_valid(self) -> None:
        """Exit with 2 on an unreadable or invalid object, for commands whose result would be wrong without it."""
        problems = [*self.errors]
        for finding in self.findings:
            if finding.rule == "invalid":
                file, line = self.locate_finding(finding)
                problems.append(InputError(str(file), line, f"{finding.kind} {finding.name}: {finding.message}"))
        for problem in problems:
            print_error(str(problem))
        if problems:
            raise typer.Exit(2)

    def warn_unresolved_selectors(self, snapshot: Snapshot) -> None:
        """Report each unresolved namespace selector, whose accounts the result omits."""
        if any(isinstance(obj, Lane) and obj.has_selector for obj in self.objects.values()):
            for name, result in Admission(snapshot).results.items():
                if result.unresolved:
                    print_error(f"TenantLane {name}: {' '.join(result.notes)}", "note")


@dataclass(frozen=True)
class SnapshotSource:
    connection: ConnectionOptions
    live: bool
    version: str | None = None
    seats: int | None = None
    operator: str | None = None

    def load_base(self, *, measure_seats: bool = True) -> Snapshot:
        """Return the snapshot that files are overlaid on."""
        try:
            version = parse_version(self.version or DEFAULT_VERSION)
        except ValueError as error:
            raise ToolError(str(error)) from error
        snapshot = (
            self.cluster.read_snapshot(seats=measure_seats and not self.seats)
            if self.live
            else Snapshot.from_bootstrap(version)
        )
        server = snapshot.server
        if self.version:
            server = replace(server, minor=version.minor, eks=version.eks or server.eks)
        if self.seats:
            server = replace(server, seats=self.seats, seats_source="given")
        return replace(snapshot, server=server, operator=parse_operator_account(self.operator) or snapshot.operator)

    def load(self, paths: Sequence[str], *, measure_seats: bool = True) -> tuple[Snapshot, InputFiles]:
        """Return the base snapshot with `paths` applied and their lanes reconciled."""
        base = self.load_base(measure_seats=measure_seats)
        if not paths:
            return base, InputFiles()
        files = read_files(paths, base)
        if self.live and not measure_seats and files.enables_default_lane:
            base = self.load_base()  # the default lane's limit needs the CPU count from /metrics
        return simulate_reconcile(simulate_apply(self.with_namespaces(base, files), files.objects.values())), files

    def with_namespaces(self, base: Snapshot, *inputs: InputFiles) -> Snapshot:
        """The base with the cluster's namespaces, if a lane in the files selects any or they add the default lane."""
        if not self.live or base.namespaces:
            return base
        has_selector = any(
            isinstance(obj, Lane) and obj.has_selector for files in inputs for obj in files.objects.values()
        )
        if has_selector:
            return self.cluster.load_namespaces(base)
        # A stored default lane has its excluded namespaces in its status.
        if DEFAULT_LANE not in base.lanes and any(files.enables_default_lane for files in inputs):
            try:
                return self.cluster.load_namespaces(base)
            except ToolError as error:
                prefixes = " and ".join(f"{prefix}*" for prefix in NAMESPACE_PREFIXES)
                print_error(f"The default lane's exclusions omit the namespaces {prefixes} here: {error}", "note")
        return base

    @property
    def cluster(self) -> "SyncClient":
        from tenantlane.cluster.sync_client import SyncClient  # the client's imports would double an offline run

        return SyncClient(self.connection)


def parse_operator_account(text: str | None) -> Subject | None:
    if text is None:
        return None
    namespace, _, name = text.partition("/")
    if not (namespace and name):
        raise ToolError(f"--operator-account must be NAMESPACE/NAME, not {text!r}")
    return make_account(namespace, name)


def read_files(paths: Sequence[str], base: Snapshot, *, allow_empty: bool = False) -> InputFiles:
    manifests = read_manifests(paths)
    files = InputFiles(errors=manifests.errors)
    kustomize_hint = ". With kustomize, pipe in the output of `kustomize build` instead" * bool(
        manifests.kustomizations
    )
    for file in (file for file, edits in manifests.kustomizations.items() if edits):
        print_error(f"{file} edits objects, and is not applied here: pipe in the output of `kustomize build`.", "note")
    for document in manifests.documents:
        key = kind, name = str(document.manifest.get("kind") or ""), get_manifest_name(document.manifest)
        if (first := files.documents.get(key)) and kind != Namespace.kind:
            message = (
                f"{kind} {name} is a duplicate of the one at {first.file}:{first.get_line_number()}, and is left out"
            )
            message += kustomize_hint
            files.errors.append(InputError(document.file, document.get_line_number(), message))
            continue
        files.documents[key] = document
        obj, findings = validate_manifest(document.manifest, base.server, document.duplicate_keys)
        files.findings += findings
        if obj:
            files.objects[key] = obj
    if not files.object_count and not files.errors and not allow_empty:
        message = "no FlowSchema, PriorityLevelConfiguration, TenantLane or GuardrailPolicy was found" + kustomize_hint
        files.errors.append(InputError(", ".join(paths), None, message))
    return files
