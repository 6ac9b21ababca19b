"""Drift, ownership, suspension and deletion."""

import time

import pytest
import yaml

from tenantlane.cluster.resources import LANES, LEVELS, SCHEMAS
from tenantlane.lanes.desired_state import LEASE_LEVEL, get_level_names
from tests.support.cluster import DEFAULT_CHILD_COUNT, parametrize_versions, wait_until
from tests.support.manifests import make_lane, make_level, make_schema

version = parametrize_versions(pytest.mark.slow)


@pytest.fixture
def get_children(cluster, name, operator):
    """Apply a lane, and return a function that gets its children's specs and labels."""
    cluster.apply(make_lane(name, meta={"labels": {"argocd.argoproj.io/instance": "lanes"}}))
    cluster.wait_for_reason(name)
    return lambda: {key: (o["spec"], o["metadata"]["labels"]) for key, o in cluster.get_children(name).items()}


def get_owner_uids(cluster, name):
    return [
        [owner["uid"] for owner in o["metadata"].get("ownerReferences", ())]
        for o in cluster.get_children(name).values()
    ]


def get_expected_owner_uids(cluster, name):
    return [[cluster.find(LANES, name)["metadata"]["uid"]]] * DEFAULT_CHILD_COUNT


def test_children_have_an_owner_and_only_the_lane_label_and_nothing_has_a_finalizer(cluster, name, get_children):
    assert [labels for _, labels in get_children().values()] == [{"tenantlane.io/lane": name}] * DEFAULT_CHILD_COUNT
    assert get_owner_uids(cluster, name) == get_expected_owner_uids(cluster, name)
    for obj in [cluster.find(LANES, name), *cluster.get_children(name).values()]:
        assert not {"finalizers", "annotations"} & set(obj["metadata"])


def test_every_kind_of_drift_is_repaired(cluster, name, get_children):
    expected = get_children()
    rule = make_schema("x")["spec"]["rules"][0]
    for resource, child, patch in [
        (
            LEVELS,
            f"lane-{name}",
            {"spec": {"limited": {"nominalConcurrencyShares": 50, "borrowingLimitPercent": None}}},
        ),
        (LEVELS, f"lane-{name}", {"spec": {"limited": {"limitResponse": {"type": "Reject", "queuing": None}}}}),
        (SCHEMAS, f"lane-{name}", {"spec": {"rules": [*expected["FlowSchema", f"lane-{name}"][0]["rules"], rule]}}),
        (SCHEMAS, f"lane-{name}.leases", {"spec": {"priorityLevelConfiguration": {"name": "exempt"}}}),
        (SCHEMAS, f"lane-{name}", {"metadata": {"labels": None}}),
        (SCHEMAS, f"lane-{name}", None),
        (SCHEMAS, f"lane-{name}.reviews", None),
        (LEVELS, f"lane-{name}", None),
        (LEVELS, f"lane-{name}.writes", None),
    ]:
        cluster.patch(resource, child, patch) if patch else cluster.delete(resource, child)
        wait_until(get_children, expected)
    wait_until(lambda: cluster.get_level_name(name), f"lane-{name}")
    wait_until(lambda: "was changed by meddler" in cluster.run_kubectl("describe", "tenantlane", name).out, True)


def test_the_lease_level_is_repaired_and_outlives_the_lanes(cluster, name, get_children):
    def get_lease_level():
        level = cluster.find(LEVELS, LEASE_LEVEL)
        return level and (level["spec"], level["metadata"].get("labels"), level["metadata"].get("ownerReferences"))

    expected = get_lease_level()
    for patch in ({"spec": {"limited": {"nominalConcurrencyShares": 1}}}, {"metadata": {"labels": None}}, None):
        cluster.patch(LEVELS, LEASE_LEVEL, patch) if patch else cluster.delete(LEVELS, LEASE_LEVEL)
        wait_until(get_lease_level, expected)
    cluster.delete(LANES, name)
    wait_until(get_children, {})
    assert get_lease_level() == expected


