"""Prometheus metrics. Each scrape computes the series from the latest evaluation, so none outlives its object."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tenantlane import __version__
from tenantlane.apf.seats import sum_shares
from tenantlane.containment.containment_lanes import get_active_fences
from tenantlane.controllers.operator import Operator
from tenantlane.guardrails.evaluator import Evaluation
from tenantlane.lanes.adaptive_levels import get_limit_seats
from tenantlane.lanes.children import SHARED_LABEL
from tenantlane.lanes.default_routes import LIST_SCHEMA_NAMES
from tenantlane.lanes.desired_state import get_child_name, get_level_names
from tenantlane.lanes.lane import LANE_LABEL
from tenantlane.lanes.resolved_spec import DEFAULT_LANE
from tenantlane.limiter.measurement import WINDOW_SECONDS, get_samples_since, get_tail_latency
from tenantlane.text import escape_unprintable

_MAX_LABEL_LENGTH = 128


def build_metrics_registry(operator: Operator) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_OperatorCollector(operator))
    return registry


def _new_gauge(name: str, help_text: str, labels: str, rows: Iterable[tuple[Sequence[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"tenantlane_{name}", help_text, labels=labels.split())
    for values, value in rows:
        family.add_metric(values, value)
    return family


def _new_scalar(name: str, help_text: str, value: float) -> Metric:
    return _new_gauge(name, help_text, "", [((), value)])


def _new_counter(name: str, help_text: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"tenantlane_{name}", help_text, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


class _OperatorCollector(Collector):
    def __init__(self, operator: Operator) -> None:
        self._operator = operator

    def collect(self) -> Iterator[Metric]:
        yield from self._collect_operator()
        if evaluation := self._operator.cache.evaluation:
            yield from _collect_evaluation(evaluation)
            yield from self._collect_objects()
            yield from self._collect_limits()
            yield from self._collect_incidents()

    def _collect_operator(self) -> Iterator[Metric]:
        operator = self._operator
        mode = "observe-only" if operator.settings.observe_only else "enforce"
        yield _new_gauge("build_info", "The version and mode.", "version mode", [((__version__, mode), 1)])
        yield _new_scalar("leader", "1 on the replica that writes.", operator.writer.is_leader)
        yield _new_scalar("queue_depth", "Lanes waiting to be reconciled.", len(operator.lanes.queue))
        ages = (((resource.plural,), age) for resource, age in operator.watches.ages.items())
        yield _new_gauge("watch_age_seconds", "Time since the watch was last known to be alive.", "resource", ages)
        lists = {resource.plural: count for resource, count in operator.watches.list_counts.items()}
        help_text = "Full lists: at startup, on becoming the leader, and when a watch cannot resume."
        yield _new_counter("lists", help_text, "resource", lists)
        yield _new_counter("reconciles", "Reconciles of one lane.", "result", operator.lanes.reconciler.result_counts)
        repairs = operator.lanes.repairer.repair_counts
        yield _new_counter("drift_repairs", "Children restored after an edit or deletion.", "kind", repairs)

    def _collect_objects(self) -> Iterator[Metric]:
        snapshot = self._operator.cache.get_snapshot()
        lanes, levels = snapshot.lanes, snapshot.levels
        ready = (((name,), lane.is_ready) for name, lane in lanes.items())
        yield _new_gauge("lane_ready", "1 while the lane's status says Ready for its current spec.", "lane", ready)
        names = (
            ((lane, name, LIST_SCHEMA_NAMES[0] if lane == DEFAULT_LANE else name), 1)
            for lane in lanes
            for name in get_level_names(lane)
            if name in levels or name == get_child_name(lane)
        )
        help_text = "Each of a lane's own levels, and the schema that routes to it."
        yield _new_gauge("lane_info", help_text, "lane priority_level flow_schema", names)
        shares = sum_shares(levels) or 1
        fractions = (((name,), level.spec.shares / shares) for name, level in levels.items())
        yield _new_gauge("level_share_ratio", "The level's fraction of all shares.", "priority_level", fractions)

    def _collect_limits(self) -> Iterator[Metric]:
        controller, snapshot = self._operator.limits, self._operator.cache.get_snapshot()
        all_shares = sum_shares(snapshot.levels)
        limits = (
            ((name,), get_limit_seats(level, all_shares, snapshot.server.seats))
            for name, level in snapshot.levels.items()
            if not level.meta.labels.keys().isdisjoint((LANE_LABEL, SHARED_LABEL))
        )
        yield _new_gauge("level_limit_seats", "The level's current upper limit.", "priority_level", limits)
        yield _new_counter("limit_changes", "Writes that moved a limit.", "direction", controller.change_counts)
        held = (((name,), 1) for name in controller.reporter.held_levels & controller.planner.states.keys())
        yield _new_gauge("level_limit_held", "1 while the level queues and is not raised.", "priority_level", held)
        latencies = (
            (
                (server.server or "default",),
                get_tail_latency(get_samples_since(history, history[-1].time - WINDOW_SECONDS)),
            )
            for server, prober in self._operator.incidents.servers.pool.probers.items()
            if (history := list(prober.history))
        )
        yield _new_gauge("added_latency_seconds", "The tail latency that limits follow.", "server", latencies)

    def _collect_incidents(self) -> Iterator[Metric]:
        """Labels are bounded: open incidents are capped, each fence costs a share, and values are truncated."""
        controller = self._operator.incidents
        windows = (window for window in controller.servers.windows if window.probes)
        probes = (((window.address,), fmean(probe.latency_seconds for probe in window.probes)) for window in windows)
        yield _new_gauge("probe_seconds", "The mean time of the latest probes of an API server.", "server", probes)
        yield _new_scalar("blind_spots", "Data sources that cannot be sampled.", len(controller.servers.blind_spots))
        incidents = (
            ((name, s.phase, s.cause, _format_label(s.subject), _format_bool(s.evidence and s.evidence.slowing)), 1)
            for name, record in controller.records.incidents.items()
            if (s := record.status).phase != "Resolved"
        )
        yield _new_gauge("incident", "1 while it is unresolved.", "incident phase cause subject slowing", incidents)
        now = self._operator.clock.get_wall_time().timestamp()
        fences = (
            (
                (f.name, f.levels[0], _format_label(f.formatted_subjects), _format_bool(f.settings.automatic)),
                now - (f.created_at or now),
            )
            for f in get_active_fences(self._operator.cache.get_snapshot())
        )
        labels = "fence priority_level subject automatic"
        yield _new_gauge("fence_age_seconds", "The age of each active fence.", labels, fences)


def _format_label(text: str | None) -> str:
    return escape_unprintable(text or "")[:_MAX_LABEL_LENGTH]


def _format_bool(value: object) -> str:
    return str(bool(value)).lower()


def _collect_evaluation(evaluation: Evaluation) -> Iterator[Metric]:
    dangling = ((pair, 1) for pair in evaluation.dangling_schemas.items())
    help_text = "1 while the schema's level does not exist."
    yield _new_gauge("flowschema_dangling", help_text, "flow_schema priority_level", dangling)
    exempt = (((name, _format_bool(allowed)), 1) for name, allowed in evaluation.exempt_routes.items())
    yield _new_gauge("flowschema_exempt", "1 for each schema that routes to exempt.", "flow_schema allowed", exempt)
    findings = (((f.rule, f.severity, f.kind, f.name), 1) for f in evaluation.findings)
    yield _new_gauge("finding", "1 for each open finding.", "rule severity kind name", findings)
    budget_usage = evaluation.budget_usage
    used = [(["lanes"], budget_usage.used), (["incident"], budget_usage.reserve_used)]
    yield _new_gauge("budget_used_shares", "Shares allocated to lanes.", "budget", used)
    limits = [(["lanes"], budget_usage.limit), (["incident"], budget_usage.reserve)]
    yield _new_gauge("budget_limit_shares", "Shares that may be allocated to lanes.", "budget", limits)
