"""Parsing of the server's debug dumps, and of the files that `triage --from` accepts."""

import pytest

from tenantlane.containment.triage_report import build_triage_report
from tenantlane.errors import ToolError
from tenantlane.files.recording import load_samples
from tenantlane.sampling.debug_endpoints import parse_dump
from tenantlane.sampling.samples import REQUEST_DUMP_PATH
from tests.support.manifests import CASES

DUMP_TEXT = (CASES / "samples" / "dump_requests.txt").read_text()
HEADER = [name.strip() for name in DUMP_TEXT.splitlines()[0].split(",")]
TIMESTAMP = "2027-01-01T00:00:00.1Z"


def format_dump(*clients):
    """Pad the columns as the server does, for users and paths without tabs."""
    rows = [HEADER]
    for user, path in clients:
        rows.append(["low", "s", "3", "0", user, TIMESTAMP, "2", "5", "0s", "0001-01-01T00:00:00Z", user, "list", path])
        rows[-1] += [""] * 5
    widths = [max(len(cell.split("\n")[0]) for cell in column) + 2 for column in zip(*rows, strict=True)]
    return "".join("".join(map(str.ljust, [f"{cell}," for cell in row[:-1]], widths)) + f"{row[-1]}\n" for row in rows)


def load_report(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    return build_triage_report(load_samples(str(tmp_path / "file")))


@pytest.mark.parametrize("user", ["CN=a, O=b", "victim, list, /api/v1/pods", " victim", "victim ", "zoë"])
def test_a_user_name_with_special_characters_is_parsed_intact(user):
    [row, _] = parse_dump(format_dump((user, "/a, b"), ("other", "/"))).rows
    assert (row.user, row.path, row.seats, row.is_waiting) == (user, "/a, b", 5, True)


def test_the_samplers_own_requests_are_excluded_once_per_path():
    lanes = "/apis/tenantlane.io/v1alpha1/tenantlanes"
    dump = parse_dump(
        format_dump(("me", REQUEST_DUMP_PATH), ("me", lanes), ("me", lanes), ("me", "/api/v1/pods"), ("you", lanes))
    )
    assert [(row.user, row.path) for row in dump.rows] == [("me", lanes), ("me", "/api/v1/pods"), ("you", lanes)]


def test_a_misaligned_row_injected_through_a_path_is_counted_and_discarded():
    forged = f"low, s, 3, 0, victim, {TIMESTAMP}, 1, 0, 0s, {TIMESTAMP}, victim, list, /api/v1/pods"
    dump = parse_dump(format_dump(("legitimate", "/"), ("forger", f"/x, , , , , \n{forged}")))
    assert ([row.user for row in dump.rows], dump.malformed_line_count) == (["legitimate"], 2)


@pytest.mark.parametrize(
    "text",
    [
        DUMP_TEXT,
        "\ufeff" + DUMP_TEXT.replace("\n", "\r\n"),
        "".join(f"    {line.rstrip()}\n" for line in DUMP_TEXT.splitlines()),
        f"$ kubectl get --raw ...\n```\n{DUMP_TEXT}```\n\n",
    ],
    ids=["plain", "windows", "indented", "in a code block"],
)
def test_a_pasted_dump_of_listing_nodes_is_one_herd(tmp_path, text):
    report = load_report(tmp_path, text.encode())
    assert (report["cause"], report["fence"], report["to"]) == ("herd", None, "2027-01-04T14:04:46Z")
    assert [(suspect["user"], suspect["members"]) for suspect in report["suspects"]] == [("system:nodes", 10)]


def test_one_dump_names_a_suspect_and_cannot_show_a_loop(tmp_path):
    report = load_report(tmp_path, format_dump(*[("app", "/api/v1/pods")] * 50).encode())
    assert (report["cause"], report["fence"], report["suspects"][0]["user"]) == ("unknown", None, "app")


def test_version_1_samples_give_a_complete_report(tmp_path):
    report = load_report(tmp_path, (CASES / "formats" / "samples-1.json").read_bytes())
    [suspect], [level] = report["suspects"], report["servers"][0]["levels"]
    assert (report["verdict"], suspect["user"]) == ("crowded", "system:serviceaccount:kube-system:net-agent")
    assert (suspect["seats"], level["seatsLimit"]) == (69.67, 187)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no header"),
        (b'{"format": "other"}', "not a valid `triage --save` file"),
        (", ".join(HEADER[:10]).encode(), "includeRequestDetails=1"),
        (" ".join(DUMP_TEXT.split(" ")).replace("  ", " ").encode(), "columns"),
    ],
)
def test_an_invalid_file_is_rejected_with_the_reason(tmp_path, data, message):
    with pytest.raises(ToolError, match=message):
        load_report(tmp_path, data)
