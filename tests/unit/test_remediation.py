"""`plan_remediation` over time, on synthetic windows and a fake cluster that applies each change immediately."""

from collections import Counter
from dataclasses import replace

import pytest

from tenantlane.apf.meta import Meta
from tenantlane.apf.objects import MovedLimit
from tenantlane.api.incident import MAX_TIMELINE_ENTRIES, Incident, IncidentStatus, parse_incident
from tenantlane.api.timestamps import format_timestamp
from tenantlane.containment.containment_lanes import (
    FenceSettings,
    get_active_fences,
    get_deletion_batches,
    get_fence_name,
)
from tenantlane.containment.incident_records import IncidentLog
from tenantlane.containment.plan import plan_containment
from tenantlane.containment.policy import RELEASE_COOLDOWN_SECONDS
from tenantlane.containment.remediation import MAX_RETAINED, RETENTION_SECONDS, plan_remediation
from tenantlane.containment.remediation_types import RemediationState
from tenantlane.lanes.desired_state import LEASE_LEVEL
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tenantlane.lanes.snapshot import parse_object
from tenantlane.sampling.samples import Dump, InFlightRequest, LevelCounts, Probe, SampleWindow
from tests.support.cluster import format_account_user
from tests.support.manifests import RUNNER, make_lane, make_policy, make_snapshot

NOISY = format_account_user("batch")
FENCE_LEVEL = f"lane-{get_fence_name(RUNNER)}"


def make_window(now, users=(), delay=0.0, level="workload-low", address="a", schema=None):
    """Each user keeps 60 LISTs in flight, and replaces them every second. `delay` is added to each probe."""
    times, count = [now - ago for ago in range(8, -1, -1)], 60 * len(users)

    def make_rows(at):
        request = "list", "/api/v1/configmaps", 1, False
        return [
            InFlightRequest(level, schema or level, user, *request, at - n / 100, 0.0, n / 100)
            for user in users
            for n in range(60)
        ]

    probes = [Probe(at, 0.001 + delay * (at > times[0]), {level: LevelCounts(0, count, 0, 0, 0, 0)}) for at in times]
    return SampleWindow(
        address, dumps=[Dump(at, make_rows(at), in_flight_by_level={level: count}) for at in times], probes=probes
    )


def make_flood(*users):
    return lambda now: [make_window(now, users or [NOISY], 1.0)]


def make_fenced_windows(now):
    return [make_window(now, [NOISY], level=FENCE_LEVEL)]


def make_idle_windows(now):
    return [make_window(now)]


class FakeCluster:
    def __init__(self, mode="Contain", observe_only=False, incidents=(), **spec):
        self.snapshot = make_snapshot(
            make_policy(incidents={"mode": mode, "fenceSeconds": 60, **dict(incidents)}, **spec)
        )
        self.records, self.detector_state, self.now, self.write_count = {}, {}, 1_800_000_000.0, 0
        self.observe_only = observe_only

    def run(self, windows, seconds=2):
        for _ in range(0, seconds, 2):
            self.now += 2
            state = RemediationState(self.snapshot, self.records, self.detector_state, self.observe_only)
            actions = plan_remediation(windows(self.now), state, self.now)
            patches = [
                *actions.incident_log.patches,
                *(patch for update in actions.fence_updates for patch in update.patches),
            ]
            self.detector_state, self.records = actions.detector_state, IncidentLog(self.records, patches).records
            self.write_count += len(patches) + len(actions.fences) + len(actions.fence_updates)
            for plan in actions.fences:
                self.create_fence(plan)
            for fence, settings, _ in actions.fence_updates:
                self.update_fence(fence, settings)
        return self

    def create_fence(self, plan):
        lane = replace(plan.lane, meta=replace(plan.lane.meta, creation_timestamp=format_timestamp(self.now)))
        self.snapshot = self.snapshot.with_changes([lane, *plan.children])

    def update_fence(self, fence, settings=None):
        if settings:
            self.snapshot = self.snapshot.with_changes(
                [replace(fence.lane, meta=replace(fence.lane.meta, annotations=settings.annotations))]
            )
        else:
            self.snapshot = self.snapshot.with_changes(
                drop=[obj for step in get_deletion_batches([fence], self.snapshot) for obj in step]
            )

    @property
    def fenced_subjects(self):
        return [fence.formatted_subjects for fence in get_active_fences(self.snapshot)]

    @property
    def timelines(self):
        return [(r.status.phase, *(entry.action for entry in r.status.timeline)) for r in self.records.values()]

    @property
    def last_message(self):
        return list(self.records.values())[-1].status.timeline[-1].message


