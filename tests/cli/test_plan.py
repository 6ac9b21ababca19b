import json
import re

import pytest

from tenantlane.apf.objects import Queuing, ResourceRule, Rule, make_group, make_user
from tests.support.cli import run_cli, write_manifests
from tests.support.manifests import (
    ROOT,
    RUNNER,
    load_case,
    make_lane,
    make_level,
    make_namespace,
    make_policy,
    make_schema,
)


def run_plan(tmp_path, before, after, *flags):
    return run_cli("plan", "-", "--before", write_manifests(tmp_path / "before.yaml", *before), *flags, stdin=after)


def test_a_new_lane_shows_seats_moves_and_budget():
    result = run_cli("plan", "-", "-o", "json", stdin=[make_lane("ocr", shares=5)]).json()
    seats = {level["name"]: (level["seatsBefore"], level["seatsAfter"]) for level in result["levels"]}
    assert [seats[name] for name in ("lane-ocr", "lane-ocr.writes", "workload-low")] == [
        (None, 10),
        (None, 3),
        (245, 237),
    ]
    assert [(m["subject"], m["from"], m["to"], m["whole"]) for m in result["moves"]] == [
        ("ServiceAccount ocr/*", "workload-low", "lane-ocr", True)
    ]
    assert result["budget"] == {"usedBefore": 0, "usedAfter": 5, "limit": 100, "needed": 5}
    assert result["serverSeats"] == {"total": 600, "source": "assumed"}


def test_server_seats_is_used_and_reported_as_given():
    assert "total of 2000 seats is given" in run_cli("plan", "-", "--server-seats", 2000, stdin=[make_lane("a")]).out


def test_an_object_only_in_before_counts_as_deleted(tmp_path):
    result = run_plan(tmp_path, [make_lane("a"), *load_case("renamed-level")], [], "-o", "json").json()
    assert [(m["from"], m["to"]) for m in result["moves"]] == [("lane-a", "workload-low")]
    assert [finding["rule"] for finding in result["findingsMended"]] == ["dangling", "unused-level"]


def test_an_old_finding_does_not_fail_the_plan(tmp_path):
    assert run_plan(tmp_path, load_case("renamed-level"), [*load_case("renamed-level"), make_lane("a")]).status == 0


@pytest.mark.parametrize("output", ["text", "json", "markdown"])
def test_a_refused_change_fails_the_plan_whatever_the_format(tmp_path, output):
    result = run_plan(tmp_path, [make_lane("a")], [make_lane("a", shares=400)], "-o", output, "--fail-on", "never")
    assert result.status == 1
    assert "OverBudget" in result.out


def test_lowered_queues_are_warned_of(tmp_path):
    before = [make_level("fewer"), make_level("none"), make_lane("a")]
    after = [
        make_level("fewer", queuing=Queuing(8, 4, 50)),
        make_level("none", queuing=None),
        make_lane("a", queuing={"queues": 8}),
    ]
    fewer, none, kept, _ = run_plan(tmp_path, before, after, "-o", "json").json()["warnings"]
    assert "from 64 queues to 8" in fewer
    assert "from 64 queues to none" in none
    assert "keeps 64 queues" in kept


def test_markdown_escapes_user_names():
    out = run_cli(
        "plan", "-", "-o", "markdown", stdin=[make_schema("s", "system", 5000, make_user("@all a|b <img> [x](y)"))]
    ).out
    assert "| User `@all` `a\\|b` `<img>` `[x](y)` | global-default | system |" in out


def test_an_audit_log_shows_which_real_traffic_moves(tmp_path):
    def make_event(namespace, url):
        identity = {"username": f"system:serviceaccount:{namespace}:x", "groups": ["system:serviceaccounts"]}
        return json.dumps(
            {"auditID": url, "stage": "ResponseComplete", "verb": "list", "requestURI": url, "user": identity}
        )

    log = tmp_path / "audit.log"
    log.write_text(
        "\n".join([make_event("a", "/api/v1/pods"), make_event("a", "/api/v1/nodes"), make_event("b", "/api/v1/pods")])
    )
    narrow = make_lane("a", resourceRules=[{"resources": ["pods"]}])
    moved = [{"user": "system:serviceaccount:a:x", "from": "workload-low", "to": "lane-a", "requests": 1}]
    traffic = run_cli("plan", "-", "--audit-log", log, "-o", "json", stdin=[narrow]).json()["traffic"]
    assert traffic == {"requests": 3, "moved": moved}


