"""The diagnosis of synthetic samples, for the edge cases that the recorded scenarios do not cover."""

import itertools
import random
import shlex
from dataclasses import replace

import pytest

from tenantlane.apf.objects import MovedLimit
from tenantlane.containment.triage_report import build_triage_report
from tenantlane.detection.diagnosis import diagnose_window
from tenantlane.files.recording import load_samples, save_samples
from tenantlane.lanes.children import render_children
from tenantlane.sampling.level_limits import get_observed_limits
from tenantlane.sampling.probe_latency import Baseline, should_fetch_dump
from tenantlane.sampling.recording import ObservedFence, Recording
from tenantlane.sampling.samples import Dump, InFlightRequest, LevelCounts, MetricsScrape, Probe, SampleWindow, Series
from tests.support.cluster import format_account_user
from tests.support.manifests import make_lane, make_policy, make_snapshot

START, SAMPLE_COUNT = 1_800_000_000.0, 12
BASELINE_SECONDS = 0.001
_ARRIVALS = itertools.count(1)


def make_rows(user, running, waiting=0, level="workload-low", **fields):
    """Requests that no earlier dump has shown."""
    row = InFlightRequest(level, "s", user, "list", "/api/v1/pods", 1, False, execution_seconds=0.2)._replace(**fields)
    states = [False] * running + [True] * waiting
    return [row._replace(is_waiting=state, arrival_time=next(_ARRIVALS), wait_seconds=0.5 * state) for state in states]


BURST = make_rows("app", 150)