def test_an_idle_cluster_causes_no_writes():
    assert FakeCluster().run(make_idle_windows, 300).write_count == 0


def test_a_slow_server_with_no_suspect_is_an_incident_only_after_the_minimum_duration():
    cluster = FakeCluster().run(lambda now: [make_window(now, delay=0.5)], 100).run(make_idle_windows, 10)
    assert cluster.run(lambda now: [make_window(now, delay=0.5)], 100).write_count == 0
    assert cluster.run(lambda now: [make_window(now, delay=0.5)], 40).timelines == [("Open", "Opened")]
    assert cluster.fenced_subjects == []


def test_a_flood_is_fenced_extended_while_it_lasts_and_released_when_it_is_idle():
    cluster = FakeCluster().run(make_flood(), 6)
    assert (cluster.fenced_subjects, cluster.timelines) == (["batch/runner"], [("Contained", "Opened", "Fenced")])
    [status] = [record.status for record in cluster.records.values()]
    assert status.contained_at - status.started_at == 8, "it started with the window's first dump"
    for _ in range(50):
        assert cluster.run(make_fenced_windows).fenced_subjects == ["batch/runner"]
    assert cluster.run(make_idle_windows, 10).fenced_subjects == ["batch/runner"]
    assert (cluster.run(make_idle_windows, 60).fenced_subjects, cluster.timelines) == (
        [],
        [("Resolved", "Opened", "Fenced", "Extended", "Expired")],
    )


def test_a_raised_fence_with_no_queue_is_extended_while_its_client_exceeds_the_resting_limit():
    def make_windows(now):
        counts = {FENCE_LEVEL: LevelCounts(0, 4, 0, 0, 0, 0)}  # the resting limit is 3 seats
        return [SampleWindow("a", probes=[Probe(now - ago, 0.001, counts) for ago in range(8, -1, -1)])]

    cluster = FakeCluster().run(make_flood(), 6)
    raised = replace(cluster.snapshot.levels[FENCE_LEVEL], moved_limit=MovedLimit(300, "Queueing"))
    cluster.snapshot = cluster.snapshot.with_changes([raised])
    assert cluster.run(make_windows, 100).timelines == [("Contained", "Opened", "Fenced", "Extended")]


def test_a_fence_is_extended_while_its_client_loops_in_the_lease_level():
    cluster = FakeCluster().run(make_flood(), 6)
    cluster.run(lambda now: [make_window(now, [NOISY], level=LEASE_LEVEL, schema=f"{FENCE_LEVEL}.reviews")], 100)
    assert cluster.timelines == [("Contained", "Opened", "Fenced", "Extended")]


def test_a_loop_in_the_lease_level_is_not_fenced():
    cluster = FakeCluster()
    cluster.snapshot = simulate_reconcile(make_snapshot(make_policy(incidents={"mode": "Contain"}), make_lane("batch")))
    cluster.run(lambda now: [make_window(now, [NOISY], 1.0, LEASE_LEVEL, schema="lane-batch.reviews")], 30)
    assert (cluster.fenced_subjects, "a fence routes them there too" in cluster.last_message) == ([], True)


def test_by_default_a_long_flood_costs_one_record_and_a_few_writes():
    cluster = FakeCluster("Record").run(make_flood(), 200)
    assert "would have been fenced" in cluster.last_message
    cluster.run(make_idle_windows, 40).run(make_flood(), 20).run(make_idle_windows, 200)
    assert (cluster.fenced_subjects, cluster.timelines) == (
        [],
        [("Resolved", "Opened", "HeldBack", "Ended", "Reopened", "Ended")],
    )
    assert cluster.write_count == 5
    assert len(cluster.run(make_flood(), 6).records) == 2


