"""The part of a plan that depends on traffic: waits and 429s, and the shares that `workload-low` can spare."""

from tenantlane.apf.meta import Json
from tenantlane.capacity.prediction import Prediction
from tenantlane.capacity.simulation.replay import LevelReplayResult
from tenantlane.cli.output.tables import Row, Section
from tenantlane.cli.output.terminal import format_duration
from tenantlane.lanes.snapshot import Snapshot
from tenantlane.lanes.workload_low import WORKLOAD_LOW, reduce_workload_low


def add_prediction(plan: Json, prediction: Prediction | None, after: Snapshot) -> Json:
    old, new = (prediction.before, prediction.after) if prediction else (None, None)
    levels = [
        level | _serialize_outcome(level, "Before", old) | _serialize_outcome(level, "After", new)
        for level in plan["levels"]
    ]
    reduction = reduce_workload_low(after, (new or {}).get(WORKLOAD_LOW, LevelReplayResult()).peak_demand)
    return plan | {
        "levels": levels,
        "traffic": prediction and prediction.traffic,
        "notes": prediction.notes if prediction else [],
        "workloadLow": reduction and {"advice": reduction.recommendation, "manifest": reduction.manifest},
    }


def _serialize_outcome(level: Json, suffix: str, outcomes: dict[str, LevelReplayResult] | None) -> Json:
    """Null where nothing was replayed, or the level does not exist."""
    outcome = (
        None
        if outcomes is None or level[f"seats{suffix}"] is None
        else outcomes.get(level["name"], LevelReplayResult())
    )
    return {
        f"requests{suffix}": outcome and outcome.served + outcome.rejected,
        f"waitP99{suffix}": outcome and outcome.wait_p99,
        f"rejected{suffix}": outcome and outcome.rejected,
    }


def build_replay_section(levels: list[Json]) -> Section:
    def format_change(level: Json, field: str) -> str:
        values = (level[field + suffix] for suffix in ("Before", "After"))
        return " -> ".join("-" if v is None else format_duration(v) if field == "waitP99" else f"{v:,}" for v in values)

    active_levels = [level for level in levels if level["requestsBefore"] or level["requestsAfter"]]
    active_levels.sort(key=lambda level: (-(level["rejectedAfter"] or 0), -(level["waitP99After"] or 0)))
    rows: list[Row] = [
        [level["name"], *(format_change(level, f) for f in ("requests", "waitP99", "rejected"))]
        for level in active_levels
    ]
    return Section("Audit log replay, before and after", ("LEVEL", ">REQUESTS", ">WAIT P99", ">429s"), rows)
