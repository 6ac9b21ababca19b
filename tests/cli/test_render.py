import pytest
import yaml

from tests.support.cli import run_cli
from tests.support.manifests import make_lane


def test_levels_come_first_the_shared_one_once_and_nothing_is_null():
    result = run_cli("render", "-", stdin=[make_lane("a"), make_lane("b")])
    names = [(o["kind"][0], o["metadata"]["name"]) for o in yaml.safe_load_all(result.out)]
    assert names == [
        ("P", "tenantlane-leases"),
        *(("P", f"lane-{n}{s}") for n in "ab" for s in ("", ".writes")),
        *(("F", f"lane-{n}{s}") for n in "ab" for s in (".leases", ".reviews", ".writes", "")),
    ]
    assert "null" not in result.out


def test_a_name_that_kubectl_would_read_as_a_boolean_or_number_is_quoted():
    out = run_cli("render", "-", stdin=[make_lane("y", {"namespaces": ["n", "1e3"]})]).out
    assert all(f": '{word}'" in out for word in ("y", "n", "1e3"))


def test_a_refused_lane_is_left_out_and_fails_the_command():
    result = run_cli("render", "-", "-o", "json", stdin=[make_lane("a"), make_lane("greedy", shares=400)])
    assert (result.status, len(result.json()["items"])) == (1, 7)
    assert "greedy: OverBudget" in result.err


@pytest.mark.parametrize("others", [{}, {"groups": ["devs"]}])
def test_a_lane_is_not_rendered_without_the_accounts_of_an_unresolved_selector(others):
    result = run_cli("render", "-", stdin=[make_lane("a", {"namespaceSelector": {"matchLabels": {"a": "b"}}} | others)])
    assert (result.status, result.out) == (1, "")
    assert "unresolved" in result.err


def test_a_lane_copied_from_a_cluster_gives_its_children_no_owner():
    assert "ownerReferences" not in run_cli("render", "-", stdin=[make_lane("a", meta={"uid": "1"})]).out


def test_an_invalid_lane_fails_with_no_output():
    result = run_cli("render", "-", stdin=[make_lane("a"), make_lane("b", precedence=9000)])
    assert (result.status, result.out) == (2, "")
    assert "must be from 802 to 8998" in result.err
