import random

import pytest

from tenantlane.capacity.usage_report import build_usage_report
from tests.support.audit import (
    LIVE_NAMESPACE,
    compute_usage,
    format_audit_timestamp,
    make_audit_event,
    make_steady_traffic,
)
from tests.support.manifests import make_lane, make_namespace


@pytest.fixture
def build_report(tmp_path):
    return lambda *inputs, **server: build_usage_report(compute_usage(tmp_path, *inputs, **server))


def test_a_list_flood_ranks_above_a_loop_of_ten_times_as_many_gets(build_report):
    gets = make_steady_traffic("poller/x", 200, 0.001, url="/api/v1/namespaces/a/configmaps/one", duration=15)
    report = build_report([*gets, *make_steady_traffic("batch/x", 20, 2, "list", duration=15, url="/api/v1/pods")])
    assert [(row["name"], row["requests"]) for row in report["namespaces"]] == [("batch", 300), ("poller", 3000)]
    assert report["clients"][0]["peakSeats"] == 40 * 10
    assert {loop["request"] for loop in report["loops"]} == {"list pods", "get configmaps in a"}


def test_a_watch_is_charged_only_while_it_starts_and_its_wait_comes_from_its_end(build_report):
    ended = make_audit_event("a/x", 0, 600, "watch", wait=2)
    started = ended | {"stage": "ResponseStarted", "stageTimestamp": format_audit_timestamp(2.01), "annotations": {}}
    older = make_audit_event("a/x", -500, 700, "watch")
    (client,) = build_report([started, older, ended])["clients"]
    assert (client["requests"], client["seatSeconds"]) == (1, pytest.approx(0.01))
    assert client["waitP99"] == pytest.approx(2, rel=0.02)


def test_only_a_429_from_apf_is_a_rejection_and_it_occupies_no_seat(build_report):
    blocked = {"code": 429, "message": "Cannot evict pod as it would violate the pod's disruption budget."}
    events = [
        make_audit_event("a/x", 0, 15, code=429, wait=15),
        make_audit_event("a/x", 0, 0.25, "create", responseStatus=blocked),
    ]
    (client,) = build_report(events)["clients"]
    assert (client["requests"], client["rejected"], client["seatSeconds"]) == (2, 1, 0.25)


@pytest.mark.parametrize("seed", range(5))
def test_waits_that_the_log_omits_are_estimated_from_the_levels_seats(build_report, seed):
    rng, seat_free_times, events, seat_seconds, now = random.Random(seed), [0.0] * 3, [], 0.0, 0.0
    for _ in range(500):
        now, seconds = now + rng.expovariate(55), rng.uniform(0.02, 0.08)
        start = max(now, seat_free_times.pop(seat_free_times.index(min(seat_free_times))))
        seat_free_times.append(start + seconds)
        seat_seconds += seconds
        events.append(
            make_audit_event(
                "a/x", now, start + seconds - now, wait=start - now if seat_free_times[-1] - now > 0.5 else None
            )
        )
    (client,) = build_report(events, make_lane("a", shares=1, adaptive=False))["clients"]
    assert client["seatSeconds"] == pytest.approx(seat_seconds, rel=0.01)
    assert client["waitP99"] > 0.05


def test_queue_wait_before_a_level_borrows_is_not_charged(build_report):
    seat_free_times, events = [0.0] * 5, [make_audit_event("b/x", 0, 0.01)]
    for n in range(1200):
        arrival = 60 + n / 40
        if min(seat_free_times) > 67 and len(seat_free_times) == 5:
            seat_free_times += [67.0] * 30
        start = max(arrival, seat_free_times.pop(seat_free_times.index(min(seat_free_times))))
        seat_free_times.append(start + 0.5)
        events.append(make_audit_event("a/x", arrival, start + 0.5 - arrival, "patch"))
    assert build_report(events, make_lane("a", adaptive=False))["clients"][0]["seatSeconds"] == pytest.approx(
        600, rel=0.05
    )


def test_requests_in_a_raised_level_are_charged_for_their_execution_time(build_report):
    rng = random.Random(0)
    durations = [rng.uniform(0.1, 0.9) for _ in range(1000)]
    arrivals = [*range(20), *(20 + n / 50 for n in range(980))]
    events = [make_audit_event("a/x", *times) for times in zip(arrivals, durations, strict=True)]
    (client,) = build_report(events, make_lane("a"))["clients"]
    assert client["seatSeconds"] == pytest.approx(sum(durations), rel=0.25)


def test_no_wait_is_estimated_for_a_log_that_predates_the_lane(build_report):
    (client,) = build_report(make_steady_traffic("a/x", 50, 0.2), make_lane("a", shares=1))["clients"]
    assert (client["seatSeconds"], client["waitP99"]) == (pytest.approx(300), 0)


def test_a_lane_is_charged_for_all_of_its_levels(build_report):
    lease = "/apis/coordination.k8s.io/v1/namespaces/a/leases/leader"
    report = build_report(
        [
            make_audit_event("a/x", 0, 1),
            make_audit_event("a/x", 0, 2, "patch"),
            make_audit_event("a/x", 0, 4, "update", lease),
        ],
        make_lane("a"),
    )
    assert len(report["clients"]) == 3
    assert [(row["name"], row["seatSeconds"], row["peakSeats"]) for row in report["lanes"]] == [("a", 7, 3)]
    assert sum(report["overTime"]) * 4 / 40 == pytest.approx(7)


def test_the_report_lists_unassigned_tenants_and_marks_deleted_namespaces(build_report):
    clients = ["a/x", "b/x", "ci-17/x", "ann", "kube-system/dns", "system:node:n1"]
    report = build_report(
        [make_audit_event(subject, 0, 1) for subject in clients],
        make_lane("a"),
        LIVE_NAMESPACE,
        make_namespace("a"),
        make_namespace("b"),
    )
    assert {row["subject"]: row["gone"] for row in report["withoutLane"]} == {
        "b/*": False,
        "ci-17/*": True,
        "ann": False,
    }


@pytest.mark.parametrize(
    "make_events",
    [
        lambda: [make_audit_event("a/x", 3.9 + n / 500, 2, "list") for n in range(100)],
        lambda: make_steady_traffic("a/x", 150, 0.01, duration=15),
        lambda: [
            item | {"sourceIPs": [f"10.0.0.{n % 200}"]}
            for n, item in enumerate(make_steady_traffic("a/x", 10, 1, "list"))
        ],
        lambda: [
            make_audit_event("a/x", 0, 0.001),
            *make_steady_traffic("a/x", 10, 1, url="/api/v1/namespaces/a/configmaps/one"),
        ],
        lambda: make_steady_traffic("a/x", 2, 0.05, "list"),
        lambda: make_steady_traffic("a/x", 40, 0.5, "patch", url="/api/v1/namespaces/a/configmaps/one"),
        lambda: make_steady_traffic("a/x", 10, 0.1, "list", url="/api/v1/pods?limit=500&continue=abc"),
    ],
    ids=[
        "a restart",
        "many objects",
        "200 pods that poll",
        "reads slowed by an overloaded server",
        "polling",
        "writers behind a webhook",
        "one long paged list",
    ],
)
def test_legitimate_traffic_is_not_a_loop(build_report, make_events):
    assert build_report(make_events())["loops"] == []


def test_the_notes_list_the_verbs_missing_from_the_log(build_report):
    (note,) = build_report([make_audit_event("a/x", 0, 0.1, "patch")])["notes"]
    assert "no get request, no list request, no watch request" in note
    assert "write" not in note
