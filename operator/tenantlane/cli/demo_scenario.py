"""The steps of the demo. Every number is measured as it runs."""

import subprocess
import sys
import time
from contextlib import AbstractContextManager
from statistics import median

import orjson

from tenantlane.apf.codec import dump_manifest
from tenantlane.apf.meta import Json, Meta, find_condition
from tenantlane.apf.objects import EXEMPT, FlowSchema, Rule, SchemaSpec, make_account
from tenantlane.api.policy import POLICY_NAME
from tenantlane.cli.output.terminal import format_duration, format_table, print_heading, print_lines, print_message
from tenantlane.cluster.resources import INCIDENTS, LANES, POLICIES
from tenantlane.errors import ToolError
from tenantlane.files.yaml_dialect import to_yaml
from tenantlane.lanes.desired_state import get_child_name
from tenantlane.lanes.manifests import build_lane_manifest
from tenantlane.sampling.debug_endpoints import parse_dump
from tenantlane.sampling.samples import REQUEST_DUMP_PATH
from tenantlane.sandbox import load_test
from tenantlane.sandbox.control_plane import ControlPlane
from tenantlane.sandbox.latency_probe import LatencyRecorder, record_latency
from tenantlane.sandbox.operator import OperatorProcess
from tenantlane.sandbox.process import wait_for

_FLOODING_ACCOUNT = "batch/runner"
_POLICY_PATH = f"{POLICIES.path}/{POLICY_NAME}"
_SAMPLE_SECONDS, _FLOOD_SECONDS = 4, 12
_REPORT_INTERVAL_SECONDS = 2
_FENCE_WAIT_SECONDS = 15
"""A loop is fenced only if it slows another client, and on a server with many CPUs it may not."""
_TIMEOUT_SECONDS = 120


