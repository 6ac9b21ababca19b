"""Output in a terminal of 80 columns."""

import gzip
import io
import re

import pytest
from rich.console import Console

from tenantlane.cli.output.layout import layout_table, wrap_text
from tenantlane.cli.output.triage import format_top_frame
from tests.support.audit import make_steady_traffic, write_log
from tests.support.cli import run_cli, run_in_terminal, write_manifests
from tests.support.manifests import CASES, ROOT, make_lane

NAMESPACE = "payments-production-eu-west"
ACCOUNT = f"{NAMESPACE}/reconciliation-worker"


def format_table(columns, *rows):
    return [line.plain for line in layout_table(columns, rows, 80)]


def unpack_samples(directory, name):
    (directory / name).write_bytes(gzip.decompress((CASES / "samples" / f"{name}.json.gz").read_bytes()))
    return directory / name


def assert_fits_with_whole_words(*arguments):
    """Only a single word or a command may overflow a line, and every word of the piped output must appear whole."""
    lines = run_in_terminal(*arguments)
    overflowing = [line.split() for line in lines if len(line) > 80]
    assert [words for words in overflowing if len(words) > 1 and words[0] != "kubectl"] == []
    expected, actual = (set(re.findall(r"[\w/.-]+", text)) for text in (run_cli(*arguments).out, " ".join(lines)))
    assert expected - actual <= {"COST", "TREND", "REJECTED", "-"}


def test_a_column_that_does_not_fit_moves_under_its_row_and_a_graphic_is_omitted():
    assert format_table(("NAME", "SUBJECT", "?BAR", ">COUNT"), ("n" * 45, "s" * 40, "#" * 30, 7)) == [
        f"{'NAME':45}  COUNT",
        f"{'n' * 45}      7",
        f"  SUBJECT: {'s' * 40}",
    ]


def test_a_name_is_never_split_even_if_it_has_spaces_or_exceeds_the_width():
    name, user = "n" * 100, "CN=Batch Job, " * 7 + "O=Example"
    assert format_table(("NAME", "USER", ">COUNT"), (name, user, 7), ("short", "-", 8)) == [
        "NAME   COUNT",
        name,
        "           7",
        "  USER:",
        f"  {user}",
        "short      8",
    ]


def test_prose_in_the_last_column_wraps_within_the_column():
    assert format_table(("NAME", "~REASON"), ("a", "some-word " * 9 + "end")) == [
        "NAME  REASON",
        "a    " + " some-word" * 7,
        "      some-word some-word end",
    ]


def test_wide_characters_stay_aligned():
    assert format_table(("NAME", ">N"), ("日本語", 1), ("a", 2)) == ["NAME    N", "日本語  1", "a       2"]


@pytest.mark.parametrize("command", ["`kubectl get pods -A`", "tenantlane contain a/b --for 2h"])
def test_a_command_is_not_wrapped(command):
    assert wrap_text(f"- To continue, run {command}", 30) == ["- To continue, run", f"  {command}"]


@pytest.mark.parametrize("name", ["loop-in-lane", "many-accounts", "nodes", "small-lane", "webhook"])
def test_triage_fits(tmp_path, name):
    assert_fits_with_whole_words("triage", "--from", unpack_samples(tmp_path, name))


def test_one_long_row_does_not_double_the_height_of_a_table():
    lines = run_in_terminal("plan", ROOT / "examples" / "teams.yaml")
    assert ["workload-low", "245 → 201", "24 → 20", "no limit"] in [re.split("  +", line) for line in lines]


def test_the_offline_commands_fit(tmp_path):
    log = write_log(tmp_path / "audit.log", make_steady_traffic(ACCOUNT, 40, 0.2, "list"))
    lanes = write_manifests(tmp_path / "lanes.yaml", make_lane(NAMESPACE))
    assert_fits_with_whole_words("lint", CASES / "blog-recipe.yaml")
    assert_fits_with_whole_words("import", "fence", "-f", CASES / "blog-recipe.yaml")
    assert_fits_with_whole_words("plan", lanes, "--audit-log", log)
    assert_fits_with_whole_words("plan", ROOT / "examples" / "teams.yaml")
    assert_fits_with_whole_words("explain", "--as", ACCOUNT, "list", "pods", "-f", lanes)
    assert_fits_with_whole_words("explain", "--audit-log", log, "-f", lanes)
    assert_fits_with_whole_words("usage", "--audit-log", log, "-f", lanes)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = unpack_samples(tmp_path_factory.mktemp("samples"), "loop-in-lane")
    return run_cli("triage", "--from", path, "-o", "json").json()


def render_top(report):
    console = Console(file=io.StringIO(), force_terminal=True, width=80, height=24)
    return [line.plain for line in format_top_frame(report, console)]


@pytest.mark.parametrize("server_count", [1, 2, 5])
def test_top_keeps_the_verdict_on_screen(report, server_count):
    fence = {"name": "contain-batch-runner-2e32a694", "subjects": [ACCOUNT], "until": None, "busy": False}
    lines = render_top(report | {"servers": report["servers"] * server_count, "fences": [fence] * 30})
    assert lines[0].startswith("Verdict: queueing.")
    assert (len(lines) < 24, max(map(len, lines)) <= 80) == (True, True)
    assert any(line.startswith("system:serviceaccount:ocr:exporter ") for line in lines)


def test_only_idle_levels_are_omitted(report):
    [server] = report["servers"]
    idle = server["levels"][0] | {"seatsInUse": 0.01, "queued": 0, "dispatchedPerSecond": 0.2, "troubled": False}
    changes = {"idle": {}, "fast": {"dispatchedPerSecond": 300}, "full": {"rejectedPerSecond": {"time-out": 1}}}
    levels = [idle | change | {"name": name} for name, change in changes.items()]
    lines = render_top(report | {"servers": [server | {"levels": levels}]})
    assert {line.partition(" ")[0] for line in lines} & set(changes) == {"fast", "full"}


@pytest.mark.parametrize(
    ("reason", "seats", "expected"),
    [
        ("Queueing", 48, "limit raised to 48 (3 at rest), because requests queued."),
        ("Latency", 12, "limit cut to 12 (3 at rest), because it slowed the API server."),
        ("Latency", None, "limit cut, because it slowed the API server."),
    ],
)
def test_top_explains_moved_limits_within_the_screen(report, reason, seats, expected):
    [server] = report["servers"]
    moved = server["levels"][0] | {"seatsLimit": None, "limit": {"seats": seats, "restingSeats": 3, "reason": reason}}
    levels = [moved | {"name": f"lane-{index}"} for index in range(20)]
    lines = render_top(report | {"servers": [server | {"levels": levels}]})
    assert (len(lines) < 24, max(map(len, lines)) <= 80, f"lane-0: {expected}" in lines) == (True, True, True)
    row = next(line for line in lines if line.startswith("lane-0 "))
    assert re.split("[ █░]+", row)[2] == str(seats or "?")
    assert any(line.startswith("system:serviceaccount:ocr:exporter ") for line in lines)
