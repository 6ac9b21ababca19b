"""A denying webhook, a conflicting controller, a second install, and credentials that expire."""

import json
import sys
import time

import pytest

from tenantlane.cluster.resources import LANES, LEVELS, POLICIES, SCHEMAS
from tests.support.cluster import is_leader, terminate_operator, wait_until
from tests.support.manifests import make_lane, make_namespace
from tests.support.proxy import start_proxy
from tests.support.webhook import start_schema_webhook


def test_a_webhook_denies_the_schemas_after_the_levels_were_written(cluster, scenario):
    denied_schemas = []

    def validate_schema(schema):
        if schema["metadata"]["name"].startswith("lane-denied"):
            denied_schemas.append(schema)
            return f"denied on attempt {len(denied_schemas)}"
        return None

    operator = scenario.start_operator()
    with start_schema_webhook(cluster, validate_schema):
        cluster.apply(make_lane("denied"))
        assert "denied on attempt" in cluster.wait_for_reason("denied", "Refused")
        assert {kind for kind, _ in cluster.get_children("denied")} == {LEVELS.kind}
        wait_until(
            lambda: ("TenantLane", "denied", "lane-refused", "error") in operator.get_series("tenantlane_finding"), True
        )
        scenario.apply_changes()
        cluster.wait_for_reason(scenario.added)  # a refused lane blocks no other
        assert len(denied_schemas) < 20
    with scenario.record_duration():
        cluster.wait_for_reason("denied")
    cluster.assert_converged(operator)


def test_while_an_edit_is_refused_the_last_good_spec_is_restored_repaired_and_follows_its_selector(cluster, name):
    def get_shares():
        return cluster.find(LEVELS, f"lane-{name}")["spec"]["limited"]["nominalConcurrencyShares"]

    subjects = {"namespaceSelector": {"matchLabels": {"team": name}}}
    operator = cluster.start_operator()
    cluster.apply(make_namespace("one", team=name), make_lane(name, subjects, shares=10))
    cluster.wait_for_reason(name)
    with start_schema_webhook(
        cluster, lambda schema: "denied" if schema["spec"]["matchingPrecedence"] == 8000 else None
    ):
        cluster.apply(make_lane(name, subjects, shares=2, precedence=8000))
        assert "last applied levels and schemas stay in effect" in cluster.wait_for_reason(name, "Refused")
        assert (get_shares(), cluster.find(LANES, name)["status"]["applied"]["shares"]) == (8, 10)
        level_version = cluster.find(LEVELS, f"lane-{name}")["metadata"]["resourceVersion"]
        cluster.delete(SCHEMAS, f"lane-{name}")
        cluster.apply(make_namespace("two", team=name))
        wait_until(lambda: [cluster.get_level_name(n) for n in ("one", "two")], [f"lane-{name}"] * 2)
        wait_until(lambda: operator.get_series("tenantlane_reconciles_total")["error",] >= 4, True)
        assert cluster.find(LEVELS, f"lane-{name}")["metadata"]["resourceVersion"] == level_version  # despite retries
    cluster.assert_converged(operator)
    assert get_shares() == 1


def test_a_retry_with_a_stale_cache_does_not_partially_apply_a_refused_edit(cluster, name):
    def get_level_version():
        return cluster.find(LEVELS, f"lane-{name}")["metadata"]["resourceVersion"]

    def get_error_count():
        return operator.get_series("tenantlane_reconciles_total")["error",]

    def validate_schema(schema):
        return "denied" if schema["spec"]["matchingPrecedence"] == 8000 else None

    with start_proxy(cluster) as proxy:
        operator = cluster.start_operator(port=proxy.port)
        cluster.apply(make_lane(name, shares=10))
        cluster.wait_for_reason(name)
        with start_schema_webhook(cluster, validate_schema):
            cluster.apply(make_lane(name, shares=2, precedence=8000))
            cluster.wait_for_reason(name, "Refused")
            before = get_level_version()
            proxy.stall_watches()
            for kind, child in cluster.get_children(name):
                if kind == SCHEMAS.kind:
                    cluster.api.request("PATCH", f"{SCHEMAS.path}/{child}", {"metadata": {"annotations": {"a": "b"}}})
            initial_error_count = get_error_count()
            wait_until(lambda: get_error_count() >= initial_error_count + 2, True)
            assert get_level_version() == before


@pytest.mark.slow
def test_of_two_installs_only_the_first_writes_until_it_terminates(cluster, name):
    first = cluster.start_operator()
    wait_until(
        lambda: (cluster.find(POLICIES, "default") or {}).get("status", {}).get("leaseNamespace"), "tenantlane-system"
    )
    with start_proxy(cluster) as proxy:
        kubeconfig = cluster.plane.write_kubeconfig("second", cluster.api.token, proxy.port)
        second = cluster.start_operator("--namespace=elsewhere", kubeconfig=kubeconfig)
        wait_until(lambda: "namespace tenantlane-system operates this cluster" in second.process.log.read_text(), True)
        cluster.apply(make_lane(name))
        cluster.assert_converged(first)
        assert (is_leader(first), is_leader(second)) == (True, False)
        assert [path for method, path, _ in proxy.requests if method != "GET" and "namespaces" not in path] == []
        terminate_operator(first)
        cluster.apply(make_lane(name, shares=3))
        cluster.wait_for_reason(name, timeout=60)
        terminate_operator(second)


@pytest.mark.slow
def test_a_field_manager_conflict_on_a_child_is_rate_limited_and_reported(cluster, scenario):
    operator = scenario.start_operator()
    deadline = time.monotonic() + 4
    while time.monotonic() < deadline:
        cluster.patch(LEVELS, f"lane-{scenario.retained}", {"spec": {"limited": {"nominalConcurrencyShares": 9}}})
        time.sleep(0.05)
    assert "Meddler keeps changing" in cluster.wait_for_reason(scenario.retained, "Contested")
    assert sum(operator.get_series("tenantlane_drift_repairs_total").values()) <= 11
    assert "Contested" in cluster.list_event_reasons("TenantLane", scenario.retained)
    with scenario.record_duration():
        cluster.wait_for_reason(scenario.retained)
    assert cluster.find(LEVELS, f"lane-{scenario.retained}")["spec"]["limited"]["nominalConcurrencyShares"] == 1


EXEC_PLUGIN_SOURCE = """
import json, sys
status = {"token": open(sys.argv[1]).read()}
print(json.dumps({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}))
"""


@pytest.mark.slow
def test_a_revoked_token_from_an_exec_plugin_is_renewed(cluster, scenario, tmp_path):
    token, kubeconfig = tmp_path / "token", cluster.plane.write_kubeconfig("exec", "")
    token.write_text(cluster.operator_token)
    config = json.loads(kubeconfig.read_text())
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": ["-c", EXEC_PLUGIN_SOURCE, str(token)],
    }
    config["users"][0]["user"] = {"exec": plugin}
    kubeconfig.write_text(json.dumps(config))
    scenario.start_operator(kubeconfig=kubeconfig)

    revoked_client = cluster.api.with_token(cluster.operator_token)
    cluster.api.request("DELETE", "/api/v1/namespaces/tenantlane-system/serviceaccounts/tenantlane").json()
    cluster.install_rbac()
    token.write_text(cluster.operator_token)
    wait_until(lambda: revoked_client.request("GET", "/apis").status, 401)
    scenario.apply_changes()
    scenario.assert_recovers()