def test_an_incident_lasts_while_the_server_is_too_slow_to_prove_the_loop_again():
    def make_single_dump_flood(user):
        return lambda now: [replace(window, dumps=window.dumps[-1:]) for window in make_flood(user)(now)]

    cluster = FakeCluster("Record").run(make_flood(), 6).run(make_single_dump_flood(NOISY), 60)
    assert cluster.timelines == [("Open", "Opened", "HeldBack")]
    assert cluster.run(make_single_dump_flood(format_account_user("other")), 20).timelines == [
        ("Resolved", "Opened", "HeldBack", "Ended")
    ]


def make_ramp_up_windows(now):
    [window] = make_flood()(now)
    return [replace(window, dumps=[dump._replace(rows=dump.rows[: 6 * n]) for n, dump in enumerate(window.dumps)])]


def make_informer_windows(now):
    [window] = make_flood()(now)
    window.dumps[0].rows[0] = window.dumps[0].rows[0]._replace(verb="watch")
    return [window]


@pytest.mark.parametrize("start", [make_ramp_up_windows, make_informer_windows])
def test_the_peak_of_a_rollout_is_not_fenced_but_a_loop_that_began_like_one_is(start):
    assert FakeCluster().run(start, 6).run(make_flood(), 16).run(make_idle_windows, 30).write_count == 0
    assert FakeCluster().run(start, 6).run(make_flood(), 24).fenced_subjects == ["batch/runner"]
    assert FakeCluster().run(start, 6).run(make_idle_windows, 60).run(make_flood(), 4).fenced_subjects == [
        "batch/runner"
    ]
    assert FakeCluster().run(start, 6).run(make_flood(format_account_user("other")), 4).fenced_subjects == [
        "other/runner"
    ]


def test_one_flood_on_two_servers_is_one_incident_that_names_both():
    cluster = FakeCluster("Record").run(lambda now: [make_window(now, [NOISY], 1.0, address=name) for name in "ab"], 6)
    assert [record.status.evidence.servers for record in cluster.records.values()] == [["a", "b"]]


@pytest.mark.parametrize(
    ("settings", "windows", "expected"),
    [
        ({}, lambda now: [make_window(now, [NOISY])], "no other client is affected"),
        ({}, make_flood(format_account_user("kube-system", "agent")), "--system-reads"),
        ({}, make_flood("system:kube-scheduler"), "is protected"),
        ({"protectedSubjects": {"namespaces": ["batch"]}}, make_flood(), "protectedSubjects"),
        ({"protectedSubjects": {"groups": ["sre"]}}, make_flood("bob"), "may be in a group"),
        ({"incidents": {"maxFences": 0}}, make_flood(), "maxFences"),
        ({"budget": {"incidentShares": 0}}, make_flood(), "budget.incidentShares is exhausted (0 of 0)"),
        ({"observe_only": True}, make_flood(), "--observe-only"),
    ],
)
def test_a_skipped_fence_is_recorded_with_its_reason(settings, windows, expected):
    cluster = FakeCluster(**settings).run(windows, 30)
    assert (cluster.fenced_subjects, cluster.timelines) == ([], [("Open", "Opened", "HeldBack")])
    assert expected in cluster.last_message


def test_concurrent_floods_are_fenced_up_to_max_fences():
    cluster = FakeCluster(incidents={"maxFences": 2}).run(make_flood("ann", "bob", "cy"), 30)
    assert (len(cluster.fenced_subjects), sorted(phase for phase, *_ in cluster.timelines)) == (
        2,
        ["Contained", "Contained", "Open"],
    )


def test_a_user_named_like_an_account_is_fenced_as_that_user():
    cluster = FakeCluster().run(make_flood("shop/*"), 6)
    assert [subject.kind for fence in get_active_fences(cluster.snapshot) for subject in fence.subjects] == ["User"]


