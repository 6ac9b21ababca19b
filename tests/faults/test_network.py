"""Faults between the operator and a healthy API server."""

import time
from pathlib import Path

import pytest

from tests.support.cluster import wait_until


def get_readiness_status(operator):
    return operator.get("/readyz")[0]


@pytest.mark.parametrize("status", [500, 403, 401])
@pytest.mark.parametrize("seconds", [3, pytest.param(65, marks=pytest.mark.slow)])
def test_it_recovers_from_http_errors_during_which_objects_are_deleted(scenario, proxy, status, seconds):
    operator = scenario.start_operator(port=proxy.port)
    proxy.error_status = status
    proxy.disconnect_watches()
    wait_until(lambda: get_readiness_status(operator), 503)
    scenario.apply_changes()
    request_count = len(proxy.requests)
    time.sleep(seconds)
    assert operator.get("/healthz")[0] == 200
    assert b"injected error" in operator.get("/readyz")[1]
    assert min(operator.get_series("tenantlane_watch_age_seconds").values()) >= seconds
    assert len(proxy.requests) - request_count < 60 + 10 * seconds  # everything backs off except the probes
    proxy.error_status = None
    scenario.assert_recovers()


def test_it_relists_after_410_gone(scenario, proxy):
    operator = scenario.start_operator(port=proxy.port)
    proxy.expire_watches = True
    proxy.disconnect_watches()
    wait_until(lambda: max(operator.get_series("tenantlane_lists_total").values()) > 1, True)
    scenario.apply_changes()
    proxy.expire_watches = False
    scenario.assert_recovers()


def test_it_recovers_from_a_watch_error_event_that_is_fatal_to_kopf(scenario, proxy):
    operator = scenario.start_operator(port=proxy.port)
    proxy.fail_watches = True
    proxy.disconnect_watches()
    wait_until(lambda: "kopf has failed" in operator.process.log.read_text(), True)
    scenario.apply_changes()
    proxy.fail_watches = False
    scenario.assert_recovers()


def test_a_kopf_failure_leaks_no_thread_and_logs_no_traceback(cluster, proxy):
    def count_threads():
        return len(list(Path(f"/proc/{operator.process.pid}/task").iterdir()))

    operator = cluster.start_operator("--observe-only", port=proxy.port)
    initial_count, failure_count = count_threads(), 4
    proxy.fail_watches = True
    proxy.disconnect_watches()
    wait_until(lambda: operator.process.log.read_text().count("kopf has failed") >= failure_count, True, 60)
    proxy.fail_watches = False
    operator.wait_until_ready()
    wait_until(lambda: count_threads() < initial_count + failure_count - 1, True)  # asyncio's pool may have grown
    assert "Traceback" not in operator.process.log.read_text()


@pytest.mark.slow
def test_a_half_open_watch_is_resumed_with_no_list(scenario, proxy):
    operator = scenario.start_operator(port=proxy.port)
    wait_until(lambda: sum("watch" in query for *_, query in proxy.requests) >= 5, True)
    time.sleep(1)
    list_counts = operator.get_series("tenantlane_lists_total")
    proxy.stall_watches()
    scenario.apply_changes()
    scenario.assert_recovers()
    assert operator.get_series("tenantlane_lists_total") == list_counts


@pytest.mark.slow
def test_watches_that_are_slow_to_start_cause_no_list_and_lose_nothing(scenario, proxy):
    proxy.watch_delay_seconds = 8
    operator = scenario.start_operator(port=proxy.port)
    list_counts = operator.get_series("tenantlane_lists_total")
    time.sleep(30)
    scenario.apply_changes()
    scenario.assert_recovers()
    assert operator.get_series("tenantlane_lists_total") == list_counts


def test_lists_are_paginated(cluster, proxy):
    for index in range(300):
        cluster.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"n{index}"}})
    cluster.start_operator(port=proxy.port)
    lists = [query for _, path, query in proxy.requests if path == "/api/v1/namespaces" and "watch" not in query]
    assert all("limit" in query for query in lists)
    assert any("continue" in query for query in lists)
