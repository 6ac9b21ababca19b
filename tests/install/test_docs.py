"""Checks the manual against the product."""

import re

import pytest
import yaml

from tenantlane.apf.bootstrap import LEVELS
from tenantlane.apf.seats import compute_seats
from tenantlane.guardrails.rules.finding import RULES
from tests.support.cli import run_cli
from tests.support.manifests import ROOT, load_case, load_yaml_documents, make_lane

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RULE_SECTIONS = dict(re.findall(r"^## (\S+)\n(.*?)(?=^## |\Z)", (ROOT / "docs" / "rules.md").read_text(), re.M | re.S))
RULES_WITHOUT_EXAMPLE = ("new-rejections", "unknown-subject", "too-intricate")
"""They need an audit log, a cluster, or hundreds of rules."""


def extract_manifests(text):
    blocks = re.findall(r"^```yaml\n(.*?)^```", text, re.M | re.S)
    return [document for block in blocks for document in yaml.safe_load_all(block) if "kind" in document]


def test_the_server_accepts_every_manifest_except_the_two_invalid_examples(cluster):
    invalid_manifests = extract_manifests(RULE_SECTIONS["invalid"] + RULE_SECTIONS["removed-api"])
    manifests = [manifest for page in PAGES for manifest in extract_manifests(page.read_text())]
    manifests = [manifest for manifest in manifests if not manifest["apiVersion"].startswith("audit.")]  # it is a file
    manifests += [manifest for path in (ROOT / "examples").glob("*.yaml") for manifest in load_yaml_documents(path)]
    assert len(manifests) > 40
    dry_run = ("apply", "--server-side", "--force-conflicts", "--dry-run=server", "-f", "-")
    accepted = cluster.run_kubectl(
        *dry_run, stdin=[manifest for manifest in manifests if manifest not in invalid_manifests]
    )
    assert (accepted.status, accepted.err) == (0, "")
    assert [cluster.run_kubectl(*dry_run, stdin=[manifest]).status for manifest in invalid_manifests] == [1, 1]


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule not in RULES_WITHOUT_EXAMPLE])
def test_a_rules_example_violates_it_at_the_stated_severity(rule):
    section = RULE_SECTIONS[rule]
    findings = run_cli("lint", "-", "-o", "json", stdin=extract_manifests(section)).json()["findings"]
    assert [f"**{f['severity'].capitalize()}.**" in section for f in findings if f["rule"] == rule] == [True]
    assert "**Fix.**" in section


def test_the_metrics_page_lists_exactly_the_operators_series(cluster, operator):
    cluster.apply(make_lane("a"), *load_case("renamed-level"))
    served = re.findall(r"^# TYPE (tenantlane_\w+)", operator.get("/metrics")[1].decode(), re.M)
    assert set(served) == set(re.findall(r"`(tenantlane_\w+)", (ROOT / "docs" / "metrics-and-alerts.md").read_text()))


def test_the_dilution_table_matches_the_seat_calculation():
    rows = re.findall(r"\| ([\d,]+) \| (\d+) \| (\d+) \| (\d+) \|$", (ROOT / "docs" / "sizing.md").read_text(), re.M)
    assert len(rows) == 5
    for added, *seats in rows:
        shares = 245 + int(added.replace(",", ""))
        levels = [LEVELS[name].spec for name in ("leader-election", "node-high", "workload-low")]
        assert seats == [str(compute_seats(spec, shares, 600).nominal) for spec in levels]


def test_every_link_resolves():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.M)
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page, target)
