import subprocess
import sys

import pytest
import yaml

from tenantlane.apf.objects import make_user
from tests.support.cli import run_cli, write_manifests
from tests.support.manifests import CASES, ROOT, make_lane, make_namespace, make_policy, make_schema

SELECTOR = {"namespaceSelector": {"matchLabels": {"team": "x"}}}


def test_a_finding_points_at_the_line_of_its_field():
    [dangling, _] = run_cli("lint", "renamed-level.yaml", "-o", "json", cwd=CASES).json()["findings"]
    assert set(dangling) == {"rule", "severity", "kind", "name", "message", "fix", "file", "line"}
    assert "priorityLevelConfiguration" in (CASES / dangling["file"]).read_text().splitlines()[dangling["line"] - 1]
    assert "is not in these inputs" in dangling["message"]


@pytest.mark.parametrize("output", ["text", "json", "sarif", "github"])
def test_the_exit_status_follows_fail_on_in_every_format(output):
    def get_exit_status(*flags):
        return run_cli("lint", CASES / "blog-recipe.yaml", "-o", output, *flags).status

    assert (get_exit_status(), get_exit_status("--fail-on", "warning")) == (0, 1)


def test_sarif_has_the_rule_and_the_location(tmp_path):
    write_manifests(tmp_path / "my file.yaml", make_schema("s", "gone"))
    report = run_cli("lint", ".", "-o", "sarif", cwd=tmp_path).json()
    [run] = report["runs"]
    [result] = run["results"]
    assert (report["version"], result["level"]) == ("2.1.0", "error")
    assert result["ruleId"] in [rule["id"] for rule in run["tool"]["driver"]["rules"]]
    location = {"artifactLocation": {"uri": "my%20file.yaml"}, "region": {"startLine": 6}}
    assert result["locations"][0]["physicalLocation"] == location


@pytest.mark.parametrize("output", ["text", "github"])
def test_escape_codes_and_workflow_commands_in_a_name_are_escaped(tmp_path, output):
    write_manifests(
        tmp_path / "a,b.yaml", make_schema("s", "gone", 5000, make_user("\x1b[2J\n::stop-commands::x 100%"))
    )
    lines = run_cli("lint", ".", "-o", output, cwd=tmp_path).out.splitlines()
    assert "\\x1b[2J\\n::stop" in "".join(lines)
    if output == "github":
        [line] = lines
        assert line.startswith("::error file=a%2Cb.yaml,line=6,title=dangling::")
        assert "100%25" in line


def test_lanes_are_admitted_under_the_policy_among_the_inputs():
    inputs = [make_lane("a", shares=8), make_lane("b", shares=8), make_policy(budget={"maxShares": 10})]
    assert run_cli("lint", "-", "-o", "json", stdin=inputs).findings() == [("lane-refused", "default")]


def test_a_budget_exceeded_by_several_lanes_is_reported_on_the_policy():
    inputs = [*(make_lane(name, shares=40) for name in "abc"), make_lane("huge", shares=101)]
    budget, huge = run_cli("lint", "-", "-o", "json", stdin=inputs).json()["findings"]
    assert (budget["kind"], budget["file"], huge["name"]) == ("GuardrailPolicy", "<stdin>", "huge")
    assert "3 lanes ask for 120 shares, and the budget is 100" in budget["message"]
    assert "--live" in budget["fix"]


@pytest.mark.parametrize(
    ("manifest", "remedy"),
    [
        (make_schema("s", "gone"), "--live"),
        (make_schema("eks-exempt", "exempt"), "--kubernetes-version 1.34-eks"),
        (make_schema("s") | {"apiVersion": "flowcontrol.apiserver.k8s.io/v1beta3"}, "--kubernetes-version"),
        (make_lane("a") | {"spec": {"shares": 4}}, "kustomize build"),
    ],
)
def test_a_fix_names_the_flag_or_command_that_may_be_the_remedy(manifest, remedy):
    assert remedy in run_cli("lint", "-", stdin=[manifest]).out


def test_a_finding_on_a_lanes_child_points_at_the_lane():
    [finding] = run_cli("lint", "-", "-o", "json", stdin=[make_lane("a", protectLeases=False)]).json()["findings"]
    assert (finding["name"], finding["file"], finding["line"]) == ("lane-a", "<stdin>", 5)


def test_a_selector_is_resolved_from_the_inputs_or_reported_as_unresolved():
    alone = run_cli("lint", "-", stdin=[make_lane("a", SELECTOR)])
    assert alone.status == 0
    assert "unresolved" in alone.err
    conflicting = [make_lane("a", SELECTOR), make_lane("b"), make_namespace("b", team="x")]
    assert run_cli("lint", "-", "-o", "json", stdin=conflicting).findings() == [("lane-refused", "b")]


def test_the_operators_account_can_be_named():
    assert run_cli("lint", "-", "--operator-account", "ops/tenantlane", stdin=[make_lane("ops")]).status == 1


@pytest.mark.parametrize("version", ["1.28", "latest"])
def test_a_version_that_cannot_be_checked_is_refused(version):
    result = run_cli("lint", "-", "--kubernetes-version", version, stdin=[make_lane("a")])
    assert result.status == 2
    assert version in result.err


def test_the_examples_have_no_finding():
    result = run_cli("lint", ROOT / "examples", "--fail-on", "info")
    assert (result.status, result.out) == (0, "Checked 24 objects for Kubernetes 1.34: no findings.\n")


def test_the_pre_commit_hook_fails_on_an_error_finding(tmp_path):
    [hook] = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    write_manifests(tmp_path / "apf" / "schema.yaml", make_schema("s", "gone"))
    assert run_cli(*hook["entry"].split()[1:], *hook["args"], cwd=tmp_path).status == 1


def test_help_and_offline_lint_import_no_unused_dependencies():
    def get_imported_modules(*arguments):
        command = [sys.executable, "-X", "importtime", "-m", "tenantlane", *map(str, arguments)]
        lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
        return {line.rpartition("|")[2].strip() for line in lines}

    assert not get_imported_modules("--help") & {"pydantic", "rich", "yaml"}
    assert not get_imported_modules("lint", ROOT / "examples") & {"aiohttp", "kopf", "kubernetes", "rich"}
