"""Input files in real-world encodings and layouts, and invalid ones."""

import json
import os
import tracemalloc

import pytest

from tenantlane.files.manifests import MAX_MANIFEST_BYTES, read_manifests
from tenantlane.files.yaml_dialect import to_yaml
from tests.support.cli import run_cli, write_manifests
from tests.support.manifests import CASES, load_case, make_lane, make_level, make_schema

CLEAN = (CASES / "blog-recipe.yaml").read_text()
OBJECTS = load_case("blog-recipe")
EXPECTED = [("cluster-scope-leak", "fence"), ("unbounded-borrowing", "fence")]
STORED = {
    "uid": "1",
    "resourceVersion": "7",
    "creationTimestamp": "2027-01-01T00:00:00Z",
    "managedFields": [{"manager": "kubectl", "fieldsV1": {"f:spec": {}}, "time": "2027-01-01T00:00:00Z"}],
}
DUMPED = [o | {"metadata": o["metadata"] | STORED, "status": {"conditions": [{"type": "Dangling"}]}} for o in OBJECTS]
BARE = [{key: value for key, value in o.items() if key in ("metadata", "spec")} for o in OBJECTS]

ENCODINGS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "powershell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "empty documents": f"---\n---\n# only a comment\n---\n{CLEAN}\n---\nnull\n...\n".encode(),
    "other kinds": f"kind: Stack\nvalue: !Ref x\n---\n- a list\n---\nwords\n---\n{CLEAN}".encode(),
    "anchors": CLEAN.replace("verbs: ['*']", "verbs: &all ['*']")
    .replace("resources: ['*']", "resources: *all")
    .encode(),
    "an anchor in another kind": (
        "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Pod, spec: [{a: &all ['*']}], b: *all}\n- "
        + "\n- ".join(json.dumps(o).replace('["*"]', "*all") for o in OBJECTS)
    ).encode(),
    "merge keys": CLEAN.replace("{queues: 64,", "{<<: {queues: 64, handSize: 99},").encode(),
    "nulls": CLEAN.replace("{name: fence}\nspec", "{name: fence, labels: null, annotations: }\nstatus:\nspec").encode(),
    "a bare timestamp": CLEAN.replace("metadata: {", "metadata: {creationTimestamp: 2027-01-01T00:00:00Z, ").encode(),
    "a kubectl dump": to_yaml([{"apiVersion": "v1", "kind": "List", "items": DUMPED}]).encode(),
    "json with tabs": json.dumps({"apiVersion": "v1", "kind": "List", "items": DUMPED}, indent="\t").encode(),
    "json with an emoji": json.dumps(
        [o | {"metadata": {"name": "fence", "annotations": {"a": "\U0001f6a7"}}} for o in OBJECTS]
    ).encode(),
    "an integer written as a float": CLEAN.replace("900", "900.0").encode(),
    "a json array": json.dumps(OBJECTS).encode(),
    "typed lists": to_yaml(
        {"apiVersion": o["apiVersion"], "kind": o["kind"] + "List", "items": [bare]}
        for o, bare in zip(OBJECTS, BARE, strict=True)
    ).encode(),
}


@pytest.mark.parametrize("data", ENCODINGS.values(), ids=ENCODINGS)
def test_a_file_gives_the_clean_files_result(data):
    result = run_cli("lint", "-", "-o", "json", stdin=data)
    assert (result.status, result.findings()) == (0, EXPECTED)


