import gzip
import json

import pytest

from tests.support.cli import run_cli
from tests.support.manifests import CASES, make_lane

RUNNER = "system:serviceaccount:batch:runner"
BLOG = CASES / "blog-recipe.yaml"


def run_explain(*arguments, **options):
    return run_cli("explain", "--as", RUNNER, *arguments, "-o", "json", **options).json()


def test_a_near_miss_names_the_missing_field():
    answer = run_explain("GET", "/api/v1/pods", "-f", BLOG)
    assert (answer["flowSchema"], answer["priorityLevel"]) == ("service-accounts", "workload-low")
    assert answer["nearMisses"] == [{"flowSchema": "fence", "precedence": 900, "reason": "lacks clusterScope"}]


def test_a_dangling_schema_is_a_near_miss():
    assert "dangles" in run_explain("list", "pods", "-f", CASES / "renamed-level.yaml")["nearMisses"][0]["reason"]


def test_the_text_gives_the_level_flow_seats_and_collisions():
    out = run_cli("explain", "--as", "batch/runner", "update", "lease", "-f", "-", stdin=[make_lane("batch")]).out
    for fragment in (
        "lane-batch.leases",
        "10 of the server's 600 (assumed)",
        f"{RUNNER}, ByUser",
        "1 heavy flow: 3.5e-08%",
    ):
        assert fragment in out


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["list", "deploy", "-A"], ["list", "apps", "deployments", ""]),
        (["get", "po/web", "-n", "shop"], ["get", "", "pods", "shop"]),
        (["patch", "nodes/status", "-n", "shop"], ["patch", "", "nodes/status", ""]),
        (["get", "ns/shop"], ["get", "", "namespaces", "shop"]),
        (["watch", "widgets.example.com"], ["watch", "example.com", "widgets", "default"]),
        (["get", "https://cluster.example.com:6443/api/v1/pods?watch=1"], ["watch", "", "pods", ""]),
    ],
)
def test_a_request_is_accepted_in_kubectl_syntax(arguments, expected):
    assert list(run_explain(*arguments, "--kubernetes-version", "1.34")["request"].values()) == expected


def test_a_user_explanation_lists_groups_that_take_precedence():
    lanes = [
        make_lane("devs", {"groups": ["devs"]}),
        make_lane("oncall", {"users": ["sre"]}),
        make_lane("ops", {"groups": ["ops"]}),
    ]

    def classify(*identity):
        explanation = run_cli("explain", "--as", *identity, "list", "pods", "-f", "-", "-o", "json", stdin=lanes).json()
        return explanation["priorityLevel"], [
            (other["group"], other["priorityLevel"]) for other in explanation["otherGroups"]
        ]

    assert classify("sre") == ("lane-oncall", [("devs", "lane-devs")])
    assert classify("sre", "--as-group", "devs") == ("lane-devs", [])
    assert classify(RUNNER) == ("workload-low", [])


def test_an_unresolved_selector_is_reported():
    ocr = make_lane("ocr", {"namespaceSelector": {"matchLabels": {"team": "ocr"}}, "groups": ["devs"]})
    assert "unresolved" in run_cli("explain", "--as", "ocr/x", "list", "pods", "-f", "-", stdin=[ocr]).err


def test_a_long_running_request_has_no_level():
    assert run_explain("GET", "/api/v1/namespaces/a/pods/b/log", "-f", BLOG)["priorityLevel"] is None


@pytest.mark.parametrize(
    "arguments",
    [[], ["list", "pods"], ["--as", "a", "list"], ["--as", "a", "list", "gizmos"], ["--as", "a", "FETCH", "/api"]],
)
def test_an_invalid_request_is_an_error(arguments):
    assert run_cli("explain", *arguments, "-f", BLOG).status == 2


def make_audit_log(*ids):
    event = {"verb": "list", "requestURI": "/api/v1/namespaces/a/pods", "user": {"username": RUNNER, "groups": []}}
    stages = ("RequestReceived", "ResponseComplete")
    return "".join(json.dumps(event | {"auditID": i, "stage": stage}) + "\r\n" for stage in stages for i in ids)


@pytest.mark.parametrize(
    "encode", [str.encode, lambda s: s.encode("utf-16"), lambda s: gzip.compress(s.encode("utf-8-sig"))]
)
def test_an_audit_log_counts_each_request_once_in_any_encoding(encode):
    summary = run_cli(
        "explain", "--audit-log", "-", "-f", BLOG, "-o", "json", stdin=encode(make_audit_log("1", "2"))
    ).json()
    assert summary["users"] == [{"user": RUNNER, "priorityLevel": "fence", "requests": 2, "throttled": 0}]


@pytest.mark.parametrize(
    ("data", "message", "requests"),
    [
        ((make_audit_log("1") + "oops\n" + make_audit_log("2")).encode(), "-:3: not an audit event", 2),
        (gzip.compress(make_audit_log(*map(str, range(9000))).encode())[:-9], "Compressed file ended", None),
        (b"", "holds no audit event", 0),
    ],
    ids=["a bad line", "truncated", "empty"],
)
def test_a_corrupt_audit_log_gives_partial_results_and_an_error(data, message, requests):
    result = run_cli("explain", "--audit-log", "-", "-f", BLOG, "-o", "jsonl", stdin=data)
    assert result.status == 2
    assert message in result.err
    assert len(result.out.splitlines()) == (9000 if requests is None else requests)


def test_a_name_that_the_locale_cannot_encode_is_escaped():
    data = make_audit_log("1").replace(RUNNER, "Zo\u00eb").encode()
    result = run_cli("explain", "--audit-log", "-", "-f", BLOG, stdin=data, env={"PYTHONIOENCODING": "ascii"})
    assert "Zo\\xeb" in result.out
