import gzip
import json
import random
import tracemalloc

import pytest

from tenantlane.capacity.usage import Usage
from tenantlane.capacity.usage_report import build_usage_report
from tenantlane.errors import ToolError
from tenantlane.files import external_sort
from tenantlane.files.audit_log import AuditReader
from tests.support.audit import (
    build_reconciled_snapshot,
    format_audit_timestamp,
    format_json_lines,
    make_audit_event,
    make_steady_traffic,
    write_log,
)
from tests.support.manifests import CASES

BOOTSTRAP = build_reconciled_snapshot()
EVENTS = [*make_steady_traffic("a/x", 20, 0.1), make_audit_event("b/x", 3, 0, code=429)]


def read_report(*paths):
    reader = AuditReader(list(map(str, paths)), BOOTSTRAP)
    usage = Usage(reader.read(), BOOTSTRAP)
    reader.raise_if_incomplete()
    return build_usage_report(usage)


def wrap_cloudwatch(item, stream="kube-apiserver-audit-1"):
    return {"logStreamName": stream, "timestamp": 1, "message": json.dumps(item)}


def wrap_azure(item):
    return {"category": "kube-audit", "properties": {"log": json.dumps(item), "pod": "kube-apiserver-1"}}


def make_aks_row(item):
    columns = {"AuditId": "auditID", "Stage": "stage", "Verb": "verb", "RequestUri": "requestURI"}
    columns |= {"RequestReceivedTime": "requestReceivedTimestamp", "StageReceivedTime": "stageTimestamp"}
    nested = {"User": json.dumps(item["user"]), "ResponseStatus": item["responseStatus"], "Annotations": "None"}
    return {column: item[name] for column, name in columns.items()} | nested


def format_firehose(events):
    batch = {"messageType": "DATA_MESSAGE", "logStream": "kube-apiserver-audit-1"}
    return "".join(json.dumps(batch | {"logEvents": [{"message": json.dumps(item)}]}) for item in events)


FORMATTERS = {
    "newest first": lambda events: format_json_lines(reversed(events)),
    "duplicated": lambda events: format_json_lines(events * 2),
    "with blank lines": lambda events: "\n" + format_json_lines(events).replace("\n", "\r\n\r\n"),
    "through jq": lambda events: "\n".join(json.dumps(item, indent=2) for item in events),
    "an array": lambda events: json.dumps(events, indent=2),
    "an array on one line": json.dumps,
    "a webhook's list": lambda events: json.dumps({"kind": "EventList", "items": events}),
    "filter-log-events": lambda events: json.dumps(
        {
            "events": [*map(wrap_cloudwatch, events), wrap_cloudwatch("started", "kube-scheduler-1")],
            "searchedLogStreams": [{"logStreamName": "a", "searchedCompletely": True}],
        },
        indent=4,
    ),
    "an export to S3": lambda events: "".join(f"{format_audit_timestamp(0)} {json.dumps(item)}\n" for item in events),
    "aws logs tail": lambda events: "".join(
        f"{format_audit_timestamp(0)} kube-apiserver-audit-1 {json.dumps(item)}\n{format_audit_timestamp(0)} "
        "kube-scheduler-1 started\n"
        for item in events
    ),
    "Firehose": format_firehose,
    "Azure storage": lambda events: format_json_lines(
        [*map(wrap_azure, events), {"category": "guard", "properties": {"log": "x"}}]
    ),
    "an Event Hub": lambda events: format_json_lines({"records": [wrap_azure(item)]} for item in events),
    "AzureDiagnostics": lambda events: json.dumps([{"Category": "kube-audit", "log_s": json.dumps(e)} for e in events]),
    "AKSAudit": lambda events: json.dumps(list(map(make_aks_row, events)), indent=2),
}


@pytest.mark.parametrize("log_format", FORMATTERS)
def test_every_log_format_gives_the_same_report_as_json_lines(tmp_path, log_format):
    (tmp_path / "export").write_bytes(gzip.compress(FORMATTERS[log_format](EVENTS).encode(), 1))
    assert read_report(tmp_path / "export") == read_report(write_log(tmp_path / "plain", EVENTS))


@pytest.mark.parametrize("path", sorted((CASES / "exports").iterdir()), ids=lambda path: path.name)
def test_each_providers_export_is_read(path):
    (client,) = (report := read_report(path))["clients"]
    assert (client["user"], client["priorityLevel"]) == ("system:serviceaccount:batch:runner", "workload-low")
    assert (client["requests"], client["costliest"][0]["request"]) == (3, "list pods")
    untimed = "gke" in path.name
    assert (client["seatSeconds"] is None, "lacks the duration" in str(report["notes"])) == (untimed, untimed)