@pytest.mark.parametrize(
    ("version", "field"), [("v1alpha1", "assured"), ("v1beta2", "assured"), ("v1beta3", "nominal")]
)
def test_an_old_api_version_is_reported_and_still_checked(version, field):
    data = CLEAN.replace("k8s.io/v1", f"k8s.io/{version}").replace("nominal", field).encode()
    removed = [("removed-api", "fence")] * 2
    assert run_cli("lint", "-", "-o", "json", stdin=data).findings() == sorted(EXPECTED + removed)
    on_1_31 = run_cli("lint", "-", "-o", "json", "--kubernetes-version", "1.31", stdin=data)
    assert on_1_31.findings() == sorted(EXPECTED + ([] if version == "v1beta3" else removed))


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))
INVALID_FILES = {
    "a syntax error": (b"a: 1\nb: [\nc: }\n", "bad.yaml:3:"),
    "a template": (
        b"kind: FlowSchema\nmetadata:\n  name: {{ .Release.Name }}\n",
        "bad.yaml:3: this looks like an unrendered",
    ),
    "a template's control line": (
        b"{{- if .Values.apf }}\nkind: FlowSchema\n{{- end }}\n",
        "bad.yaml:1: this looks like an",
    ),
    "a missing separator": (CLEAN.replace("---\n", "").encode(), "is a `---` missing?"),
    "a missing separator after another kind": (
        b"apiVersion: v1\nkind: Secret\n" + to_yaml(OBJECTS[:1]).encode(),
        "is a `---` missing?",
    ),
    "an undefined alias": (b"a: 1\nb: *all\n", "bad.yaml:2: *all refers to no anchor"),
    "deep nesting in another kind": (b"apiVersion: v1\nkind: Pod\nspec:\n" + b"- " * 200, "nested more than 100"),
    "a tab": (b"a:\n\tb: 1\n", "bad.yaml:2: YAML cannot be indented with tabs"),
    "a no-break space": ("a:\u00a01\nb: 2\n".encode(), "no-break space"),
    "latin-1": (b"a: 1\n# caf\xe9\nb: 2\n", "bad.yaml:2: invalid"),
    "a value that does not match its tag": (b"kind: FlowSchema\nspec: !!int many\n", "bad.yaml:1: cannot read a value"),
    "deep nesting": (b"- " * 200_000, "bad.yaml:1: nested more than 100 deep"),
    "deep brackets": (b"[" * 200_000, "nest"),
    "an alias bomb": (ALIAS_BOMB.encode(), "aliases expand to more than 1,000,000"),
    "an alias inside itself": (b"&a [*a]", "aliases expand"),
    "a huge file": (b"#" * (33 << 20), "larger than the limit of 32 MiB"),
}


@pytest.mark.parametrize("name", INVALID_FILES)
def test_an_invalid_file_is_reported_and_the_others_are_still_checked(tmp_path, name):
    data, message = INVALID_FILES[name]
    (tmp_path / "bad.yaml").write_bytes(data)
    write_manifests(tmp_path / "deeper" / "good.yml", make_schema("s", "gone"))
    result = run_cli("lint", tmp_path, "-o", "json")
    assert (result.status, result.findings()) == (2, [("dangling", "s")])
    assert message in result.err


def test_a_duplicate_object_reports_both_locations_but_a_repeated_path_is_no_duplicate(tmp_path):
    first = write_manifests(tmp_path / "a.yaml", make_lane("a"))
    assert run_cli("lint", tmp_path, first).status == 0
    write_manifests(tmp_path / "b.yaml", make_lane("b"), make_lane("a"))
    result = run_cli("lint", ".", cwd=tmp_path)
    assert result.status == 2
    assert "b.yaml:10: TenantLane a is a duplicate of the one at a.yaml:1" in result.err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kind: FlowSchema", "kind: Flowschema", "kind: must be one of"),
        ("flowcontrol.apiserver.k8s.io", "flowcontrol.k8s.io", "apiVersion: must be"),
        ("matchingPrecedence", "matchingPrecedance", "did you mean matchingPrecedence"),
        ("matchingPrecedence: 900", "matchingPrecedence: 900\n  matchingPrecedence: 9", "is given twice"),
        ("namespace: batch", "namespace: n", "put it in quotes"),
    ],
)
def test_a_typo_is_invalid_and_not_skipped(old, new, message):
    result = run_cli("lint", "-", stdin=CLEAN.replace(old, new).encode())
    assert result.status == 1
    assert message in result.out


