"""Findings as metrics, log lines, Events and the policy's status."""

import json
import time

import pytest

from tenantlane.apf.objects import ResourceRule, Rule, make_account
from tenantlane.cluster.resources import POLICIES, SCHEMAS
from tenantlane.controllers.guardrail.finding_recorder import GRACE_PERIOD_SECONDS
from tests.support.cluster import DEFAULT_CHILD_COUNT, parametrize_versions, wait_until
from tests.support.manifests import (
    CASES,
    ROOT,
    load_case,
    load_yaml_documents,
    make_lane,
    make_level,
    make_namespace,
    make_policy,
    make_schema,
    make_team,
)

version = parametrize_versions(pytest.mark.slow)
EVENT_DELAY_SECONDS = GRACE_PERIOD_SECONDS + 1.5


def test_bootstrap_objects_and_22_lanes_have_no_finding(cluster):
    operator = cluster.start_operator()
    assert operator.get_series("tenantlane_finding") == {}
    cluster.apply(
        *(
            obj
            for example in load_yaml_documents(ROOT / "examples" / "teams.yaml")
            for obj in make_team(example["metadata"]["name"])
        )
    )
    cluster.assert_converged(operator)
    assert operator.get_series("tenantlane_finding") == {}
    assert operator.get_series("tenantlane_budget_used_shares") == {("lanes",): 44, ("incident",): 0}
    assert operator.get_series("tenantlane_lane_info")["lane-ocr", "ocr", "lane-ocr"] == 1


def test_the_operator_finds_in_each_case_what_lint_finds_in_its_file(cluster):
    operator = cluster.start_operator()
    cluster.apply(make_namespace("greedy"))
    for path in sorted(CASES.glob("*.yaml")):
        if path.stem == "zero-shares" and cluster.minor < 30:  # before 1.30 the server rejects 0 shares
            continue
        assert cluster.run_kubectl("apply", "-f", path).status == 0
        expected = cluster.run_cli("lint", path, "-o", "json").findings()
        if path.stem != "copied-stock-schema" or cluster.find(SCHEMAS, "service-accounts-copy"):
            wait_until(
                lambda: sorted((rule, name) for _, name, rule, _ in operator.get_series("tenantlane_finding")), expected
            )
        for manifest in load_yaml_documents(path):
            cluster.api.delete(manifest)


def test_dangling_and_exempt_findings_are_recorded_once_per_generation_and_then_resolved(cluster):
    operator = cluster.start_operator("--log-format=json")
    cluster.apply(*load_case("renamed-level"), *load_case("exempt-in-a-hurry"))
    wait_until(lambda: operator.get_series("tenantlane_flowschema_dangling"), {("reports", "reports"): 1})
    routes = {("true", "exempt"): 1, ("true", "probes"): 1, ("false", "dashboard"): 1}
    wait_until(lambda: operator.get_series("tenantlane_flowschema_exempt"), routes)
    wait_until(lambda: cluster.list_event_reasons("FlowSchema", "reports"), ["Dangling"])
    wait_until(lambda: cluster.list_event_reasons("FlowSchema", "dashboard"), ["ExemptRoute"])
    assert "Did you mean prod-reports?" in cluster.run_kubectl("describe", "flowschema", "reports").out

    cluster.patch(SCHEMAS, "reports", {"metadata": {"labels": {"no": "change"}}})
    cluster.patch(SCHEMAS, "dashboard", {"spec": {"matchingPrecedence": 21}})
    wait_until(lambda: cluster.list_event_reasons("FlowSchema", "dashboard"), ["ExemptRoute", "ExemptRoute"])
    cluster.apply(make_level("reports"))
    cluster.delete(SCHEMAS, "dashboard")
    wait_until(lambda: cluster.list_event_reasons("FlowSchema", "reports"), ["Dangling", "Resolved"])
    wait_until(lambda: b"dashboard" in operator.get("/metrics")[1], False)
    assert operator.get_series("tenantlane_flowschema_dangling") == {}
    lines = [json.loads(line) for line in operator.process.log.read_text().splitlines()]
    assert [line["level"] for line in lines if line.get("rule") == "dangling"] == ["error", "info"]


def test_a_partially_applied_bundle_causes_no_event(cluster):
    operator = cluster.start_operator()
    cluster.apply(make_schema("early", "late"))
    wait_until(lambda: len(operator.get_series("tenantlane_flowschema_dangling")), 1)
    cluster.apply(make_level("late"))
    time.sleep(EVENT_DELAY_SECONDS)
    assert cluster.list_event_reasons("FlowSchema", "early") == []


def test_the_policy_status_summarizes_the_findings_and_its_settings_take_effect(cluster):
    def get_summary():
        status = cluster.find(POLICIES, "default")["status"]
        return (
            status.get("errors"),
            status.get("sharesUsed"),
            [finding["rule"] for finding in status.get("findings", ())],
        )

    operator = cluster.start_operator()
    cluster.apply(make_policy(), *make_team("a"), make_level("spare"), *load_case("exempt-in-a-hurry"))
    wait_until(get_summary, (1, 2, ["exempt-route", "unused-level"]))
    cluster.apply(make_policy(exempt={"allowed": [{"name": "dashboard", "reason": "agreed"}]}))
    cluster.apply(make_level("spare", meta={"annotations": {"tenantlane.io/ignore-unused-level": "for a migration"}}))
    wait_until(get_summary, (0, 2, []))
    assert operator.get_series("tenantlane_flowschema_exempt")["true", "dashboard"] == 1


def test_a_slow_evaluation_blocks_neither_health_checks_nor_repairs(cluster, name):
    operator = cluster.start_operator()
    cluster.apply(make_lane(name))
    cluster.wait_for_reason(name)
    resources, namespaces = (tuple(f"{kind}{n}s" for n in range(count)) for kind, count in (("r", 200), ("n", 2000)))
    wide = Rule((make_account(name),), (ResourceRule(resources=resources, namespaces=namespaces),), ())
    cluster.apply(make_schema("first", "workload-high", 8600, wide), make_schema("wide", "workload-low", 8700, wide))
    cluster.delete(SCHEMAS, f"lane-{name}.writes")
    assert operator.get("/healthz")[0] == 200
    wait_until(lambda: len(cluster.get_children(name)), DEFAULT_CHILD_COUNT)
    wait_until(lambda: ("FlowSchema", "wide", "shadowed", "warning") in operator.get_series("tenantlane_finding"), True)
