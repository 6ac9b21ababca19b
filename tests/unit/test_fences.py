import shlex
from collections import Counter

import pytest

from tenantlane.analysis.routing_diff import diff_routing
from tenantlane.apf.objects import make_account, make_group, make_user
from tenantlane.containment.containment_lanes import (
    FenceSettings,
    get_active_fences,
    get_deletion_batches,
    get_fence_name,
)
from tenantlane.containment.plan import get_rejection, plan_containment
from tenantlane.containment.release_plan import plan_release
from tenantlane.containment.warnings import get_containment_warnings
from tenantlane.detection.subjects import format_command, parse_group, parse_subject
from tenantlane.errors import ToolError
from tenantlane.lanes.simulate_reconcile import simulate_reconcile
from tests.support.manifests import RUNNER, make_lane, make_level, make_policy, make_schema, make_snapshot

FENCE = {"labels": {"tenantlane.io/incident": "true"}}
AGENT = make_account("kube-system", "agent")


def add_fences(*subjects, snapshot=None, **options):
    snapshot = snapshot or make_snapshot()
    for subject in subjects:
        snapshot = plan_containment(subject, snapshot, Counter(), **options).after
    return snapshot


def simulate_release(snapshot, *arguments, groups=(), literal=False):
    plan = plan_release(arguments, groups, get_active_fences(snapshot), snapshot, literal=literal)
    return [fence.formatted_subjects for fence in plan.fences], len(plan.skipped)


@pytest.mark.parametrize(
    ("text", "subject"),
    [
        ("batch/runner", RUNNER),
        ("system:serviceaccount:batch:runner", RUNNER),
        *(
            (text, make_account("batch"))
            for text in ("batch/*", "system:serviceaccount:batch:*", "system:serviceaccounts:batch")
        ),
        *(
            (text, make_user(text))
            for text in ("alice", "https://id.example/x#1", "CN=Job, O=A/B", "arn:aws:iam::1:role/x")
        ),
    ],
)
def test_a_subject_is_parsed_from_each_supported_syntax(text, subject):
    assert parse_subject(text) == subject