def test_a_gke_entry_gives_its_429_and_a_watch_counts_once(tmp_path):
    def make_entry(method, name, code=0, **operation):
        payload = {"serviceName": "k8s.io", "methodName": method, "resourceName": name, "status": {"code": code}}
        payload["authenticationInfo"] = {"principalEmail": "ann@example.com"}
        return {
            "insertId": method,
            "operation": operation,
            "protoPayload": payload,
            "timestamp": format_audit_timestamp(len(operation)),
        }

    watch = "io.k8s.core.v1.pods.watch", "core/v1/pods"
    entries = [make_entry("io.k8s.apps.v1.deployments.scale.update", "apps/v1/namespaces/a/deployments/web/scale", 8)]
    entries += [
        make_entry(*watch, first=True),
        make_entry(*watch, last=True, id="x"),
        make_entry("io.k8s.get", "version"),
    ]
    (client,) = read_report(write_log(tmp_path / "gke", entries))["clients"]
    assert (client["requests"], client["rejected"]) == (3, 1)
    requests = {row["request"] for row in client["costliest"]}
    assert requests == {"update deployments.apps/scale in a", "watch pods", "get /version"}


def test_rotated_files_are_one_server_and_overlapping_ones_are_two(tmp_path):
    write_log(tmp_path / "audit.log", make_steady_traffic("a/x", 10, 0.25, start=30))
    write_log(tmp_path / "audit-1.log", make_steady_traffic("a/x", 10, 0.25))
    assert [(report := read_report(tmp_path))["servers"], report["clients"][0]["peakSeats"]] == [1, 3]
    write_log(tmp_path / "other.log", make_steady_traffic("a/x", 10, 0.25, duration=60))
    assert [(report := read_report(tmp_path))["servers"], report["clients"][0]["peakSeats"]] == [2, 3]
    assert (report["requests"], report["seatSeconds"]) == (1200, pytest.approx(300))


def test_the_files_of_one_cloudwatch_stream_are_one_server(tmp_path):
    (stream := tmp_path / "kube-apiserver-audit-1").mkdir()
    write_log(stream / "000000", EVENTS[::2])
    write_log(stream / "000001", EVENTS[1::2])
    assert read_report(tmp_path)["servers"] == 1


def test_the_stages_of_a_request_in_different_files_count_once(tmp_path):
    completed = make_audit_event("a/x", 0, 2)
    write_log(tmp_path / "a", [completed])
    write_log(tmp_path / "b", [completed | {"stage": "RequestReceived", "stageTimestamp": format_audit_timestamp(0)}])
    assert [(report := read_report(tmp_path))["requests"], report["seatSeconds"]] == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_json_lines(EVENTS[:1]) + '{"items":[' * 100_000 + "\n", "log:2: not an audit event"),
        (format_json_lines(EVENTS[:1]) + '{"a":' * 100_000 + "1" + "}" * 100_000, "log:2: not an audit event"),
        (format_json_lines([EVENTS[0], EVENTS[1] | {"stageTimestamp": "noon"}]), "log:2: not an audit event"),
        ("[\n" + '{"a":' * 100_000, "log:2: the record is truncated"),
        (json.dumps(EVENTS[:2], indent=1)[:-40], "the record is truncated"),
        ("x" * (17 << 20), "longer than the limit of 16 MiB"),
        ("[]", "holds no audit event"),
    ],
    ids=[
        "deep lists",
        "deep objects",
        "an invalid timestamp",
        "a deep document",
        "a truncated document",
        "a long line",
        "empty",
    ],
)
def test_a_malformed_log_raises_an_error_with_its_location(tmp_path, text, message):
    (tmp_path / "log").write_text(text)
    with pytest.raises(ToolError, match=message):
        read_report(tmp_path / "log")


def test_incomplete_requests_do_not_retain_their_groups_in_memory(tmp_path):
    def make_received_event(index):
        user = {"username": "ann", "groups": [f"group-{index}-{n}" for n in range(200)]}
        return make_audit_event("ann", index, 0, stage="RequestReceived", user=user)

    log = write_log(tmp_path / "log", map(make_received_event, range(1500)))
    tracemalloc.start()
    requests, (_, peak) = read_report(log)["requests"], tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (requests, peak < 6e6) == (1500, True)  # the groups alone are 21 MB


def test_the_external_sorter_merges_runs_and_can_be_iterated_twice(monkeypatch):
    monkeypatch.setattr(external_sort, "_ROWS_PER_RUN", 250)
    rng, sorter = random.Random(1), external_sort.ExternalSorter()
    batches = [[(rng.random(), "id") for _ in range(70)] for _ in range(30)]
    for batch in batches:
        sorter.extend(batch)
    assert list(sorter) == list(sorter) == sorted(row for batch in batches for row in batch)


@pytest.mark.parametrize(("duration", "expected"), [("1.5s", 1.5), ("0s", 0), ("-1s", None), ("invalid", None)])
def test_a_gke_entry_is_timed_only_by_a_valid_latency_label(tmp_path, duration, expected):
    payload = {"serviceName": "k8s.io", "methodName": "io.k8s.get", "resourceName": "version"}
    payload["authenticationInfo"] = {"principalEmail": "ann@example.com"}
    labels = {"apiserver.latency.k8s.io/total": duration}
    entry = {"insertId": "1", "protoPayload": payload, "timestamp": format_audit_timestamp(0), "labels": labels}
    assert read_report(write_log(tmp_path / "gke", [entry]))["seatSeconds"] == expected
