import pytest

from tenantlane.cli.durations import parse_duration
from tests.support.cli import run_cli


@pytest.mark.parametrize(
    ("text", "expected"), [("90s", 90), ("15m", 900), ("2h", 7200), ("1h30m", 5400), ("7d", 604_800), ("1.5h", 5400)]
)
def test_a_duration_is_parsed_to_seconds(text, expected):
    assert parse_duration(text) == expected


@pytest.mark.parametrize("text", ["", "2", "0s", "500ms", "-1h", "367d", "1h 30m", "2hours", "9" * 400 + "d"])
def test_contain_rejects_an_invalid_or_out_of_range_duration(text):
    result = run_cli("contain", "a/b", f"--for={text}")
    assert (result.status, "is not a duration from 1s to 366d" in result.err) == (2, True)
