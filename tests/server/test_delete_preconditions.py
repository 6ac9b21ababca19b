"""A DELETE that is based on an outdated read must not remove what another writer has updated since."""

import pytest

from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import run_with_client
from tenantlane.cluster.apply import apply_changes
from tenantlane.cluster.containment_state import read_containment_state
from tenantlane.cluster.containment_writer import FenceChangedError, FenceWriter
from tenantlane.cluster.resources import LANES, LEVELS, RESOURCES_BY_KIND
from tenantlane.containment.containment_lanes import get_active_fences
from tenantlane.lanes.diff import Change, WriteStep
from tenantlane.lanes.snapshot import parse_object
from tests.support.manifests import make_level

EXTENSION = {"metadata": {"annotations": {"tenantlane.io/until": "2100-01-01T00:00:00Z"}}}


def run_operation(cluster, operation):
    return run_with_client(ConnectionOptions(str(cluster.plane.kubeconfig)), operation)


def read_fence(cluster):
    snapshot = run_operation(cluster, read_containment_state).snapshot
    [fence] = get_active_fences(snapshot)
    return fence, snapshot


def delete_fence(cluster, fence, snapshot, *, as_operator):
    def operation(client):
        writer = FenceWriter(client, (lambda write: client.write(*write)) if as_operator else None)
        return writer.delete_fences([fence], snapshot)

    return run_operation(cluster, operation)


def list_remaining(cluster, fence):
    return [obj for obj in (fence.lane, *fence.children) if obj and cluster.find(RESOURCES_BY_KIND[obj.kind], obj.name)]


def set_owners(cluster, fence, owners):
    for child in fence.children:
        cluster.patch(RESOURCES_BY_KIND[child.kind], child.name, {"metadata": {"ownerReferences": owners}})


@pytest.fixture
def fenced_cluster(cluster, name):
    assert cluster.run_cli("contain", f"{name}/runner", "--yes").status == 0
    return cluster


def test_a_stale_deletion_of_a_child_reports_the_conflict_and_the_current_object(cluster, name):
    stale = parse_object(LEVELS.kind, cluster.api.create(make_level(name, 1)))
    cluster.patch(LEVELS, name, {"spec": {"limited": {"nominalConcurrencyShares": 3}}})
    changes = [Change(stale, None, WriteStep.DELETE_LEVEL)]
    result = run_operation(cluster, lambda client: apply_changes(client, lambda w: client.write(*w), changes))
    assert (result.stale, result.applied, [obj.spec.shares for obj in result.present]) == (True, [], [3])
    assert cluster.find(LEVELS, name)


@pytest.mark.parametrize("as_operator", [True, False])
def test_a_new_status_and_adoption_do_not_prevent_deleting_a_fence(fenced_cluster, as_operator):
    cluster = fenced_cluster
    adopted, _ = read_fence(cluster)
    set_owners(cluster, adopted, None)
    fence, snapshot = read_fence(cluster)
    set_owners(cluster, fence, adopted.children[0].meta.owners)
    cluster.patch(LANES, f"{fence.name}/status", {"status": {"observedGeneration": 1}})
    assert read_fence(cluster)[0].lane.meta.resource_version > fence.lane.meta.resource_version
    delete_fence(cluster, fence, snapshot, as_operator=as_operator)
    assert list_remaining(cluster, fence) == []


@pytest.mark.parametrize("has_lane", [True, False])
def test_an_extension_prevents_a_stale_expiry_but_not_a_release(fenced_cluster, has_lane):
    cluster = fenced_cluster
    if not has_lane:
        fence, _ = read_fence(cluster)
        set_owners(cluster, fence, None)
        cluster.delete(LANES, fence.name)
    fence, snapshot = read_fence(cluster)
    objects = list_remaining(cluster, fence)
    cluster.patch(RESOURCES_BY_KIND[fence.primary_object.kind], fence.primary_object.name, EXTENSION)
    with pytest.raises(FenceChangedError, match=fence.primary_object.name):
        delete_fence(cluster, fence, snapshot, as_operator=True)
    assert list_remaining(cluster, fence) == objects
    delete_fence(cluster, fence, snapshot, as_operator=False)
    assert list_remaining(cluster, fence) == []


def test_a_release_keeps_a_lane_that_is_no_longer_a_fence(fenced_cluster):
    fence, snapshot = read_fence(fenced_cluster)
    fenced_cluster.patch(LANES, fence.name, {"metadata": {"labels": {"tenantlane.io/incident": None}}})
    with pytest.raises(FenceChangedError):
        delete_fence(fenced_cluster, fence, snapshot, as_operator=False)
    assert list_remaining(fenced_cluster, fence) == [fence.lane, *fence.children]