class DemoScenario:
    def __init__(self, plane: ControlPlane) -> None:
        plane.install_crds()
        policy = {"apiVersion": POLICIES.api_version, "kind": POLICIES.kind, "metadata": {"name": POLICY_NAME}}
        plane.api.create(policy | {"spec": {"incidents": {"mode": "Disabled"}}})
        self.operator = OperatorProcess(plane)
        load_test.create_seed_objects(plane.api)
        self._plane = plane
        self._flooding_api = plane.api.create_service_account("batch", "runner", load_test.TENANT_RBAC_RULES)
        self._bystander_api = plane.api.create_service_account("shop", "web", load_test.TENANT_RBAC_RULES)
        self._phases: dict[str, tuple[float, float]] = {}
        self.operator.wait_until_ready()

    def run(self) -> None:
        with (
            record_latency(self._bystander_api, load_test.OBJECT_PATH) as gets,
            record_latency(self._bystander_api, load_test.SMALL_LIST_PATH) as lists,
        ):
            print_heading("1. A bystander, shop/web, sends a GET and a small LIST five times a second")
            self._measure_phase("idle", gets)
            self._flood_stock_server(gets)
            self._enable_default_lane()
            with self._start_flood():
                self._measure_phase("flood, default lane", gets, _FLOOD_SECONDS)
                is_fenced = self._contain_flood(gets)
                self._apply_lane(is_fenced=is_fenced)
                self._measure_phase("flood, one TenantLane", gets)
        print_heading("The bystander's measured latency")
        rows = [
            (name, *_format_latencies(gets, *times), *_format_latencies(lists, *times))
            for name, times in self._phases.items()
        ]
        print_lines(format_table(("PHASE", ">GET P50", ">MAX", ">LIST P50", ">MAX"), rows))
        self._show_misconfigurations()

    def _start_flood(self) -> AbstractContextManager[None]:
        return load_test.run_flood(self._plane, self._flooding_api, load_test.LoadSpec())

    def _measure_phase(self, phase: str, gets: LatencyRecorder, seconds: int = _SAMPLE_SECONDS) -> None:
        start, sample_count = time.monotonic(), len(gets.samples)
        for elapsed in range(_REPORT_INTERVAL_SECONDS, seconds + 1, _REPORT_INTERVAL_SECONDS):
            time.sleep(max(0.0, start + elapsed - time.monotonic()))
            latencies = [latency for _, latency in gets.samples[sample_count:]]
            sample_count += len(latencies)
            latency_text = format_duration(median(latencies)) if latencies else "no response"
            print_message(f"{elapsed:4d} s  the bystander's GET: {latency_text}")
        self._phases[phase] = start, time.monotonic()

    def _flood_stock_server(self, gets: LatencyRecorder) -> None:
        print_heading(
            f"2. Stock Kubernetes: {_FLOODING_ACCOUNT} lists {load_test.CONFIG_MAP_COUNT:,} ConfigMaps in a loop, on "
            f"{load_test.DEFAULT_CONNECTIONS} connections"
        )
        with self._start_flood():
            self._measure_phase("flood, stock", gets, _FLOOD_SECONDS)
        print_message("The flood stops, and the server recovers ...")
        stopped_at = time.monotonic()
        wait_for(lambda: gets.find_recovery_time(stopped_at), "the server to recover", _TIMEOUT_SECONDS)

    def _patch_policy(self, spec: Json) -> None:
        patch = orjson.dumps({"spec": spec})
        print_message(f"$ kubectl patch guardrailpolicy {POLICY_NAME} --type merge --patch '{patch.decode()}'", "cyan")
        self._plane.api.request("PATCH", _POLICY_PATH, patch).json()

    def _enable_default_lane(self) -> None:
        print_heading("3. The same flood, with the default lane. Nothing names the client")
        self._plane.api.request("PATCH", _POLICY_PATH, {"spec": {"incidents": None}}).json()  # the default mode
        self._patch_policy({"defaultLane": {"enabled": True}})
        wait_for(lambda: self._is_condition_true(_POLICY_PATH, "DefaultLane"), "the default lane")

    def _is_condition_true(self, path: str, condition_type: str) -> bool:
        return find_condition(self._plane.api.get(path).get("status", {}), condition_type).get("status") == "True"

    def _list_incidents(self) -> list[Json]:
        incidents = self._plane.api.get(INCIDENTS.path)["items"]
        return [item for item in incidents if item.get("status", {}).get("subject") == _FLOODING_ACCOUNT]

    def _contain_flood(self, gets: LatencyRecorder) -> bool:
        """Return whether the operator has fenced the flood."""
        print_heading("4. The operator finds the client, and may move it out of the level that others' LISTs share")
        self._patch_policy({"incidents": {"mode": "Contain"}})
        name = wait_for(self._list_incidents, "the incident", _TIMEOUT_SECONDS, 0.5)[0]["metadata"]["name"]
        deadline = time.monotonic() + _FENCE_WAIT_SECONDS
        while not (fence := self._list_incidents()[0]["status"].get("fence")) and time.monotonic() < deadline:
            time.sleep(0.5)
        self._run_command("incidents", name)
        if fence:
            self._wait_until_flood_moves(fence)
            self._measure_phase("flood, fenced", gets)
        return bool(fence)

    def _wait_until_flood_moves(self, lane_name: str) -> None:
        """Until its previous level has drained, the flood has the seats of both."""

        def has_moved() -> bool:
            text = self._plane.api.request("GET", f"{REQUEST_DUMP_PATH}?includeRequestDetails=1").body.decode()
            levels = {row.level for row in parse_dump(text).rows if row.path == load_test.LIST_PATH}
            return levels == {get_child_name(lane_name)}

        print_message("The requests that are queued in the flood's previous level finish ...")
        wait_for(has_moved, f"the flood to move to TenantLane {lane_name}", _TIMEOUT_SECONDS, 1)

    def _run_command(self, *arguments: str) -> None:
        print_message(f"$ tenantlane {' '.join(arguments)}", "cyan")
        command = [sys.executable, "-m", "tenantlane", *arguments]
        if status := subprocess.run(command, env=self._plane.environment, check=False).returncode:
            raise ToolError(f"tenantlane {arguments[0]} exited with status {status}")

    def _apply_lane(self, *, is_fenced: bool) -> None:
        print_heading("5. The team gets a TenantLane of its own")
        lane = build_lane_manifest("batch", [make_account("batch")], {})
        print(to_yaml([lane]), flush=True)
        self._plane.api.create(lane)
        wait_for(lambda: self._is_condition_true(f"{LANES.path}/batch", "Ready"), "the lane")
        if is_fenced:
            self._run_command("release", _FLOODING_ACCOUNT)
        self._wait_until_flood_moves("batch")

    def _show_misconfigurations(self) -> None:
        print_heading("6. Two schemas that the API server silently accepts: a mistyped level, and a route to exempt")
        level_by_schema = {"reports": "lane-bach", "dashboard": EXEMPT}
        for name, level in level_by_schema.items():
            spec = SchemaSpec(level, 5000, "ByUser", (Rule((make_account("tools", name),)),))
            self._plane.api.create(dump_manifest(FlowSchema(Meta(name), spec)))

        def get_error_lines() -> list[str]:
            lines = [line for line in self.operator.process.log.read_text().splitlines() if " ERROR " in line]
            return lines if len(lines) >= len(level_by_schema) else []

        lines = wait_for(get_error_lines, "the findings")
        print_message("The operator's log, and the Events on both:", "cyan")
        for line in lines:
            print_message(line.partition(" ERROR ")[2].strip())
        print_message("Its /metrics:", "cyan")
        for line in self.operator.get("/metrics")[1].decode().splitlines():
            if line.startswith("tenantlane_flowschema_") and 'allowed="true"' not in line:
                print_message(line)


def _format_latencies(client: LatencyRecorder, start: float, end: float) -> tuple[str, str]:
    seconds = client.get_latencies(start, end)
    return (format_duration(median(seconds)), format_duration(max(seconds))) if seconds else ("no response", "")
