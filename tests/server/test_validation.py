"""`invalid` against the server's strict dry run, and the CRDs' own messages."""

import random

import pytest

from tenantlane.apf import bootstrap
from tenantlane.apf.codec import dump_manifest
from tenantlane.apf.objects import PathRule, ResourceRule, Rule, make_account, make_group, make_user
from tenantlane.apf.server_info import ServerInfo
from tenantlane.cluster.resources import LANES
from tenantlane.guardrails.rules.manifest_validation import validate_manifest
from tenantlane.lanes.lane import parse_lane
from tenantlane.sandbox.api import get_collection_path
from tests.support.cluster import parametrize_versions
from tests.support.generators import mutate_manifest
from tests.support.manifests import make_lane, make_level, make_policy, make_schema

version = parametrize_versions()
META = {"labels": {"a.io/b": "c"}, "annotations": {"note": "text"}}
RULE = Rule(
    (make_user("alice"), make_group("devs"), make_account("a", "x")),
    (ResourceRule(("get", "list"), ("apps",), ("pods",), ("a",), False),),
    (PathRule(("get",), ("/a/*",)),),
)
SUBJECTS = {
    "namespaces": ["a"],
    "serviceAccounts": [{"namespace": "a", "name": "x"}],
    "namespaceSelector": {
        "matchLabels": {"a": "b"},
        "matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}],
    },
}
VALID = {
    "schema": make_schema("s", "l", 500, RULE, meta=META),
    "level": make_level("l", 5, 10, 10, meta=META),
    "mandatory schema": dump_manifest(bootstrap.CATCH_ALL),
    "mandatory level": dump_manifest(bootstrap.LEVELS["catch-all"]),
    "exempt level": dump_manifest(bootstrap.LEVELS["exempt"]),
    "lane": make_lane(
        "a",
        SUBJECTS,
        shares=2,
        precedence=8500,
        lendablePercent=1,
        borrowingLimitPercent=1,
        adaptive=True,
        suspend=False,
        queuing={"queues": 256, "handSize": 4, "queueLengthLimit": 5},
        resourceRules=[{"verbs": ["get"], "apiGroups": [""], "resources": ["pods"], "namespaces": ["a"]}],
        nonResourceRules=[{"verbs": ["get"], "nonResourceURLs": ["/a"]}],
    ),
    "policy": make_policy(
        budget={"maxShares": 5},
        adaptive={"enabled": True, "targetLatencyMilliseconds": 50, "maxSeats": 8},
        exempt={"enforcement": "Warn", "allowed": [{"name": "a", "reason": "b"}]},
        rules={"dangling": "info"},
    ),
}


def create_with_dry_run(cluster, manifest):
    response = cluster.api.request(
        "POST", get_collection_path(manifest) + "?dryRun=All&fieldValidation=Strict", manifest
    )
    return response.status in (201, 409), response.body  # 409: valid, and the name already exists


@pytest.mark.parametrize("name", VALID)
def test_invalid_agrees_with_the_strict_dry_run_on_mutations(cluster, name):
    rng, results = random.Random(name), []
    for manifest in [VALID[name], *(mutate_manifest(VALID[name], rng) for _ in range(400))]:
        accepted, body = create_with_dry_run(cluster, manifest)
        _, findings = validate_manifest(manifest, ServerInfo(cluster.minor), [])
        assert accepted == (not findings), (manifest, body, findings)
        results.append(accepted)
    assert results[0]
    assert 5 < sum(results) < 395


def test_the_entropy_limit_equals_the_servers_for_every_hand_size(cluster):
    for hand_size in range(6, 16):
        max_queues = int(2 ** (60 / hand_size))
        for queues in (max_queues - 1, max_queues, max_queues + 1):
            as_lane = create_with_dry_run(cluster, make_lane("a", queuing={"queues": queues, "handSize": hand_size}))[0]
            as_level = make_level("l")
            as_level["spec"]["limited"]["limitResponse"]["queuing"] |= {"queues": queues, "handSize": hand_size}
            assert as_lane == create_with_dry_run(cluster, as_level)[0]


@pytest.mark.parametrize(
    ("manifest", "expected_message"),
    [
        (make_lane("a", {}), "needs at least one subject"),
        (make_lane("a", precedence=9000), "service-accounts matches the requests at 9000"),
        (make_lane("a", precedence=8501), "must be even"),
        (make_lane("a", shares=0), "a level with no shares never runs a request"),
        (make_lane("a", queuing={"queues": 2}), "handSize must not exceed queues"),
        (make_lane("a", queuing={"queues": 1024, "handSize": 8}), "60 bits of entropy"),
        (make_lane("a", queuing={"queues": 10_000_000}), "every queue costs the API server"),
        (make_lane("a", queuing={"queueLengthLimit": 10**6}), "turn 429s into timeouts"),
        (make_lane("a", lendablePercent=50), "must always keep a seat"),
        (make_lane("a", resourceRules=[]), "empty rules match nothing"),
        (make_lane("a.b", {"users": ["x"]}), "must be a DNS label"),
        (make_policy(rules={"danglin": "info"}), "every key must be a rule"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_object_fails_in_kubectl_apply_and_lint_with_the_same_message(cluster, manifest, expected_message):
    result = cluster.run_kubectl("apply", "-f", "-", stdin=[manifest])
    assert result.status == 1
    assert expected_message in result.err
    assert expected_message in validate_manifest(manifest, ServerInfo(), [])[1][0].message


def test_the_servers_defaults_equal_the_models(cluster):
    stored = cluster.api.create(make_lane("a"))
    assert stored["spec"] == parse_lane(make_lane("a")).desired.spec.dump()
    assert cluster.find(LANES, "a")["status"]["observedGeneration"] == -1


def test_kubectl_shows_columns_and_descriptions(cluster):
    cluster.apply(make_lane("a"))
    header, row = (line.split() for line in cluster.run_kubectl("get", "tl").out.splitlines())
    assert (header[:5], row[:5]) == (
        ["NAME", "SHARES", "PRECEDENCE", "READY", "REASON"],
        ["a", "2", "8500", "Unknown", "Pending"],
    )
    assert "Lower matches first" in " ".join(cluster.run_kubectl("explain", "tenantlane.spec.precedence").out.split())
