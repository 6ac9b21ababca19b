"""Synchronous wrappers of the cluster reads, for the read-only commands, which have no event loop."""

from tenantlane.apf.identity import User
from tenantlane.apf.resources import ApiResource
from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import run_with_client
from tenantlane.cluster import discovery, snapshot_loader, subject_lookup
from tenantlane.lanes.snapshot import Snapshot


class SyncClient:
    def __init__(self, options: ConnectionOptions) -> None:
        self._options = options

    def read_snapshot(self, *, seats: bool) -> Snapshot:
        return run_with_client(self._options, lambda client: snapshot_loader.read_snapshot(client, seats=seats))

    def load_namespaces(self, snapshot: Snapshot) -> Snapshot:
        return run_with_client(self._options, lambda client: snapshot_loader.load_namespaces(client, snapshot))

    def load_named_subjects(self, snapshot: Snapshot) -> Snapshot:
        return run_with_client(self._options, lambda client: subject_lookup.load_named_subjects(client, snapshot))

    def list_served_resources(self) -> list[ApiResource]:
        return run_with_client(self._options, discovery.list_served_resources)

    def get_caller(self) -> User:
        return run_with_client(self._options, discovery.get_caller)
