"""The default lane in the offline commands."""

import pytest

from tests.support.cli import run_cli, write_manifests
from tests.support.manifests import load_case, make_lane, make_policy

ENABLED, DISABLED = make_policy(defaultLane={"enabled": True}), make_policy()
LEVEL = "lane-tenantlane-default"
ENABLING_MOVES = [
    ("Group system:authenticated", "global-default", LEVEL),
    ("Group system:serviceaccounts", "workload-low", LEVEL),
]


def run_plan(directory, before, after):
    path = write_manifests(directory / "before.yaml", *before)
    return run_cli("plan", "-", "--before", path, "-o", "json", stdin=after).json()


def get_moves(plan):
    return sorted((move["subject"], move["from"], move["to"]) for move in plan["moves"])


def test_render_prints_its_level_and_schemas_and_notes_the_unknown_cpu_count():
    result = run_cli("render", "-", "-o", "json", stdin=[ENABLED])
    kinds = [item["kind"] for item in result.json()["items"]]
    assert (result.status, kinds) == (0, ["PriorityLevelConfiguration", *["FlowSchema"] * 4])
    assert "CPU count" in result.err
    assert run_cli("render", "-", stdin=[DISABLED]).status == 2


def test_plan_shows_enabling_and_disabling_as_one_setting_and_two_moves(tmp_path):
    enabling, disabling = run_plan(tmp_path, [DISABLED], [ENABLED]), run_plan(tmp_path, [ENABLED], [DISABLED])
    assert get_moves(enabling) == ENABLING_MOVES
    assert get_moves(disabling) == [(subject, new, old) for subject, old, new in ENABLING_MOVES]
    for plan in (enabling, disabling):
        assert [setting["field"] for setting in plan["settings"]] == ["defaultLane.enabled"]
        assert (plan["findingsAdded"], plan["budget"]["usedAfter"], plan["workloadLow"]) == ([], 0, None)
    assert (["CPU count" in warning for warning in enabling["warnings"]], disabling["warnings"]) == ([True], [])


def test_its_exclusions_do_not_make_a_move_depend_on_groups(tmp_path):
    plan = run_plan(tmp_path, [ENABLED], [ENABLED, make_lane("people", {"groups": ["devs"]})])
    assert [(move["to"], move["whole"]) for move in plan["moves"]] == [("lane-people", True)] * 2


@pytest.mark.parametrize(
    ("user", "verb", "level", "lane", "reason"),
    [
        ("batch/runner", "list", LEVEL, "tenantlane-default", "No lane or earlier schema matches"),
        ("batch/runner", "get", "workload-low", None, "only LISTs and watch starts"),
        ("system:kube-proxy", "watch", "global-default", None, "The user is protected"),
    ],
)
def test_explain_gives_the_route_and_its_reason(user, verb, level, lane, reason):
    explanation = run_cli("explain", "--as", user, verb, "pods", "-f", "-", "-o", "json", stdin=[ENABLED]).json()
    assert (explanation["priorityLevel"], explanation["lane"], explanation["nearMisses"]) == (level, lane, [])
    assert reason in explanation["defaultLane"]


def test_import_gives_the_same_lane_beside_it_and_rejects_its_schemas():
    without, beside = (
        run_cli("import", "fence", "-f", "-", "-o", "json", stdin=[policy, *load_case("runbook-recipe")]).json()
        for policy in (DISABLED, ENABLED)
    )
    assert [beside[key] for key in ("lane", "moves", "steps")] == [without[key] for key in ("lane", "moves", "steps")]
    result = run_cli("import", "service-account-lists.tenantlane", "-f", "-", stdin=[ENABLED])
    assert (result.status, "is the default lane's" in result.err) == (1, True)