def test_onboarding_22_teams_fits_one_screen():
    out = run_cli("plan", ROOT / "examples" / "teams.yaml").out
    assert len(out.splitlines()) <= 24
    assert "TenantLane ads, analytics, billing and 17 more" in out


def split_rows(result):
    return [re.split(r"  +", line) for line in result.out.splitlines()]


def test_every_edit_that_alters_behaviour_has_a_row_and_unchanged_levels_have_none(tmp_path):
    edits = {
        "a": {"borrowingLimitPercent": 1000},
        "b": {"suspend": True, "shares": 30},
        "c": {"queuing": {"queueLengthLimit": 5}},
        "d": {"distinguisher": "ByNamespace"},
        "e": {"protectLeases": False},
        "f": {"writeBorrowingLimitPercent": 0},
        "g": {"lendablePercent": 40},
    }
    after = [*(make_lane(name, **edit) for name, edit in edits.items()), make_policy(incidents={"mode": "Contain"})]
    result = run_plan(tmp_path, map(make_lane, edits), after)
    assert [row for row in split_rows(result) if row[0].startswith(("TenantLane", "Guardrail"))] == [
        ["TenantLane a", "6", "6", "3 (writes 57) → 33 (writes 57)"],
        ["TenantLane f", "6", "6", "3 (writes 57) → 3 (writes 3)"],
        ["TenantLane g", "6", "6 → 4", "3 (writes 57)"],
        ["GuardrailPolicy default", "incidents.mode", "Record → Contain"],
        ["TenantLane b", "suspend", "false → true"],
        ["TenantLane c", "queuing.queueLengthLimit", "500 → 5"],
        ["TenantLane d", "distinguisher", "ByUser → ByNamespace"],
        ["TenantLane e", "protectLeases", "true → false"],
    ]
    assert "workload-low" not in result.out


def test_a_change_of_adaptive_in_a_lane_or_the_policy_is_a_setting(tmp_path):
    policy = make_policy(adaptive={"enabled": False, "targetLatencyMilliseconds": 20, "maxSeats": 64})
    result = run_plan(tmp_path, [make_lane("a")], [make_lane("a", adaptive=False), policy])
    assert [row[-2:] for row in split_rows(result) if "→" in row[-1]] == [
        ["adaptive.enabled", "true → false"],
        ["adaptive.targetLatencyMilliseconds", "50 → 20"],
        ["adaptive.maxSeats", "256 → 64"],
        ["adaptive", "true → false"],
    ]


def test_an_edit_that_alters_nothing_shows_nothing(tmp_path):
    before = [
        make_lane("a", {"namespaces": ["x", "z"]}),
        make_schema("s"),
        make_policy(protectedSubjects={"users": ["u", "v"]}),
    ]
    after = [
        make_lane("a", {"namespaces": ["z", "x"]}, {"labels": {"team": "a"}}, shares=2, precedence=8000),
        make_schema("s", precedence=6000),
        make_policy(protectedSubjects={"users": ["v", "u"]}),
    ]
    assert run_plan(tmp_path, before, after).out.splitlines() == [
        "No seats, queues or routing change.",
        "Lanes use 2 of 100 shares.",
        "",
        "New findings: none",
    ]


def test_a_schema_change_within_one_level_is_shown():
    result = run_cli("plan", "-", stdin=[make_schema("s", "workload-low")])
    assert ["ServiceAccount batch/runner", "FlowSchema in workload-low", "service-accounts → s"] in split_rows(result)


def test_a_partial_move_is_not_marked_whole():
    lists = make_schema("lists", "system", 4000, Rule((RUNNER,), (ResourceRule(("list",)),), ()))
    moves = run_cli("plan", "-", "-o", "json", stdin=[lists, make_lane("batch")]).json()["moves"]
    assert [(m["to"], m["whole"]) for m in moves] == [("lane-batch", True), ("system", False)]