@pytest.mark.parametrize(
    "text",
    [
        *("", " ", "*", "batch/", "/runner", "*/runner", "batch/run*", "batch-*", "Batch/Runner", "a/b/c", "alice "),
        *("system:serviceaccount:batch", "system:serviceaccount:a:b:c", "x" * 513, "\udcff"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_a_subject_that_nothing_can_match_is_an_error(text):
    with pytest.raises(ToolError):
        parse_subject(text)


@pytest.mark.parametrize("name", ["batch/runner", "batch/*", "A/B", "--all", "a b", "$(x)", "bob*", "it's"])
def test_a_suggested_command_names_exactly_the_user(name):
    arguments = shlex.split(format_command("contain", make_user(name)))[2:]
    [argument] = arguments[-1:] if "--" in arguments else [argument for argument in arguments if argument != "--user"]
    assert parse_subject(argument, literal="--user" in arguments) == make_user(name)


def test_same_named_subjects_of_different_kinds_get_different_fences():
    assert (
        len({get_fence_name(s) for s in (RUNNER, make_user("batch/runner"), make_user("devs"), make_group("devs"))})
        == 4
    )
    assert parse_group("system:serviceaccounts:batch") == make_account("batch")


@pytest.mark.parametrize(
    ("subject", "objects", "expected"),
    [
        (make_user("system:kube-scheduler"), [], "is protected"),
        (make_user("aksService"), [], "is protected"),
        (make_group("system:nodes"), [], "is protected"),
        (make_account("calico-system", "calico-node"), [], "is protected"),
        (make_account("kube-system"), [], "is protected"),
        (make_account("tenantlane-system"), [], "operator's own account"),
        (make_group("system:masters"), [], "no lane can precede it"),
        (
            make_account("batch"),
            [make_policy(protectedSubjects={"users": ["system:serviceaccount:batch:x"]})],
            "protectedSub",
        ),
        (AGENT, [make_policy(protectedSubjects={"namespaces": ["kube-system"]})], "is protected"),
        (
            AGENT,
            [make_policy(protectedSubjects={"users": ["system:serviceaccount:kube-system:agent"]})],
            "is protected",
        ),
        (RUNNER, [make_schema("hurry", "exempt", 20)], "FlowSchema hurry routes"),
        (RUNNER, [make_schema("a-tie", "workload-high", 800)], "FlowSchema a-tie routes"),
        (RUNNER, [make_policy(budget={"maxShares": 0, "incidentShares": 0})], "raise budget.incidentShares"),
        (RUNNER, [make_lane(get_fence_name(RUNNER))], "is not this subject's fence"),
    ],
)
def test_a_subject_is_rejected_with_a_reason_even_with_system_reads(subject, objects, expected):
    assert expected in get_rejection(subject, make_snapshot(*objects), Counter(), system_reads=True)


def test_a_schema_observed_to_match_a_user_first_causes_a_rejection():
    snapshot = make_snapshot(make_schema("ops", "workload-high", 300, make_group("ops")))
    assert get_rejection(make_user("bob"), snapshot, Counter()) is None
    assert "FlowSchema ops routes" in get_rejection(make_user("bob"), snapshot, Counter(ops=9, catch_all=1))


def test_a_system_account_is_fenced_only_with_system_reads_and_without_a_lane():
    assert "--system-reads" in get_rejection(AGENT, make_snapshot(), Counter())
    after = add_fences(AGENT, system_reads=True)
    assert (after.lanes, after.policies, [fence.formatted_subjects for fence in get_active_fences(after)]) == (
        {},
        {},
        ["kube-system/agent"],
    )


@pytest.mark.parametrize(
    ("subject", "objects", "expected"),
    [
        (RUNNER, [], None),
        (RUNNER, [make_lane("batch")], None),
        (RUNNER, [make_level("own"), make_schema("own", "own")], "hand-written FlowSchema own"),
        (
            make_user("bob"),
            [make_level("devs"), make_schema("devs", "devs", 900, make_group("devs"))],
            "hand-written FlowSchema devs",
        ),
        (make_user("bob"), [make_policy(protectedSubjects={"groups": ["sre"]})], "protected groups (sre)"),
        (RUNNER, [make_policy(budget={"incidentShares": 0})], "budget.maxShares"),
        (make_account("flux-system", "kustomize-controller"), [], "GitOps"),
        (make_account("cd", "argocd-application-controller"), [], "GitOps"),
    ],
)
def test_warnings_are_given_only_for_side_effects(subject, objects, expected):
    before = simulate_reconcile(make_snapshot(*objects))
    plan = plan_containment(subject, before, Counter())
    assert [expected in text for text in get_containment_warnings(plan, before, diff_routing(before, plan.after))] == [
        True
    ] * bool(expected)


def test_contain_warns_that_an_automatic_fence_becomes_manual():
    before = add_fences(RUNNER, settings=FenceSettings(automatic=True))
    [warning] = get_containment_warnings(plan_containment(RUNNER, before, Counter()), before, [])
    assert "becomes manual" in warning


def test_a_fence_is_identified_by_its_label_and_not_by_its_name():
    snapshot = simulate_reconcile(make_snapshot(make_lane("contain-x"), make_lane("quarantine", meta=FENCE)))
    assert [(fence.name, fence.formatted_subjects) for fence in get_active_fences(snapshot)] == [
        ("quarantine", "quarantine/*")
    ]
    assert plan_containment(make_account("quarantine"), snapshot, Counter()).lane.name == "quarantine"


def test_fence_settings_round_trip_and_an_invalid_time_means_no_expiry():
    settings = FenceSettings("ann", "a loop", 1_800_000_000.0, automatic=True)
    assert FenceSettings.from_annotations(settings.annotations) == settings
    assert FenceSettings.from_annotations({"tenantlane.io/until": "soon"}) == FenceSettings()


def test_release_accepts_subjects_and_names_and_reports_each_remaining_fence():
    snapshot = add_fences(
        RUNNER, make_account("batch"), make_group("devs"), snapshot=simulate_reconcile(make_snapshot(make_lane("shop")))
    )
    for argument in (get_fence_name(RUNNER), f"lane-{get_fence_name(RUNNER)}"):
        assert simulate_release(snapshot, argument) == (["batch/runner"], 0)
    assert simulate_release(snapshot, "batch/runner") == (["batch/runner"], 1)
    assert simulate_release(snapshot, "batch/*", "batch/runner") == (["batch/*", "batch/runner"], 0)
    assert simulate_release(snapshot, groups=[make_group("devs")]) == (["group devs"], 0)
    for argument, obstacles in {"batch/other": 1, "batch": 2, "devs": 1, "shop": 1, "maps/web": 0}.items():
        assert simulate_release(snapshot, argument) == ([], obstacles)


def test_release_finds_a_fenced_user_whose_name_looks_like_an_account():
    assert simulate_release(add_fences(make_user("batch/*")), "batch/*") == (["batch/*"], 0)
    both = add_fences(make_user("batch/runner"), RUNNER)
    [selected] = plan_release(["batch/runner"], (), get_active_fences(both), both, literal=False).fences
    assert selected.subjects == (RUNNER,)


def test_the_lease_level_is_deleted_only_with_the_last_schema_that_references_it():
    snapshot = add_fences(RUNNER, make_user("bob"))
    fences = get_active_fences(snapshot)
    deleted = [[obj.name for obj in get_deletion_batches(subset, snapshot)[-1]] for subset in (fences[:1], fences)]
    assert ["tenantlane-leases" in names for names in deleted] == [False, True]


def test_a_few_rows_in_the_exempt_schema_do_not_prevent_a_fence():
    assert get_rejection(RUNNER, make_snapshot(), Counter({"exempt": 3, "service-accounts": 50})) is None
    assert "system:masters" in get_rejection(make_user("admin"), make_snapshot(), Counter(exempt=3))