@pytest.mark.parametrize("command", ["lint", "render", "plan"])
@pytest.mark.parametrize(("path", "message"), [("-", "no FlowSchema"), ("missing.yaml", "No such file")])
def test_nothing_to_check_is_an_error(command, path, message):
    result = run_cli(command, path, stdin=b"kind: ConfigMap\n")
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_hidden_directories_are_skipped(tmp_path):
    write_manifests(tmp_path / ".git" / "old.yaml", make_level("l"))
    write_manifests(tmp_path / "LANE.YAML", make_lane("a"))
    assert run_cli("lint", tmp_path, "-o", "json").findings() == []


def test_other_kinds_in_a_list_take_no_memory(tmp_path):
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": {f"key{n}": [n] for n in range(20)}}
    path = tmp_path / "dump.json"
    path.write_text(json.dumps({"apiVersion": "v1", "items": [pod] * 1000 + OBJECTS, "kind": "List"}))
    tracemalloc.start()
    documents = read_manifests([str(path)]).documents
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [document.manifest for document in documents] == OBJECTS
    assert peak < MAX_MANIFEST_BYTES + 5 * path.stat().st_size  # the read reserves the limit, and touches none of it


def get_locations(result):
    locations = [entry["locations"][0]["physicalLocation"] for entry in result.json()["runs"][0]["results"]]
    return sorted((location["artifactLocation"]["uri"], location["region"]["startLine"]) for location in locations)


def test_a_file_name_that_is_not_utf_8_is_reported_in_every_format(tmp_path):
    write_manifests(tmp_path / os.fsdecode(b"caf\xe9.yaml"), make_schema("s", "gone"))
    results = {
        output: run_cli("lint", ".", "-o", output, cwd=tmp_path) for output in ("text", "json", "sarif", "github")
    }
    assert {result.status for result in results.values()} == {1}
    assert results["json"].json()["findings"][0]["file"] == "caf?.yaml"
    assert get_locations(results["sarif"])[0][0] == "caf%E9.yaml"


def test_every_piped_sarif_result_has_a_file_and_helms_have_their_template():
    first, second = (to_yaml([make_schema(name, "gone")]) for name in "ab")
    piped = f"---\n# Source: apf/templates/a.yaml\n\n# Our own words.\n{first}---\n{second}"
    result = run_cli("lint", "-", "-o", "sarif", stdin=piped.encode())
    assert get_locations(result) == [("apf/templates/a.yaml", 1), ("stdin/FlowSchema/b", 1)]


@pytest.mark.parametrize("command", ["lint", "plan", "explain", "import"])
def test_help_shows_arguments_as_a_user_types_them(command):
    out = run_cli(command, "--help").out
    assert "Arguments:" in out
    assert not any(mark in out for mark in ("<list", "<str", "[[", "{"))


def test_kustomize_build_is_named_where_it_is_the_remedy(tmp_path):
    write_manifests(tmp_path / "base" / "a.yaml", make_lane("a"))
    write_manifests(tmp_path / "base" / "kustomization.yaml", {"resources": ["a.yaml"]})
    write_manifests(tmp_path / "dev" / "kustomization.yaml", {"resources": ["../base"]})
    write_manifests(
        tmp_path / "prod" / "kustomization.yaml", {"resources": ["../base"], "patches": [{"path": "a.yaml"}]}
    )
    write_manifests(
        tmp_path / "prod" / "a.yaml", {"kind": "TenantLane", "metadata": {"name": "a"}, "spec": {"shares": 9}}
    )
    mentions = [
        run_cli("lint", tmp_path / name).err.count("`kustomize build`") for name in ("base", "dev", "prod", ".")
    ]
    assert mentions == [0, 1, 1, 2]
