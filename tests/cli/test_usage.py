import pytest
import yaml

from tests.support.audit import (
    format_audit_timestamp,
    format_json_lines,
    make_audit_event,
    make_steady_traffic,
    write_log,
)
from tests.support.cli import run_cli, write_manifests
from tests.support.manifests import make_lane

OFFLINE_FLAGS = ("--kubernetes-version", "1.34")


def run_usage(events, *arguments, **options):
    return run_cli(
        "usage", "--audit-log", "-", *OFFLINE_FLAGS, *arguments, stdin=format_json_lines(events).encode(), **options
    )


def test_the_suggestion_is_a_file_that_plan_accepts_and_a_fixed_limit_is_a_finding(tmp_path):
    log = write_log(tmp_path / "audit.log", make_steady_traffic("shop/web", 40, 0.2))
    (lanes := tmp_path / "lanes.yaml").write_text(run_cli("usage", "--audit-log", log, *OFFLINE_FLAGS, "--suggest").out)
    assert [manifest["metadata"]["name"] for manifest in yaml.safe_load_all(lanes.read_text())] == [
        "shop",
        "workload-low",
    ]
    good = run_cli("plan", lanes, "--audit-log", log, "-o", "json")
    assert (good.status, good.json()["workloadLow"]) == (0, None)
    assert "an adaptive level that queues is raised" in lanes.read_text()
    assert "an adaptive level that queues is raised" in good.json()["notes"][-1]

    bad = run_cli(
        "plan",
        write_manifests(tmp_path / "small.yaml", make_lane("shop", adaptive=False)),
        "--before",
        lanes,
        "--audit-log",
        log,
    )
    assert bad.status == 1
    assert "new-rejections" in bad.out
    assert "lane-shop" in bad.out.partition("Audit log replay")[2]


def test_a_plan_that_adds_lanes_offers_the_manifest_for_workload_low():
    offered = yaml.safe_load(run_cli("plan", "-", stdin=[make_lane("shop", shares=6)]).out.splitlines()[-1])
    assert offered["spec"]["limited"]["nominalConcurrencyShares"] == 100 - 6 - 4


def test_a_window_takes_a_time_or_a_duration_and_several_files(tmp_path):
    logs = [write_log(tmp_path / str(start), make_steady_traffic("a/x", 1, 0.5, start=start)) for start in (0, 30)]
    window = ["--since", format_audit_timestamp(10).removesuffix("Z"), "--until", "20s"]
    report = run_cli("usage", "--audit-log", *logs, *OFFLINE_FLAGS, *window, "-o", "json").json()
    assert (report["requests"], report["window"]["since"]) == (30, "2026-05-01T10:00:10Z")


@pytest.mark.parametrize(("since", "message"), [("noon", "is not a time"), ("2030-01-01", "runs from 2026-05-01T10")])
def test_an_invalid_window_is_an_error(since, message):
    result = run_usage([make_audit_event("a/x", 0, 1)], "--since", since)
    assert (result.status, message in result.err) == (2, True)


def test_a_user_name_is_escaped_in_every_format():
    events = make_steady_traffic("[red]@ann|\x1b[2J\nkind: x", 2, 1, "list")
    text = run_usage(events, env={"PYTHONIOENCODING": "ascii"}).out
    assert "[red]@ann|\\x1b[2J\\nkind" in text
    assert "##########" in text
    assert "| `[red]@ann\\|" in run_usage(events, "-o", "markdown").out
    suggested, _ = yaml.safe_load_all(run_usage(events, "--suggest").out)
    assert suggested["spec"]["subjects"] == {"users": [events[0]["user"]["username"]]}
