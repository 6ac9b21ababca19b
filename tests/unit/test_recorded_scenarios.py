"""Scenarios run on a real server, as saved by `triage --save`. benchmarks/diagnosis_accuracy.py records more."""

import gzip
from dataclasses import replace

import pytest

from tenantlane.containment.triage_report import build_triage_report
from tenantlane.detection.diagnosis import diagnose_window
from tenantlane.detection.subjects import format_subject
from tenantlane.files.recording import load_samples
from tests.support.manifests import CASES

SCENARIOS = {
    "list-flood": ("loop", "batch/runner", "tenantlane contain batch/runner"),
    "loop-in-lane": ("loop", "ocr/exporter", "tenantlane contain ocr/exporter"),
    "many-accounts": ("loop", "batch/*", "tenantlane contain 'batch/*'"),
    "new-account-each-run": ("loop", "batch/*", "tenantlane contain 'batch/*'"),
    "daemon-set": ("loop", "kube-system/net-agent", "--system-reads"),
    "cheap-gets": ("loop", "search/sync", "will hardly slow them"),
    "big-gets": ("loop", "batch/sync", "instead of polling"),
    "metrics-flood": ("loop", "batch/sync", "on a timer"),
    "write-flood": ("loop", "CN=ci, O=build", "write only when something differs"),
    "loop-beside-webhook": ("loop", "search/sync", "tenantlane contain search/sync"),
    "nodes": ("herd", None, "Do not fence them"),
    "everyone-lists-again": ("herd", None, "Do not fence them"),
    "webhook": ("webhook", None, "slow.example.com"),
    "dead-webhook": ("webhook", None, "Do not fence the writers"),
    "slow-storage": ("storage", None, "etcd's disk"),
    "small-lane": ("undersized", None, "spec.shares of TenantLane"),
    "cold-start": ("none", None, "Change nothing"),
    "replicas-start": ("none", None, "Change nothing"),
    "rollout": ("unknown", None, "no fence is advised"),
    "rollout-in-lane": ("unknown", None, "No client was identified"),
    "rollout-overloading": ("unknown", None, "no fence is advised"),
    "quiet": ("none", None, "client-side throttling"),
}


def load_recording(name, directory):
    (directory / name).write_bytes(gzip.decompress((CASES / "samples" / f"{name}.json.gz").read_bytes()))
    return load_samples(str(directory / name))


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_scenario_gets_its_cause_subject_and_advice(name, tmp_path):
    cause, subject, expected_advice = SCENARIOS[name]
    report = build_triage_report(load_recording(name, tmp_path))
    assert (report["cause"], report["subject"]) == (cause, subject)
    assert report["fence"] == (None if name == "daemon-set" else subject)
    assert expected_advice in " ".join(f"{advice['text']} {advice['command']}" for advice in report["advice"])
    assert report["verdict"] != "healthy" or not report["servers"][0]["othersSlowed"]


@pytest.mark.parametrize("name", SCENARIOS)
def test_no_legitimate_client_is_a_loop_at_any_time_in_a_scenario(name, tmp_path):
    [window] = load_recording(name, tmp_path).servers
    for now in (probe.timestamp for probe in window.probes):
        elapsed = {
            kind: [s for s in getattr(window, kind) if s.timestamp <= now] for kind in ("dumps", "probes", "scrapes")
        }
        for seconds in (5, 10):
            diagnosis = diagnose_window(replace(window, **elapsed).slice_since(now - seconds))
            loops = diagnosis.suspects if diagnosis.cause == "loop" else []
            assert {format_subject(client.subject) for client in loops} <= {SCENARIOS[name][1]}
