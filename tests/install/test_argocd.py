"""Argo CD's Lua health checks on objects from a real server and operator, and the routing of its requests."""

import re

from lupa.lua51 import LuaRuntime

from tenantlane.cluster.resources import LANES, SCHEMAS
from tests.support.cluster import format_account_user, wait_until
from tests.support.manifests import ROOT, load_case, load_yaml_documents, make_lane, make_level

[CONFIG] = load_yaml_documents(ROOT / "examples" / "gitops" / "argocd-cm.yaml")


def get_health(obj):
    lua = LuaRuntime()
    lua.execute("string, math, io, os = nil")  # Argo CD gives a configured check few of Lua's libraries
    lua.globals().obj = lua.table_from(obj, recursive=True)
    script = CONFIG["data"][f"resource.customizations.health.{obj['apiVersion'].partition('/')[0]}_{obj['kind']}"]
    return lua.execute(script).status


def test_a_lanes_health_follows_its_status(cluster):
    cluster.apply(make_lane("a"))
    assert get_health(cluster.find(LANES, "a")) == "Progressing"
    operator = cluster.start_operator()
    for manifest, expected in [
        (make_lane("a", shares=400), "Degraded"),
        (make_lane("a", suspend=True), "Suspended"),
        (make_lane("a"), "Healthy"),
    ]:
        cluster.apply(manifest)
        wait_until(lambda: get_health(cluster.find(LANES, "a")), expected)
    operator.process.stop()
    assert get_health(cluster.api.apply(make_lane("a", shares=3))) == "Progressing"


def test_a_dangling_schema_is_degraded(cluster):
    assert get_health(cluster.api.create(load_case("renamed-level")[1])) == "Progressing"
    wait_until(lambda: get_health(cluster.find(SCHEMAS, "reports")), "Degraded")
    cluster.apply(make_level("reports"))
    wait_until(lambda: get_health(cluster.find(SCHEMAS, "reports")), "Healthy")


def test_gitops_controller_accounts_are_classified_as_documented(cluster):
    rows = re.findall(r"\| `([a-z-]+)/([a-z-]+)`.*\| `(.*)` \|", (ROOT / "docs" / "gitops.md").read_text())
    assert len(rows) == 3
    for namespace, name, expected in rows:
        assert cluster.get_route(format_account_user(namespace, name))[1] == expected
