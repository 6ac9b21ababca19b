"""Files of the released sample formats load without loss, and `--save` writes the released keys and values."""

import json

import pytest

from tenantlane.files.recording import load_samples, save_samples
from tenantlane.sampling.recording import ObservedFence, Recording
from tenantlane.sampling.samples import Dump, InFlightRequest, LevelCounts, MetricsScrape, Probe, SampleWindow, Series
from tests.support.manifests import CASES

VERSION_1, VERSION_2 = (CASES / "formats" / f"samples-{version}.json" for version in (1, 2))


@pytest.fixture
def saved_path(tmp_path):
    return tmp_path / "saved.json"


def test_a_version_2_file_is_saved_byte_for_byte_except_for_its_timestamp(saved_path):
    save_samples(str(saved_path), load_samples(str(VERSION_2)))
    actual, expected = saved_path.read_text(), VERSION_2.read_text()
    assert actual.replace(json.loads(actual)["saved"], json.loads(expected)["saved"]) == expected


def test_a_version_1_file_is_saved_as_version_2_with_all_of_its_samples(saved_path):
    save_samples(str(saved_path), load_samples(str(VERSION_1)))
    [expected], saved = json.loads(VERSION_1.read_text())["servers"], json.loads(saved_path.read_text())
    del expected["cut_short"]  # version 2 has no equivalent
    expected["dumps"] = [[0, [[*row, 0, 0, 0] for row in rows], 0, None] for rows in expected["dumps"]]
    assert (saved["format"], saved["recording"]["servers"]) == ("tenantlane-samples/2", [expected | {"probes": []}])


def test_every_field_has_its_released_key_or_index(saved_path):
    """All values are distinct, so that two swapped fields fail the test."""
    row = InFlightRequest("level", "schema", "user", "list", "/path", 3, True, 4.5, 5.5, 6.5)
    scrape, dump = MetricsScrape(1.5, [Series("metric", {"code": "429"}, 2.5)]), Dump(7.5, [row], 8, {"level": 9})
    probe = Probe(10.5, 11.5, {"level": LevelCounts(12, 13, 14, 15, 16, 17)}, 18.5)
    window = SampleWindow("address", [scrape], [dump], [probe], ["error"], ["/metrics"])
    recording = Recording([window], [ObservedFence({"name": "fence"}, ("lane-fence",))], {"lane": 19}, ["warning"])

    save_samples(str(saved_path), recording)

    expected_server = {
        "address": "address",
        "readings": [[1.5, [["metric", {"code": "429"}, 2.5]]]],
        "dumps": [[7.5, [["level", "schema", "user", "list", "/path", 3, True, 4.5, 5.5, 6.5]], 8, {"level": 9}]],
        "probes": [[10.5, 11.5, {"level": [12, 13, 14, 15, 16, 17]}, 18.5]],
        "problems": ["error"],
        "forbidden": ["/metrics"],
    }
    assert json.loads(saved_path.read_text())["recording"] == {
        "servers": [expected_server],
        "fences": [[{"name": "fence"}, ["lane-fence"]]],
        "lane_shares": {"lane": 19},
        "gaps": ["warning"],
    }
    assert load_samples(str(saved_path)) == recording
