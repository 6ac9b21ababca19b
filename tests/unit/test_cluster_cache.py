"""Lists, watch events and write responses can arrive in any order."""

from dataclasses import replace

import pytest

from tenantlane.controllers.cluster_cache import ClusterCache
from tenantlane.lanes.snapshot import DEFAULT_OPERATOR, parse_object
from tests.support.manifests import make_lane, make_level, make_policy

KIND = "PriorityLevelConfiguration"


def make_level_version(version, uid="first"):
    return parse_object(KIND, make_level("l", shares=version, meta={"resourceVersion": str(version), "uid": uid}))


def get_versions(cache):
    return [level.meta.resource_version for level in cache.get_snapshot().levels.values()]


@pytest.fixture
def cache():
    cache = ClusterCache(DEFAULT_OPERATOR)
    cache.replace(KIND, [], 1)
    return cache


def test_a_late_watch_event_does_not_undo_our_own_write(cache):
    cache.put(make_level_version(7))
    cache.put(make_level_version(6))
    assert get_versions(cache) == [7]


def test_a_late_list_does_not_undo_our_own_write(cache):
    cache.put(make_level_version(7))
    cache.replace(KIND, [make_level_version(5)], 6)
    assert get_versions(cache) == [7]


def test_a_list_removes_an_object_whose_deletion_was_missed(cache):
    cache.put(make_level_version(7))
    cache.replace(KIND, [], 8)
    assert get_versions(cache) == []


def test_a_late_response_does_not_restore_a_deleted_object(cache):
    cache.remove(make_level_version(8))
    cache.put(make_level_version(7))
    assert get_versions(cache) == []


def test_a_late_deletion_does_not_remove_a_recreated_object(cache):
    cache.put(make_level_version(9, "second"))
    cache.remove(make_level_version(8))
    assert get_versions(cache) == [9]


def test_after_a_reset_a_list_with_lower_versions_replaces_the_cache(cache):
    cache.put(make_level_version(50))
    cache.remove(make_level_version(51))
    cache.reset()
    cache.replace(KIND, [make_level_version(5)], 5)
    cache.put(make_level_version(6))
    assert get_versions(cache) == [6]


def test_a_response_replaces_a_watch_event_of_the_same_version(cache):
    cache.put(pruned := replace(make_level_version(7), spec=make_level_version(1).spec))
    cache.put(make_level_version(7), is_response=True)
    cache.put(pruned)
    assert cache.get_snapshot().levels["l"] == make_level_version(7)


@pytest.mark.parametrize("manifest", [make_lane("default"), make_policy()], ids=lambda manifest: manifest["kind"])
def test_a_watch_drops_a_new_field_only_with_an_edit(cache, manifest):
    def put_and_get_unknown_fields(version, generation, is_response=False, **fields):
        meta = {"name": "default", "uid": "u", "resourceVersion": str(version), "generation": generation}
        stored = manifest | {"metadata": meta, "spec": manifest["spec"] | fields}
        cache.put(parse_object(stored["kind"], stored), is_response=is_response)
        return {**cache.get_snapshot().lanes, **cache.get_snapshot().policies}["default"].unknown_fields

    assert put_and_get_unknown_fields(2, 1, later=1) == put_and_get_unknown_fields(3, 1) == ("later",)
    assert put_and_get_unknown_fields(4, 2) == ()
    assert put_and_get_unknown_fields(5, 2, later=1) == ("later",)
    assert put_and_get_unknown_fields(6, 2, is_response=True) == ()


def test_a_snapshot_is_immutable(cache):
    cache.put(make_level_version(7))
    snapshot = cache.get_snapshot()
    cache.put(make_level_version(8))
    cache.remove(make_level_version(9))
    assert (snapshot.levels["l"].meta.resource_version, get_versions(cache)) == (7, [])