def test_queues_are_never_lowered_in_place(cluster, name, get_children):
    def get_queuing():
        return cluster.find(LEVELS, f"lane-{name}")["spec"]["limited"]["limitResponse"]["queuing"]

    cluster.apply(make_lane(name, queuing={"queues": 16, "handSize": 8}))
    assert "keeps 64 queues" in cluster.wait_for_reason(name)
    assert get_queuing() == {"queues": 64, "handSize": 8, "queueLengthLimit": 500}
    raised = {"queues": 1024, "handSize": 2, "queueLengthLimit": 1}
    cluster.patch(LEVELS, f"lane-{name}", {"spec": {"limited": {"limitResponse": {"queuing": raised}}}})
    wait_until(get_queuing, {"queues": 1024, "handSize": 6, "queueLengthLimit": 500})
    for child in get_level_names(name):
        cluster.delete(LEVELS, child)
    wait_until(lambda: "keeps" in cluster.get_message(name), False)
    assert get_queuing()["queues"] == 16


FOREIGN_OWNER = {"apiVersion": "example.com/v1", "kind": "Other", "name": "o", "uid": "1", "controller": True}


@pytest.mark.parametrize("variant", ["level", "schema", "labelled, but controlled by another"])
def test_a_foreign_object_with_a_childs_name_is_not_modified(cluster, name, operator, variant):
    controlled = make_level(
        f"lane-{name}", meta={"labels": {"tenantlane.io/lane": name}, "ownerReferences": [FOREIGN_OWNER]}
    )
    foreign_object = {"level": make_level(f"lane-{name}"), "schema": make_schema(f"lane-{name}.leases")}.get(
        variant, controlled
    )
    cluster.apply(foreign_object)
    write_count = len(cluster.list_operator_writes())
    cluster.apply(make_lane(name))
    assert foreign_object["metadata"]["name"] in cluster.wait_for_reason(name, "NameTaken")
    assert {resource for _, resource, _ in cluster.list_operator_writes()[write_count:]} <= {
        "tenantlanes",
        "events",
        "guardrailpolicies",
    }
    cluster.api.delete(foreign_object)
    cluster.wait_for_reason(name)


def test_applied_render_output_is_adopted(cluster, name, operator):
    cluster.apply(*yaml.safe_load_all(cluster.run_cli("render", "-", stdin=[make_lane(name)]).out))
    uids = [obj["metadata"]["uid"] for obj in cluster.get_children(name).values()]
    cluster.apply(make_lane(name))
    cluster.wait_for_reason(name)
    assert get_owner_uids(cluster, name) == get_expected_owner_uids(cluster, name)
    assert [obj["metadata"]["uid"] for obj in cluster.get_children(name).values()] == uids


def test_a_suspended_lane_is_not_reconciled_and_keeps_its_readiness(cluster, name, operator, get_children):
    cluster.apply(make_lane(name, suspend=True, shares=9))
    cluster.wait_for_reason(name, "Suspended")
    cluster.delete(SCHEMAS, f"lane-{name}.leases")
    time.sleep(1)
    assert len(get_children()) == DEFAULT_CHILD_COUNT - 1
    assert operator.get_series("tenantlane_lane_ready") == {(name,): 1}
    assert cluster.find(LEVELS, f"lane-{name}")["spec"]["limited"]["nominalConcurrencyShares"] == 1
    cluster.apply(make_lane(name, shares=9))
    cluster.wait_for_reason(name)
    assert len(get_children()) == DEFAULT_CHILD_COUNT


@pytest.mark.parametrize("cascade", ["background", "foreground"])
def test_deleting_a_lane_removes_its_children_and_its_series(cluster, name, operator, get_children, cascade):
    assert cluster.run_kubectl("delete", "tenantlane", name, f"--cascade={cascade}").status == 0
    wait_until(get_children, {})
    wait_until(lambda: name.encode() in operator.get("/metrics")[1], False)


def test_orphans_keep_routing_and_a_new_lane_adopts_them(cluster, name, get_children):
    expected = get_children()
    assert cluster.run_kubectl("delete", "tenantlane", name, "--cascade=orphan").status == 0
    time.sleep(1)
    assert (get_children(), get_owner_uids(cluster, name), cluster.get_level_name(name)) == (
        expected,
        [[]] * DEFAULT_CHILD_COUNT,
        f"lane-{name}",
    )
    cluster.apply(make_lane(name))
    cluster.wait_for_reason(name)
    assert get_owner_uids(cluster, name) == get_expected_owner_uids(cluster, name)


def test_a_lane_that_is_recreated_immediately_owns_its_children(cluster, name, get_children):
    cluster.delete(LANES, name)
    cluster.apply(make_lane(name))
    cluster.wait_for_reason(name, timeout=90)
    wait_until(lambda: get_owner_uids(cluster, name), get_expected_owner_uids(cluster, name))
    wait_until(lambda: cluster.get_level_name(name), f"lane-{name}")
