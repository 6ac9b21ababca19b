import random

import pytest

from tenantlane.apf import bootstrap
from tenantlane.apf.codec import dump_manifest, parse_level, parse_schema
from tenantlane.apf.server_info import ServerInfo
from tenantlane.guardrails.rules.manifest_validation import validate_manifest
from tests.support.generators import generate_rule
from tests.support.manifests import make_lane, make_level, make_schema


def add_unknown_fields(node):
    if isinstance(node, dict):
        return {**{key: add_unknown_fields(value) for key, value in node.items()}, "novel": 1}
    return list(map(add_unknown_fields, node)) if isinstance(node, list) else node


def get_messages(manifest):
    return [finding.message for finding in validate_manifest(manifest, ServerInfo(), [])[1]]


def test_dump_and_parse_round_trip():
    rng = random.Random(0)
    for rule in (generate_rule(rng) for _ in range(100)):
        assert parse_schema(make_schema("s", "l", 500, rule)).spec.rules == (rule,)
    for bootstrap_level in bootstrap.LEVELS.values():
        assert parse_level(dump_manifest(bootstrap_level)).spec == bootstrap_level.spec


@pytest.mark.parametrize(("manifest", "parse"), [(make_schema("s"), parse_schema), (make_level("l"), parse_level)])
def test_unknown_fields_are_ignored_in_a_live_object_and_rejected_in_a_file(manifest, parse):
    newer = add_unknown_fields(manifest)
    assert parse(newer) == parse(manifest)
    assert len(get_messages(newer)) >= 6
    assert all("novel: unknown field" in message for message in get_messages(newer))


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (make_lane("a", share=4), "spec.share: unknown field (did you mean shares?)"),
        (make_lane("a", nonResourceRules=[{"nonResourceUrls": ["/"]}]), "(did you mean nonResourceURLs?)"),
        (make_lane("a", {"users": [True]}), "spec.subjects.users[0]: must be a string: put it in quotes"),
        (make_level("l", meta={"creationTimestamp": "today"}), "creationTimestamp: must be an RFC 3339 time"),
        (make_level("l", meta={"generation": "1"}), "generation: must be an integer"),
        (
            make_level("l") | {"apiVersion": "flowcontrol.apiserver.k8s.io/v1beta2"},
            "did you mean assuredConcurrencyShares",
        ),
    ],
)
def test_a_wrong_name_or_type_is_reported_at_its_field(manifest, expected):
    assert expected in get_messages(manifest)[0]
