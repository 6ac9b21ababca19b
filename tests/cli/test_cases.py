"""Each file in tests/cases produces exactly the findings on its first line. tests/advice checks the messages."""

import re

import pytest

from tenantlane.api.rule_ids import RULE_IDS
from tests.support.cli import run_cli
from tests.support.manifests import CASES

ADVICE_DIRECTORY = CASES.with_name("advice")


@pytest.mark.parametrize("path", sorted(CASES.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_case_produces_its_expected_findings(path):
    expectation = path.read_text().splitlines()[0]
    result = run_cli("lint", path, "-o", "json")
    findings = result.json()["findings"]
    assert sorted(f["rule"] for f in findings) == sorted(set(re.findall("[a-z-]+", expectation)) & set(RULE_IDS))
    for detail in re.findall(r"\((?:suggesting )?(.*?)\)", expectation):
        assert detail in findings[0]["message"] + findings[0]["fix"]
    if "as an error" in expectation:
        assert findings[0]["severity"] == "error"
    assert result.status == any(f["severity"] == "error" for f in findings)


def get_lint_messages(name, *flags):
    findings = run_cli("lint", ADVICE_DIRECTORY / f"{name}.yaml", "-o", "json", *flags).json()["findings"]
    return {found["rule"]: f"{found['message']} {found['fix']}" for found in findings}


def test_a_schema_does_not_dangle_for_a_level_that_is_only_invalid():
    assert list(get_lint_messages("dangling-on-invalid-level")) == ["invalid"]


def test_exempt_route_shows_a_matched_request_and_recommends_no_lane_that_would_be_rejected():
    [text] = get_lint_messages("health-exempt").values()
    assert "POST /healthz" in text
    assert "TenantLane" not in text


def test_a_fence_for_a_system_account_gets_an_allowlist_fix_and_no_precedence_fix():
    [text] = get_lint_messages("kube-system-agent-fence").values()
    assert "GET /api/v1/pods" in text
    assert "list kube-system/net-agent under allowedSystemSubjects" in text
    assert "precedence" not in text


def test_a_shadowed_route_to_exempt_is_reported_as_receiving_no_requests():
    text = get_lint_messages("shadowed-exempt")
    assert "No request gets there now" in text["exempt-route"]
    assert text["shadowed"].endswith("goes to FlowSchema kube-system-service-accounts. Delete it.")


def test_user_beside_group_names_the_matching_lane():
    [text] = get_lint_messages("user-beside-group").values()
    assert "TenantLane everyone wins only by its name. Give the lane precedence 8498" in text


def test_zero_shares_with_reject_are_reported_as_blocking_nothing():
    text = get_lint_messages("zero-share-reject")["zero-floor"]
    assert "blocks nothing" in text
    assert "never run" not in text
