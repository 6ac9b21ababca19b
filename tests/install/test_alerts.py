"""The alert rules under promtool, and with the dashboard under a real Prometheus."""

import json
import re
import subprocess
import urllib.parse
import urllib.request

from hack.generate import CHART
from tenantlane.sandbox import load_test
from tenantlane.sandbox.process import LOOPBACK, find_free_port
from tests.support.cluster import wait_until
from tests.support.manifests import ROOT, load_case, load_yaml_documents, make_lane

[RULE_FILE] = load_yaml_documents(CHART / "files" / "alerts.yaml")
RULES = {rule["alert"]: rule for rule in RULE_FILE["groups"][0]["rules"]}
REJECTED = "apiserver_flowcontrol_rejected_requests_total"
WAIT = "apiserver_flowcontrol_request_wait_duration_seconds_bucket"
ALL_ONES, RISING, BURST = "1x60", "0+10x60", "0x20 100x40"
HEALTHY = {
    'tenantlane_build_info{mode="enforce"}': ALL_ONES,
    'tenantlane_lane_info{lane="ocr",priority_level="lane-ocr"}': ALL_ONES,
    'tenantlane_lane_info{lane="ocr",priority_level="lane-ocr.writes"}': ALL_ONES,
    'tenantlane_probe_seconds{server="s"}': "0.002x60",
    'tenantlane_lane_ready{lane="ocr"}': ALL_ONES,
    'tenantlane_budget_used_shares{budget="lanes"}': "50x60",
    'tenantlane_budget_limit_shares{budget="lanes"}': "100x60",
    'tenantlane_watch_age_seconds{resource="flowschemas"}': "10x60",
    "tenantlane_leader{}": ALL_ONES,
}


def make_finding_series(rule, severity="error"):
    return {f'tenantlane_finding{{rule="{rule}",severity="{severity}",kind="FlowSchema",name="s"}}': ALL_ONES}


DANGLING = {'tenantlane_flowschema_dangling{flow_schema="s",priority_level="l"}': ALL_ONES}
FENCE = 'tenantlane_fence_age_seconds{fence="f",priority_level="lane-f",subject="a/b",automatic="%s"}'
HELD = 'tenantlane_level_limit_held{priority_level="%s"}'
SLOW = {'tenantlane_probe_seconds{server="s"}': "2x60"}


def make_incident_series(cause, phase="Open", slowing="true"):
    labels = f'incident="i",cause="{cause}",phase="{phase}",subject="a/b",slowing="{slowing}"'
    return {f"tenantlane_incident{{{labels}}}": ALL_ONES}


def make_long_wait_series(level):
    buckets = (("1", "0x60"), ("5", RISING), ("+Inf", RISING))
    return {f'{WAIT}{{priority_level="{level}",le="{le}"}}': values for le, values in buckets}