def make_window(rows_at, slow=0.2, forged=lambda step: [], rejected=0, rate=10):
    """One sample every half second. The server's counters cover only the rows that are not forged."""
    dumps, probes = [], []
    for step in range(SAMPLE_COUNT):
        rows, at = rows_at(step), START + step / 2
        levels = {}
        for name in {row.level for row in rows}:
            states = [row.is_waiting for row in rows if row.level == name]
            levels[name] = LevelCounts(sum(states), states.count(False), step * rate // 2, step * rejected, 0, 0)
        dumps.append(Dump(at, rows + forged(step), 0, {name: counts.in_flight for name, counts in levels.items()}))
        probes.append(Probe(at, BASELINE_SECONDS + slow, levels, 2 * BASELINE_SECONDS + slow))
    return SampleWindow("server", [], dumps, probes, baseline_seconds=BASELINE_SECONDS)


def get_report(samples, **fields):
    return build_triage_report(Recording([samples], **fields))


def get_suspects(result):
    return [suspect["user"] for suspect in result["suspects"]]


def get_advice(result):
    return " ".join(f"{item['text']} {item['command']}" for item in result["advice"])


def make_reading(at, process, rejected):
    labels = {"priority_level": "workload-low", "flow_schema": "s", "reason": "queue-full"}
    rejections = Series("apiserver_flowcontrol_rejected_requests_total", labels, rejected)
    return MetricsScrape(at, [Series("process_start_time_seconds", {}, process), rejections])


def test_rejections_before_the_window_are_not_an_incident():
    result = get_report(SampleWindow("server", [make_reading(0, 1, 9000), make_reading(4, 1, 9000)]))
    assert (result["verdict"], result["cause"]) == ("healthy", "none")
    assert "client-side throttling" in get_advice(result)


def test_counters_of_two_servers_behind_one_address_are_not_subtracted():
    result = get_report(
        SampleWindow(
            "server", [make_reading(0, 1, 0), make_reading(1, 2, 9000), make_reading(2, 1, 0), make_reading(3, 2, 9000)]
        )
    )
    assert result["verdict"] == "healthy"
    assert "several processes" in result["gaps"][0]


def test_one_429_beside_one_idle_client_causes_no_fence():
    samples = make_window(lambda step: make_rows("idle", 1), slow=0)
    result = get_report(replace(samples, scrapes=[make_reading(0, 1, 0), make_reading(4, 1, 1)]))
    assert (result["verdict"], result["fence"]) == ("rejecting", None)
    assert "tenantlane contain" not in get_advice(result)


def test_the_verdict_is_not_healthy_while_others_are_slowed():
    result = get_report(make_window(lambda step: []))
    assert (result["verdict"], result["cause"], result["fence"]) == ("not-apf", "unknown", None)


def test_requests_too_quick_for_any_dump_are_not_called_healthy():
    result = get_report(make_window(lambda step: make_rows("app", 1, verb="get"), slow=0, rate=5000))
    assert (result["verdict"], result["cause"]) == ("crowded", "unknown")
    assert "workload-low runs 5,000 requests a second" in get_advice(result)


def test_suspects_are_ranked_by_seats_and_not_by_request_count():
    result = get_report(make_window(lambda step: make_rows("busy", 12) + make_rows("heavy", 6, seats=10)))
    assert (result["verdict"], result["fence"], get_suspects(result)) == ("crowded", "heavy", ["heavy"])


def test_three_equal_floods_are_all_named_and_the_poller_that_they_slow_is_not():
    result = get_report(
        make_window(lambda step: [row for name in "abc" for row in make_rows(name, 50)] + make_rows("poller", 10))
    )
    assert (result["cause"], get_suspects(result)) == ("loop", ["a", "b", "c"])


def test_one_wide_request_of_another_client_does_not_hide_a_loop():
    assert (
        get_report(make_window(lambda step: make_rows("app", 9) + make_rows("backup", step == 3, seats=100)))["fence"]
        == "app"
    )


def diagnose_flood_with_poller(poller_seats):
    return get_report(make_window(lambda step: make_rows("flood", 60) + make_rows("poller", 5, seats=poller_seats)))


def test_a_slowed_poller_with_overestimated_seats_is_not_fenced_for_a_flood():
    result = diagnose_flood_with_poller(poller_seats=36)
    assert (result["verdict"], result["fence"] != "poller") == ("crowded", True)
    assert result["cause"] in ("loop", "unknown")
    assert diagnose_flood_with_poller(poller_seats=1)["fence"] == "flood"


@pytest.mark.xfail(strict=True, raises=AssertionError, reason="the poller's overestimated seats mask the loop")
def test_a_flood_is_detected_beside_a_poller_with_overestimated_seats():
    result = diagnose_flood_with_poller(poller_seats=36)
    assert (result["cause"], result["fence"], get_suspects(result)) == ("loop", "flood", ["flood"])


def test_pollers_backlogged_by_a_herd_are_not_a_loop():
    herd = [row for n in range(80) for row in make_rows(f"system:node:{n}", 1, level="system")]
    assert get_report(make_window(lambda step: herd[step * 7 :] + make_rows("poller", 30)))["fence"] is None


@pytest.mark.parametrize(
    "rows_at",
    [
        pytest.param(lambda step: BURST[step * 12 :], id="draining"),
        pytest.param(lambda step: BURST, id="hanging"),
        pytest.param(lambda step: make_rows("app", 40) + make_rows("app", step % 2, verb="watch"), id="informers"),
        pytest.param(lambda step: make_rows("app", 2 + step * step), id="growing"),
        pytest.param(lambda step: make_rows("app", 100 + 3 * step), id="growing slowly"),
        pytest.param(lambda step: make_rows("app", (3, 5, 2, 3, 2, 3)[step % 6]), id="wandering"),
        pytest.param(lambda step: make_rows("app", 40, verb="create", execution_seconds=0.01), id="creating"),
        pytest.param(
            lambda step: [r for n in range(25) for r in make_rows("app", 1, path=f"/api/v1/k{n}")], id="paging"
        ),
    ],
)
def test_a_burst_is_not_a_loop(rows_at):
    result = get_report(make_window(rows_at, rate=2000))
    assert result["cause"] != "loop"
    assert "tenantlane contain" not in get_advice(result)


def test_reads_that_wait_on_an_idle_server_are_not_a_loop():
    assert (
        get_report(make_window(lambda step: make_rows("autoscaler", 20, execution_seconds=2), slow=0))["cause"]
        == "unknown"
    )


@pytest.mark.parametrize("seed", range(30))
def test_forged_rows_never_get_their_victim_named(seed):
    rng = random.Random(seed)
    forger_rows, multiplier, seats = rng.choice([1, 3, 150]), rng.choice([1, 2, 40]), rng.choice([1, 100])
    level, legitimate = rng.choice(["workload-low", "lane-shop"]), rng.choice([0, 5, 100])
    samples = make_window(
        lambda step: (
            make_rows("forger", forger_rows) + make_rows("writer", legitimate, verb="patch", execution_seconds=3)
        ),
        forged=lambda step: make_rows("framed", forger_rows * multiplier, level=level, seats=seats),
    )
    assert "framed" not in str(get_report(samples))


def test_a_few_forged_rows_do_not_make_a_loop_of_a_legitimate_burst():
    assert get_report(make_window(lambda step: BURST, forged=lambda step: make_rows("app", 30)))["fence"] is None


def test_with_no_counts_to_check_the_rows_against_there_is_no_loop():
    samples = make_window(lambda step: make_rows("app", 50))
    unchecked = replace(samples, dumps=[dump._replace(in_flight_by_level=None) for dump in samples.dumps])
    assert (get_report(samples)["fence"], get_report(unchecked)["fence"]) == ("app", None)


def test_pollers_that_wait_for_etcd_are_not_a_loop_however_the_link_jitters():
    samples = make_window(lambda step: make_rows("app", 30), slow=0.02)
    probes = [probe._replace(storage_seconds=0.3) for probe in samples.probes]
    assert get_report(replace(samples, probes=probes))["fence"] is None


def test_a_fenced_client_does_not_hide_the_next_one_and_is_reported_with_its_fence():
    fence = ObservedFence({"name": "slow-down", "subjects": ["first"]}, ("lane-slow-down",))
    samples = make_window(lambda step: make_rows("first", 3, 147, level="lane-slow-down") + make_rows("second", 60))
    result = get_report(samples, fences=[fence])
    assert (result["fence"], get_suspects(result), result["fences"][0]["busy"]) == ("second", ["second", "first"], True)
    assert "still saturates lane-slow-down. After fixing it, run: tenantlane release slow-down" in get_advice(result)


def test_a_lane_that_is_only_named_like_a_fence_is_no_fence():
    assert get_report(make_window(lambda step: make_rows("app", 3, 20, level="lane-contain-ers")))["fence"] == "app"


def test_a_fence_with_an_idle_client_is_not_saturated():
    assert not diagnose_window(
        make_window(lambda step: make_rows("first", 1, level="fence"), slow=0), {"fence"}
    ).saturated_fence_levels


def make_undersized_window(slow=0):
    def rows_at(step):
        return [row for n in range(9) for row in make_rows(f"s{n}", n < 3, n >= 3, "lane-ocr", path=f"/api/v1/k{n}")]

    return make_window(rows_at, slow=slow)


def observe_limits(moved_limit=None, policy=None, status_seats=6, has_lane=True, **spec):
    """The limits of the lane `ocr`, whose two levels have 3 nominal seats each by default."""
    lane_manifest = make_lane("ocr", **{"shares": 2} | spec) | {"status": {"seats": status_seats}}
    snapshot = make_snapshot(lane_manifest, make_policy(adaptive=policy or {}))
    lane = snapshot.lanes["ocr"]
    snapshot = snapshot.with_changes(render_children(lane, lane.desired, snapshot), [] if has_lane else [lane])
    snapshot = snapshot.with_changes([replace(snapshot.levels["lane-ocr"], moved_limit=moved_limit)])
    return get_observed_limits(snapshot, snapshot.levels)


@pytest.mark.parametrize(
    ("settings", "slow", "expected", "advises_shares"),
    [
        ({}, 0, "check that the operator is running, has a leader", False),
        ({}, 0.02, "too busy for a raise (added latency: 21 ms)", False),
        ({"policy": {"targetLatencyMilliseconds": 500}}, 0.02, "has spare capacity", False),
        ({"moved_limit": MovedLimit(100, "Latency")}, 0, "Its limit was cut", False),
        ({"moved_limit": MovedLimit(100, "Queueing"), "policy": {"maxSeats": 6}}, 0, "adaptive.maxSeats (6)", False),
        ({"adaptive": False}, 0, "spec.adaptive: false", True),
        ({"suspend": True}, 0, "spec.suspend: true", True),
        ({"policy": {"enabled": False}}, 0, "adaptive.enabled: false", True),
        ({"has_lane": False}, 0, "no operator manages it", True),
        (None, 0, "do not say whether it is adaptive", True),
    ],
)
def test_the_advice_for_an_undersized_lane_names_what_holds_its_limit(settings, slow, expected, advises_shares):
    limits = {} if settings is None else observe_limits(**settings)
    result = get_report(make_undersized_window(slow), lane_shares={"ocr": 2}, limits=limits)
    assert (result["cause"], result["fence"]) == ("undersized", None)
    assert expected in get_advice(result)
    assert ("spec.shares of TenantLane ocr from 2 to 6" in get_advice(result)) == advises_shares


@pytest.mark.parametrize(
    ("status_seats", "measured_seats", "expected"), [(6, None, (48, 3)), (6, 5, (80, 5)), (None, None, (None, None))]
)
def test_a_moved_limit_is_in_seats_by_the_metrics_or_else_by_the_status(status_seats, measured_seats, expected):
    nominal = Series("apiserver_flowcontrol_nominal_limit_seats", {"priority_level": "lane-ocr"}, measured_seats)
    window = replace(make_undersized_window(), scrapes=[MetricsScrape(START, [nominal])] if measured_seats else [])
    result = get_report(window, limits=observe_limits(MovedLimit(1500, "Queueing"), status_seats=status_seats))
    limit = result["servers"][0]["levels"][0]["limit"]
    assert (limit["seats"], limit["restingSeats"], limit["reason"], limit["adaptive"]) == (*expected, "Queueing", True)


def test_the_seats_in_the_status_are_split_exactly_between_unequal_levels():
    """A server of 2,000 seats gives 62 and 16 to 8 and 2 of 259 shares."""
    limits = observe_limits(shares=10, status_seats=78)
    actual = {name: limit.nominal_seats for name, limit in limits.items()}
    assert actual == {"lane-ocr": 62, "lane-ocr.writes": 16, "tenantlane-leases": None}


def test_limits_and_the_baseline_are_saved(tmp_path):
    recording = Recording([make_undersized_window(0.26)], limits=observe_limits(MovedLimit(1500, "Queueing")))
    save_samples(str(tmp_path / "samples.json"), recording)
    assert load_samples(str(tmp_path / "samples.json")) == recording


@pytest.mark.parametrize(
    ("user", "fields", "expected"),
    [
        ("admin", {"level": "exempt", "schema": "exempt"}, "system:masters"),
        ("app", {"level": "exempt", "schema": "hurry"}, "FlowSchema hurry"),
        ("system:kube-controller-manager", {}, "cannot be contained"),
        (format_account_user("kube-system", "agent"), {}, "tenantlane contain kube-system/agent --system-reads"),
    ],
)
def test_a_loop_that_contain_would_reject_is_reported_with_an_alternative(user, fields, expected):
    result = get_report(make_window(lambda step: make_rows(user, 50, **fields)))
    assert (result["cause"], result["fence"]) == ("loop", None)
    assert expected in get_advice(result)


def test_the_guard_of_aks_is_named():
    assert "AKS adds" in get_advice(
        get_report(make_window(lambda step: make_rows("x", 2, 40, level="aks-managed-apiserver-guard")))
    )


@pytest.mark.parametrize(
    ("user", "expected"),
    [
        ("a b; rm -rf $HOME", ["a b; rm -rf $HOME"]),
        ("--yes", ["--", "--yes"]),
        ("team/alice", ["team/alice", "--user"]),
        ("system:serviceaccount:team:alice", ["team/alice"]),
    ],
)
def test_the_advised_command_names_exactly_the_user(user, expected):
    result = get_report(make_window(lambda step: make_rows(user, 50)))
    assert shlex.split(result["advice"][0]["command"]) == ["tenantlane", "contain", *expected]


def test_a_user_named_like_an_account_is_not_given_as_the_fence():
    assert get_report(make_window(lambda step: make_rows("shop/web", 50)))["fence"] is None


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        (make_window(lambda step: make_rows("app", 5), slow=0), False),
        (make_window(lambda step: [], slow=0.2), True),
        (make_window(lambda step: make_rows("app", 3, 1), slow=0), True),
        (make_window(lambda step: make_rows("app", 40), slow=0), True),
        (make_window(lambda step: make_rows("app", 1), slow=0, rejected=1), True),
    ],
)
def test_latency_queues_high_concurrency_and_rejections_are_anomalies(samples, expected):
    assert should_fetch_dump(samples) == expected


def test_network_round_trip_time_is_not_an_anomaly():
    assert not should_fetch_dump(SampleWindow("server", probes=[Probe(START + n, 0.2, {}, 0.21) for n in range(5)]))


def test_a_steady_260_ms_is_added_latency_long_after_the_last_fast_probe():
    baseline = Baseline()
    for second in range(1800):
        baseline.add_sample(BASELINE_SECONDS + 0.26 * (second > 0), START + second)
    samples = replace(make_window(lambda step: [], slow=0.26), baseline_seconds=baseline.seconds)
    [server] = get_report(samples)["servers"]
    assert (server["verdict"], server["othersSlowed"], server["readDelaySeconds"]) == ("not-apf", True, 0.261)
    assert should_fetch_dump(samples)


def test_with_no_fast_probe_only_the_latency_over_300_ms_is_added():
    samples = replace(make_window(lambda step: [], slow=0.5), baseline_seconds=BASELINE_SECONDS + 0.5)
    assert get_report(samples)["servers"][0]["readDelaySeconds"] == 0.202
