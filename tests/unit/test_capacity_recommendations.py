import pytest

from tenantlane.capacity.prediction import predict_impact
from tenantlane.capacity.recommendations import compute_suggestion
from tenantlane.capacity.simulation.adaptive_limit import ADAPTIVE_LIMITS_NOTE
from tenantlane.capacity.usage import Usage
from tenantlane.guardrails.evaluator import Evaluator
from tenantlane.guardrails.overlay import simulate_apply
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.snapshot import parse_object
from tests.support.audit import LIVE_NAMESPACE, compute_usage, make_audit_event, make_steady_traffic
from tests.support.manifests import make_lane, make_namespace, make_policy

EVERY_VERB = [make_audit_event("kube-system/x", 0, 0.01, verb) for verb in ("get", "list", "watch", "patch")]
FIXED_LIMITS = make_policy(adaptive={"enabled": False})


@pytest.fixture
def suggest_lanes(tmp_path):
    """Every suggestion must be fully admitted, reject no legitimate request, and be idempotent."""

    def suggest_and_verify(events, *manifests):
        usage = compute_usage(tmp_path, events, *manifests)
        suggestion = compute_suggestion(usage)
        after = simulate_reconcile(
            simulate_apply(usage.snapshot, [parse_object(m["kind"], m) for _, m in suggestion.manifests])
        )
        assert [f for f in Evaluator().evaluate(after).findings if f.severity == "error"] == []
        assert predict_impact(usage.log, usage.snapshot, after).findings == []
        assert compute_suggestion(Usage(usage.log, after)).manifests == []
        return suggestion

    return suggest_and_verify


def get_specs(suggestion):
    return {manifest["metadata"]["name"]: manifest["spec"] for _, manifest in suggestion.manifests}


def test_a_large_tenant_gets_a_sized_lane_and_small_tenants_share_lanes(suggest_lanes):
    small = [item for n in range(10) for item in make_steady_traffic(f"small{n}/x", 1, 0.01)]
    suggestion = suggest_lanes(
        [*small, *make_steady_traffic("big/x", 40, 0.2), make_audit_event("ann", 0, 0.01)],
        make_policy(budget={"maxShares": 5}, adaptive={"enabled": False}),
    )
    assert suggestion.shares == {"ann": 2, "big": 6, "small-tenants": 2, "small-tenants-2": 2}
    assert len(get_specs(suggestion)["small-tenants"]["subjects"]["namespaces"]) == 8
    assert get_specs(suggestion)["default"] == {"budget": {"maxShares": 12}, "adaptive": {"enabled": False}}
    assert get_specs(suggestion)["workload-low"]["limited"]["nominalConcurrencyShares"] == 100 - 12 - 4


def test_a_loop_gets_no_seats_and_neither_do_the_tenants_that_it_slowed(suggest_lanes):
    flood = make_steady_traffic("batch/x", 30, 4, "list", start=10)
    bystander = [
        *make_steady_traffic("shop/x", 10, 0.005, duration=10),
        *make_steady_traffic("shop/x", 10, 3, start=10),
    ]
    assert suggest_lanes([*flood, *bystander]).shares == {"batch": 2, "shop": 2}


def test_a_burst_of_lists_that_slowed_one_another_needs_fewer_shares_than_one_of_slow_lists(suggest_lanes):
    def make_restart(subject, min_seconds):
        return [
            make_audit_event(subject, 0, min_seconds, "list"),
            *(make_audit_event(subject, 5, 0.5, "list") for _ in range(30)),
        ]

    shares = suggest_lanes(make_restart("quick/x", 0.003) + make_restart("slow/x", 0.5), FIXED_LIMITS).shares
    assert (shares["quick"], shares["slow"] > 2) == (2, True)


def test_a_lane_grows_for_the_requests_that_it_rejected_and_keeps_its_other_fields(suggest_lanes):
    events = [*make_steady_traffic("a/x", 10, 0.25, wait=0), *make_steady_traffic("a/x", 20, 0, code=429)]
    labelled = make_lane("a", meta={"labels": {"team": "a"}}, precedence=8000, adaptive=False)
    (_, manifest), _ = suggest_lanes(events, labelled).manifests
    assert manifest == labelled | {"spec": labelled["spec"] | {"shares": 5}}  # 10 seats for reads, for a load of 7.5


def test_a_lane_shrinks_only_on_a_log_that_shows_its_traffic_and_every_verb(suggest_lanes):
    lanes, events = [make_lane("a", shares=30), make_lane("idle", shares=30)], make_steady_traffic("a/x", 5, 0.01)
    assert suggest_lanes(events + EVERY_VERB, *lanes).shares == {"a": 4}
    assert suggest_lanes(events, *lanes).shares == {"a": 30}


@pytest.mark.parametrize("manifests", [[], [FIXED_LIMITS]], ids=["adaptive", "fixed"])
def test_writers_that_only_need_to_borrow_get_a_default_lane(suggest_lanes, manifests):
    suggestion = suggest_lanes(make_steady_traffic("a/x", 40, 0.4, "patch"), *manifests)
    assert get_specs(suggestion)["a"] == {"subjects": {"namespaces": ["a"]}, "shares": 2}


@pytest.mark.parametrize(
    ("rate", "seconds", "duration"), [(40, 0.2, 30), (30, 4, 20), (1200, 0.03, 1)], ids=["steady", "slow", "burst"]
)
def test_no_shares_are_suggested_for_demand_that_the_limiter_serves(suggest_lanes, rate, seconds, duration):
    suggestion = suggest_lanes(make_steady_traffic("a/x", rate, seconds, duration=duration))
    assert (suggestion.shares, suggestion.notes) == ({"a": 2}, [ADAPTIVE_LIMITS_NOTE])


def test_an_adaptive_lane_gets_shares_for_requests_that_time_out_before_a_raise(suggest_lanes):
    events = [make_audit_event("a/x", 0, 1, url=f"/api/v1/nodes/{n}?timeout=1s") for n in range(10)]
    assert suggest_lanes(events).shares == {"a": 5}


def test_a_short_queue_that_overflows_gets_the_default_length_and_no_more_shares(suggest_lanes):
    events = [make_audit_event("a/x", 0, 0.01) for _ in range(400)]
    spec = get_specs(suggest_lanes(events, make_lane("a", queuing={"queueLengthLimit": 50})))["a"]
    assert (spec["shares"], spec["queuing"]) == (2, {"queueLengthLimit": 500})


def test_a_new_lane_is_ordered_after_a_lane_that_matches_part_of_the_tenant(suggest_lanes):
    lists = make_lane("a", resourceRules=[{"verbs": ["list"]}])
    assert get_specs(suggest_lanes([make_audit_event("a/x", 0, 0.01)], lists))["a-2"]["precedence"] == 8502


def test_a_deleted_namespace_gets_no_lane(suggest_lanes):
    assert suggest_lanes(
        [make_audit_event("a/x", 0, 1), make_audit_event("ci-17/x", 0, 1)], LIVE_NAMESPACE, make_namespace("a")
    ).shares == {"a": 2}


def test_a_tenant_that_exceeds_the_maximum_lane_size_gets_only_a_note(suggest_lanes):
    suggestion = suggest_lanes(make_steady_traffic("huge/x", 30, 5, duration=20), FIXED_LIMITS)
    assert (suggestion.shares, suggestion.manifests) == ({}, [])
    assert "Nothing is suggested for huge" in suggestion.notes[0]