SATURATED_FENCE = make_long_wait_series("lane-f") | {
    f'{REJECTED}{{priority_level="lane-f"}}': RISING,
    'tenantlane_lane_info{lane="f",priority_level="lane-f"}': ALL_ONES,
    HELD % "lane-f": ALL_ONES,
    HELD % "lane-f.writes": ALL_ONES,
}
DEFAULT_LANE_DISPATCHED = 'apiserver_flowcontrol_dispatched_requests_total{priority_level="lane-tenantlane-default"}'
NO_OPERATOR, NO_LEADER = dict.fromkeys(HEALTHY, "_x60"), {"tenantlane_leader{}": "0x60"}
FROZEN = 'DefaultLaneFrozen",severity="warning"'
SCENARIOS = [
    ({}, None),
    (make_incident_series("loop") | SLOW, 'ClientLoop",incident="i",subject="a/b",severity="critical"'),
    (make_incident_series("loop", slowing="false"), None),
    (
        make_incident_series("loop", "Contained") | SATURATED_FENCE | {FENCE % "true": "0+60x60"},
        'ClientFenced",fence="f",subject="a/b",severity="warning"',
    ),
    (make_incident_series("unknown", "Contained") | SATURATED_FENCE | {FENCE % "false": "0+60x60"}, None),
    ({FENCE % "true": "90000+60x60"}, 'OldFence",fence="f",subject="a/b",severity="warning"'),
    (make_incident_series("webhook"), 'Incident",incident="i",cause="webhook",severity="warning"'),
    (SLOW, 'ServerSlow",server="s",severity="critical"'),
    ({"tenantlane_blind_spots{}": ALL_ONES}, 'BlindSpot",severity="info"'),
    ({f'{REJECTED}{{priority_level="tenantlane-leases"}}': RISING}, 'LeasesRejected",severity="critical"'),
    (
        {f'{REJECTED}{{priority_level="lane-ocr.writes"}}': RISING},
        'LaneRejected",lane="ocr",priority_level="lane-ocr.writes",severity="warning"',
    ),
    (
        DANGLING | make_finding_series("dangling"),
        'DanglingSchema",flow_schema="s",priority_level="l",severity="warning"',
    ),
    (DANGLING, None),  # suppressed by an annotation
    (make_finding_series("exempt-route"), 'ExemptRoute",name="s",severity="critical"'),
    (make_finding_series("exempt-route", "warning"), 'ExemptRoute",name="s",severity="warning"'),
    (
        make_finding_series("captures-system"),
        'ErrorFinding",rule="captures-system",kind="FlowSchema",name="s",severity="warning"',
    ),
    (make_finding_series("shadowed", "warning"), None),
    ({'tenantlane_lane_ready{lane="ocr"}': "0x60"}, 'LaneNotReady",lane="ocr",severity="warning"'),
    ({'tenantlane_budget_used_shares{budget="lanes"}': "95x60"}, 'BudgetNearlySpent",severity="info"'),
    *(
        (
            {f'{REJECTED}{{priority_level="{name}"}}': RISING},
            f'ControlPlaneRejected",priority_level="{name}",severity="critical"',
        )
        for name in ("leader-election", "node-high", "system")
    ),
    (
        {f'{REJECTED}{{priority_level="lane-ocr"}}': RISING},
        'LaneRejected",lane="ocr",priority_level="lane-ocr",severity="warning"',
    ),
    ({f'{REJECTED}{{priority_level="low"}}': RISING}, 'LevelRejected",priority_level="low",severity="warning"'),
    ({f'{REJECTED}{{priority_level="{name}"}}': BURST for name in ("system", "lane-ocr", "low")}, None),
    (make_long_wait_series("low"), 'LongQueueWait",priority_level="low",severity="warning"'),
    *(
        ({HELD % "lane-ocr": values}, 'LimitHeld",priority_level="lane-ocr",severity="warning"')
        for values in (ALL_ONES, "1 1 1 stale " * 15)
    ),
    ({HELD % "lane-ocr": "_x20 1x3 stale"}, None),
    (NO_OPERATOR, 'OperatorAbsent",severity="warning"'),
    ({DEFAULT_LANE_DISPATCHED: RISING}, None),
    (NO_OPERATOR | {DEFAULT_LANE_DISPATCHED: RISING}, FROZEN, 'OperatorAbsent",severity="warning"'),
    (NO_LEADER | {DEFAULT_LANE_DISPATCHED: RISING}, FROZEN, 'OperatorStale",severity="warning"'),
    (NO_OPERATOR | {DEFAULT_LANE_DISPATCHED: "100x60"}, 'OperatorAbsent",severity="warning"'),  # after an uninstall
    ({'tenantlane_watch_age_seconds{resource="flowschemas"}': "0+60x60"}, 'OperatorStale",severity="warning"'),
    (NO_LEADER, 'OperatorStale",severity="warning"'),
    (
        {
            "tenantlane_leader{}": "0x60",
            'tenantlane_build_info{mode="enforce"}': "_x60",
            'tenantlane_build_info{mode="observe-only"}': ALL_ONES,
        },
        None,
    ),
]


