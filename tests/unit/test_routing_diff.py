import random
from itertools import pairwise

import pytest

from tenantlane.analysis.routing_diff import RoutingDiffer, diff_routing
from tenantlane.apf.identity import get_ancestry, get_identities
from tenantlane.apf.objects import make_group, make_user
from tenantlane.apf.request import parse_request
from tenantlane.apf.request_set import ExampleRequest
from tenantlane.apf.routing import Routing
from tenantlane.apf.schema_index import SchemaIndex
from tests.support.generators import USERS, generate_rule, generate_url
from tests.support.manifests import make_schema, make_snapshot


@pytest.mark.parametrize("seed", range(10))
def test_every_rerouted_request_is_reported_and_every_example_is_rerouted(seed):
    rng, levels = random.Random(seed), ["workload-high", "system", "gone"]
    pool = [make_schema(f"s{n}", rng.choice(levels), rng.choice([300, 5000]), generate_rule(rng)) for n in range(8)]
    before, after = make_snapshot(*pool[:5]), make_snapshot(*pool[2:])
    old, new = (Routing(snapshot.schemas, snapshot.levels) for snapshot in (before, after))
    changes = diff_routing(before, after)
    for change in changes:
        matched = [
            SchemaIndex(routing, [change.identity]).get_matching_schema(ExampleRequest(change.identity, change.example))
            for routing in (old, new)
        ]
        assert matched == [change.source, change.target]
    for _ in range(1500):
        user_info, request = rng.choice(USERS), parse_request(rng.choice(["GET", "PUT", "DELETE"]), generate_url(rng))
        source, target = (routing.classify(user_info, request).spec.level for routing in (old, new))
        if source != target and not request.bypasses_apf:
            user_identities = {
                node
                for s in (make_user(user_info.name), *map(make_group, user_info.groups))
                for node in get_ancestry(get_identities(s)[0])
            }
            assert any(m.identity in user_identities and (m.origin, m.destination) == (source, target) for m in changes)


@pytest.mark.parametrize("seed", range(5))
def test_incremental_diffs_equal_independent_diffs(seed):
    rng, levels, differ = random.Random(seed), ["workload-high", "system", "gone"], RoutingDiffer()
    snapshots = [
        make_snapshot(*(make_schema(f"s{n}", rng.choice(levels), 300, generate_rule(rng)) for n in range(size)))
        for size in (2, 4, 3, 0, 3)
    ]
    incremental = [differ.diff_snapshots(*pair) for pair in pairwise(snapshots)]
    assert any(incremental)
    assert incremental == [diff_routing(*pair) for pair in pairwise(snapshots)]
