"""Incidents in the default lane, and those that it would have prevented, on synthetic windows."""

from collections import Counter

import pytest

from tenantlane.apf.identity import impersonate_user
from tenantlane.apf.request import Request
from tenantlane.apf.routing import Routing
from tenantlane.containment.plan import plan_containment
from tenantlane.containment.remediation import plan_remediation
from tenantlane.containment.remediation_types import RemediationState
from tenantlane.containment.triage_report import build_triage_report
from tenantlane.sampling.level_limits import get_observed_limits
from tenantlane.sampling.recording import Recording
from tests.support.audit import build_reconciled_snapshot
from tests.support.cluster import format_account_user
from tests.support.manifests import RUNNER, make_policy
from tests.unit.test_triage import START, get_advice, make_rows, make_window

LEVEL, SCHEMA = "lane-tenantlane-default", "service-account-lists.tenantlane"
NOISY, BYSTANDER = format_account_user("batch"), format_account_user("shop")
ENABLE_COMMAND = """kubectl patch guardrailpolicy default --type=merge -p '{"spec":{"defaultLane":{"enabled":true}}}'"""


def build_snapshot(enabled=True, **spec):
    return build_reconciled_snapshot(
        make_policy(defaultLane={"enabled": enabled}, incidents={"mode": "Contain"}, **spec)
    )


def make_lane_rows(user, running, waiting=0, **fields):
    return make_rows(user, running, waiting, LEVEL, schema=SCHEMA, **fields)


def make_other_reads():
    """More running reads than the default lane has seats, so that no client of it is the server's main load."""
    return [row for n in range(6) for row in make_rows(f"reader-{n}", 1, verb="get", path=f"/api/v1/nodes/{n}")]


def run_autopilot(window, snapshot):
    return plan_remediation([window], RemediationState(snapshot, {}), START + 6)


def get_fenced_subjects(rows_at):
    return [fence.subject for fence in run_autopilot(make_window(rows_at, slow=0), build_snapshot()).fences]


@pytest.mark.parametrize("make_background", [list, make_other_reads], ids=["quiet", "busy"])
@pytest.mark.parametrize(
    ("queued", "bystander_queued", "execution_seconds"),
    [(147, 1, 0.1), (0, 20, 0.1), (40, 2, 5)],
    ids=["flood", "longer-bystander-queue", "slow-lists"],
)
def test_the_client_that_holds_the_seats_is_fenced(make_background, queued, bystander_queued, execution_seconds):
    def make_step_rows(step):
        rows = make_lane_rows(NOISY, 3, queued, execution_seconds=execution_seconds)
        return [*rows, *make_lane_rows(BYSTANDER, 0, bystander_queued), *make_background()]

    assert get_fenced_subjects(make_step_rows) == [RUNNER]


def test_a_client_that_only_queues_behind_hanging_lists_is_not_fenced():
    hanging = make_lane_rows(NOISY, 3, execution_seconds=20)
    assert get_fenced_subjects(lambda step: hanging + make_lane_rows(BYSTANDER, 0, 30)) == []


@pytest.mark.parametrize(("flood_seats", "poller_seats"), [(2, 1), (1, 2)])
def test_a_delayed_poller_with_its_fair_share_of_seats_is_not_fenced(flood_seats, poller_seats):
    assert get_fenced_subjects(
        lambda step: make_lane_rows(NOISY, flood_seats, 147) + make_lane_rows(BYSTANDER, poller_seats, 10)
    ) == [RUNNER]


def test_a_flood_is_fenced_beside_slow_lists_that_hold_most_seats():
    def make_step_rows(step):
        slow_rows = make_lane_rows("backup", 40, execution_seconds=3)
        return make_lane_rows(NOISY, 4, 146) + slow_rows + make_lane_rows(BYSTANDER, 0, 1)

    assert RUNNER in get_fenced_subjects(make_step_rows)


def test_a_flood_that_delays_no_other_client_is_not_fenced():
    assert get_fenced_subjects(lambda step: make_lane_rows(NOISY, 3, 147)) == []


def test_slow_lists_are_not_fenced_once_a_raised_limit_has_emptied_the_queues():
    def make_step_rows(step):
        return make_lane_rows(NOISY, 40, execution_seconds=5) + make_lane_rows(BYSTANDER, step >= 3, step < 3)

    assert get_fenced_subjects(make_step_rows) == []


def test_a_fence_outranks_it():
    plan = plan_containment(RUNNER, build_snapshot(), Counter({SCHEMA: 150}))
    schema = Routing(plan.after.schemas, plan.after.levels).classify(
        impersonate_user(NOISY), Request("list", "", "pods")
    )
    assert (schema.spec.level, plan.exceeds_reserve) == (f"lane-{plan.lane.name}", False)


@pytest.mark.parametrize(
    ("user", "fields", "enabled", "is_expected"),
    [
        (NOISY, {}, False, True),
        (NOISY, {"verb": "watch"}, False, True),
        ("alice", {"level": "global-default", "schema": "global-default"}, False, True),
        (NOISY, {}, True, False),
        (NOISY, {"verb": "get"}, False, False),
        (NOISY, {"schema": "hand-written"}, False, False),
        (format_account_user("cilium"), {}, False, False),
    ],
)
def test_an_incident_says_whether_it_would_have_been_prevented(user, fields, enabled, is_expected):
    window = make_window(lambda step: make_rows(user, 150, **{"schema": "service-accounts"} | fields))
    snapshot = build_snapshot(enabled)
    [record] = run_autopilot(window, snapshot).incident_log.records.values()
    assert record.status.timeline[0].message.endswith(ENABLE_COMMAND) == is_expected
    assert "default lane" not in record.status.summary
    assert (ENABLE_COMMAND in get_advice(build_triage_report(Recording([window]), (), snapshot))) == is_expected


def test_saved_samples_that_have_its_level_do_not_advise_enabling_it():
    window = make_window(lambda step: make_rows(NOISY, 150, schema="service-accounts") + make_lane_rows(BYSTANDER, 1))
    report = build_triage_report(Recording([window]))
    assert (report["cause"], ENABLE_COMMAND in get_advice(report)) == ("loop", False)


@pytest.mark.parametrize("adaptive", [True, False, None], ids=["adaptive", "fixed", "unknown"])
def test_triage_advises_lanes_for_its_clients_and_no_resize(adaptive):
    def make_step_rows(step):
        return [row for n in range(6) for row in make_lane_rows(f"user-{n}", n < 3, n >= 3, path=f"/apis/a/v1/r{step}")]

    limits = {} if adaptive is None else get_observed_limits(build_snapshot(adaptive={"enabled": adaptive}), [LEVEL])
    report = build_triage_report(Recording([make_window(make_step_rows, slow=0)], limits=limits))
    assert (report["cause"], "lanes of their own" in get_advice(report)) == ("undersized", True)
    assert "spec.shares" not in get_advice(report)