@pytest.mark.parametrize("with_command", [True, False])
def test_a_manual_release_starts_a_cooldown_that_survives_a_leader_change(with_command):
    cluster = FakeCluster().run(make_flood(), 6)
    [fence] = get_active_fences(cluster.snapshot)
    cluster.update_fence(fence)
    if with_command:
        incident_log = IncidentLog(cluster.run(make_flood(), 4).records)
        incident_log.record_release(fence, "ann", "", cluster.now)
        cluster.records = incident_log.records
    cluster.run(make_flood(), 30).detector_state = {}
    assert cluster.run(make_flood(), 30).timelines == [("Open", "Opened", "Fenced", "Released", "Reopened", "HeldBack")]
    cluster.now += RELEASE_COOLDOWN_SECONDS
    assert cluster.run(make_flood(), 6).fenced_subjects == ["batch/runner"]


def test_a_new_leader_records_a_fence_that_the_previous_leader_left_unrecorded():
    cluster = FakeCluster().run(make_flood(), 6)
    cluster.records, cluster.detector_state = {}, {}
    assert (cluster.run(make_fenced_windows, 10).timelines, cluster.fenced_subjects) == (
        [("Contained", "Fenced")],
        ["batch/runner"],
    )


@pytest.mark.parametrize("windows", [lambda now: [make_window(now), SampleWindow("b")], lambda now: []])
def test_a_fence_does_not_expire_while_a_server_cannot_be_sampled(windows):
    cluster = FakeCluster().run(make_flood(), 6).run(windows, 200)
    assert cluster.fenced_subjects == ["batch/runner"]
    assert cluster.run(make_idle_windows, 40).fenced_subjects == []


def test_an_automatic_fence_is_not_extended_in_record_mode():
    cluster = FakeCluster().run(make_flood(), 6)
    cluster.snapshot = cluster.snapshot.with_changes([parse_object("GuardrailPolicy", make_policy())])
    assert cluster.run(make_fenced_windows, 62).fenced_subjects == []


@pytest.mark.parametrize(("seconds", "remaining"), [(30, []), (None, ["batch/runner"])])
def test_a_manual_fence_expires_only_at_its_expiry_time(seconds, remaining):
    cluster = FakeCluster("Disabled")
    cluster.create_fence(
        plan_containment(
            RUNNER, cluster.snapshot, Counter(), FenceSettings("ann", "", seconds and cluster.now + seconds)
        )
    )
    assert cluster.run(lambda now: [], 26).fenced_subjects == ["batch/runner"]
    assert cluster.run(lambda now: [], 100).fenced_subjects == remaining


def test_old_and_surplus_records_are_pruned_and_open_ones_never():
    now = 1_800_000_000.0
    ages = {f"r{n}": n for n in range(MAX_RETAINED + 1)}
    records = {
        name: Incident(Meta(name), IncidentStatus(phase="Resolved", ended_at=now - age)) for name, age in ages.items()
    }
    records["open"] = Incident(Meta("open"), IncidentStatus(started_at=1))
    state = RemediationState(make_snapshot(), records)
    assert [record.name for record in plan_remediation([], state, now).pruned] == [f"r{MAX_RETAINED}"]
    assert len(plan_remediation([], state, now + RETENTION_SECONDS + 1).pruned) == MAX_RETAINED + 1


def test_a_timeline_keeps_its_first_and_last_entries_and_applies_a_patch_only_once():
    incident_log = IncidentLog({})
    for count in range(100):
        incident_log.add_entry("x", "Extended", count, "", str(count))
    stored = {"metadata": {"name": "x"}, "status": incident_log.records["x"].status.dump() | {"newField": 1}}
    timeline = IncidentLog({"x": parse_incident(stored)}, incident_log.patches[-3:]).records["x"].status.timeline
    assert (len(timeline), timeline[0].message, timeline[-2].message) == (MAX_TIMELINE_ENTRIES, "0", "98")