def test_rejections_are_merged_and_the_required_budget_is_reported(tmp_path):
    lanes = [make_lane(f"team-{n:02}", shares=10 + n % 2) for n in range(20)]
    result = run_plan(tmp_path, lanes[:9], lanes)
    assert (result.status, result.out.count("OverBudget")) == (1, 1)
    assert "budget.maxShares in GuardrailPolicy default were 210." in result.out
    assert "be rejected" not in run_plan(tmp_path, lanes[:9], [*lanes, make_policy(budget={"maxShares": 210})]).out


def test_a_copied_status_does_not_make_a_lane_admitted(tmp_path):
    copy = make_lane("copy", meta={"uid": "1", "creationTimestamp": "2020-01-01T00:00:00Z"}, shares=60)
    copy["status"] = {"applied": copy["spec"]}
    result = run_plan(tmp_path, [make_lane("old", shares=60)], [make_lane("old", shares=60), copy], "-o", "json")
    assert (result.status, result.json()["leftOut"], result.json()["budget"]["usedAfter"]) == (
        1,
        ["TenantLane copy"],
        60,
    )


def test_an_object_in_a_removed_api_version_is_left_out_and_an_edit_of_it_is_refused_too(tmp_path):
    def with_removed_version(*manifests):
        return [manifest | {"apiVersion": "flowcontrol.apiserver.k8s.io/v1beta3"} for manifest in manifests]

    old = with_removed_version(make_level("l"), make_schema("s", "l"))
    result = run_cli("plan", "-", "-o", "json", stdin=old).json()
    assert (result["leftOut"], result["moves"]) == (["FlowSchema s", "PriorityLevelConfiguration l"], [])
    assert all(entry["seatsBefore"] == entry["seatsAfter"] for entry in result["levels"])
    assert [
        run_plan(tmp_path, old, [*with_removed_version(make_level("l", shares)), old[1]]).status for shares in (20, 30)
    ] == [0, 1]


def test_an_unresolved_selector_is_a_warning_even_beside_a_group():
    ocr = make_lane("ocr", {"namespaceSelector": {"matchLabels": {"team": "ocr"}}, "groups": ["devs"]})
    assert "unresolved" in run_cli("plan", "-", stdin=[ocr]).out
    assert "unresolved" not in run_cli("plan", "-", stdin=[ocr, make_namespace("x", team="ocr")]).out


@pytest.mark.parametrize(("precedence", "unless"), [(8500, ["Group everyone"]), (8400, [])])
def test_a_user_move_is_conditional_where_a_group_takes_precedence(precedence, unless):
    lanes = [
        make_lane("everyone", {"groups": ["everyone"]}),
        make_lane("oncall", {"users": ["sre"]}, precedence=precedence),
    ]
    moves = {move["subject"]: move for move in run_cli("plan", "-", "-o", "json", stdin=lanes).json()["moves"]}
    assert (moves["User sre"]["unless"], moves["User sre"]["whole"]) == (unless, not unless)
    assert moves["Group everyone"]["unless"] == ([] if unless else ["User sre"])


def test_a_precedence_shows_where_it_decides_between_groups(tmp_path):
    devs = make_schema("devs", "system", 5000, make_group("devs"))
    result = run_plan(tmp_path, *([devs, make_schema("ops", "node-high", n, make_group("ops"))] for n in (4000, 6000)))
    assert ["FlowSchema ops", "precedence", "4000 → 6000"] in split_rows(result)


def test_without_before_an_exceeded_budget_is_reported_on_the_policy():
    result = run_cli("plan", "-", "-o", "json", stdin=[make_lane("a", shares=60), make_lane("b", shares=60)]).json()
    assert [finding["kind"] for finding in result["findingsAdded"] if finding["rule"] == "lane-refused"] == [
        "GuardrailPolicy"
    ]
    assert (result["leftOut"], result["budget"]["needed"]) == (["TenantLane b"], 120)