def test_each_fault_fires_only_its_alerts_once_with_two_replicas(system_program, tmp_path):
    def build_test_case(series, *alerts):
        inputs = [
            {"series": name.replace("{", f'{{instance="{replica}",', 1), "values": values.strip()}
            for name, values in (HEALTHY | series).items()
            for replica in "ab"
        ]
        expected = [
            {"labels": f'{{alertstate="firing",alertname="Tenantlane{alert}}}', "value": 1} for alert in alerts if alert
        ]
        query = 'max_over_time(ALERTS{alertstate="firing"}[50m])'
        return {
            "interval": "1m",
            "input_series": inputs,
            "promql_expr_test": [{"expr": query, "eval_time": "50m", "exp_samples": expected}],
        }

    tests = {
        "rule_files": [str(CHART / "files" / "alerts.yaml")],
        "tests": [build_test_case(*entry) for entry in SCENARIOS],
    }
    (tmp_path / "tests.yaml").write_text(json.dumps(tests))
    command = [system_program("promtool", "prometheus"), "test", "rules", tmp_path / "tests.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    assert {"Tenantlane" + alert.partition('"')[0] for _, alert, *_ in SCENARIOS if alert} == set(RULES)


def test_each_alert_has_a_runbook():
    for name, rule in RULES.items():
        page, _, anchor = rule["annotations"]["runbook"].partition("#")
        section = (ROOT / page).read_text().partition(f"### {name}\n")[2].partition("\n#")[0]
        assert anchor == name.lower()
        assert re.findall(r"^- \*\*(\w+)", section, re.MULTILINE) == ["Meaning", "Impact", "Diagnosis", "Mitigation"]


def start_prometheus(program, cluster, operators, directory):
    """Start Prometheus with the chart's expressions unchanged and each `for` shortened to 2 s."""
    rules = [rule | {"for": "2s"} for rule in RULES.values()]
    (directory / "rules.yaml").write_text(json.dumps({"groups": [{"name": "tenantlane", "rules": rules}]}))
    access = {
        "scheme": "https",
        "tls_config": {"ca_file": str(cluster.api.ca_path)},
        "bearer_token": cluster.api.token,
    }
    jobs = [
        {"job_name": "operator", "static_configs": [{"targets": [f"{LOOPBACK}:{o.port}" for o in operators]}]},
        {"job_name": "apiserver", "static_configs": [{"targets": [f"{LOOPBACK}:{cluster.api.port}"]}], **access},
    ]
    timing = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    (directory / "config.yaml").write_text(
        json.dumps({"global": timing, "rule_files": ["rules.yaml"], "scrape_configs": jobs})
    )
    address = f"{LOOPBACK}:{find_free_port()}"
    flags = [
        f"--config.file={directory}/config.yaml",
        f"--storage.tsdb.path={directory}/data",
        f"--web.listen-address={address}",
    ]
    process = cluster.plane.start_process("prometheus", [program, *flags])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def run_query(expression):
        with opener.open(f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': expression})}") as response:
            return json.load(response)["data"]["result"]

    process.wait_until(lambda: run_query("up"), "the first scrape")
    return run_query


def test_a_real_prometheus_fires_the_alerts_and_returns_data_for_every_panel(system_program, cluster, tmp_path):
    program = system_program("prometheus", "prometheus")
    operators = [cluster.start_operator(), cluster.start_operator()]
    tiny = make_lane("tiny", shares=1, adaptive=False, queuing={"queues": 1, "handSize": 1, "queueLengthLimit": 1})
    cluster.apply(tiny, *load_case("renamed-level"), *load_case("exempt-in-a-hurry"))
    cluster.wait_for_reason("tiny")
    assert cluster.run_cli("contain", "a/b", "--yes").status == 0
    flood_client = cluster.api.create_service_account(
        "tiny", "runner", [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]
    )
    run_query = start_prometheus(program, cluster, operators, tmp_path)

    def get_firing_alerts():
        labels = [
            series["metric"]
            for series in run_query(
                'ALERTS{alertstate="firing",alertname!~".*(QueueWait|ClientLoop|ServerSlow|Incident)"}'
            )
        ]
        return sorted(
            (alert["alertname"], alert.get("lane") or alert.get("name") or alert.get("flow_schema")) for alert in labels
        )

    expected = [
        ("TenantlaneDanglingSchema", "reports"),
        ("TenantlaneExemptRoute", "dashboard"),
        ("TenantlaneLaneRejected", "tiny"),
    ]
    with load_test.run_flood(
        cluster.plane, flood_client, load_test.LoadSpec("/metrics", connections=12, think_time_seconds=0.3)
    ):
        wait_until(get_firing_alerts, expected, 90)
    panels = json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]
    for expression in (target["expr"].replace("$__range", "5m") for panel in panels for target in panel["targets"]):
        assert [series for series in run_query(expression) if series["value"][1] != "NaN"], expression
