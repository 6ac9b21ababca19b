"""The operator's cache of the cluster and of its latest evaluation. Controllers read immutable snapshots of it."""

from dataclasses import replace
from typing import Any

from tenantlane.apf.objects import Subject
from tenantlane.apf.server_info import ServerInfo
from tenantlane.api.policy import Policy
from tenantlane.guardrails.evaluator import Evaluation
from tenantlane.lanes.lane import Lane
from tenantlane.lanes.resolved_spec import ResolvedSpec
from tenantlane.lanes.snapshot import ATTRIBUTE_BY_KIND, Object, Snapshot
from tenantlane.runtime.cache import Cache, ObjectKey

EVALUATION_KEY: ObjectKey = ("Evaluation", "")
_SERVER_KEY: ObjectKey = ("Server", "")


class ClusterCache(Cache[Object]):
    def __init__(self, operator: Subject) -> None:
        super().__init__(ATTRIBUTE_BY_KIND)
        self.evaluation: Evaluation | None = None
        self.has_current_evaluation = False
        """Whether `evaluation` started after the last reset."""
        self.is_evaluating = False
        """An evaluation of an earlier snapshot is running, so it would miss a spec that became pending now."""
        self.has_tried_server_metrics = False
        """Whether the first read of the server's seats and CPU count has succeeded or failed."""
        self._snapshot = Snapshot(live=True, operator=operator)
        self._pending_specs: dict[str, ResolvedSpec] = {}
        self._is_pending_dirty = self._has_server = False
        self._reset_count = self._evaluated_reset_count = 0

    @property
    def has_synced(self) -> bool:
        """Whether every kind has been listed since the last reset, and the server's version is known."""
        return self._has_server and len(self._list_versions) == len(ATTRIBUTE_BY_KIND)

    def get_snapshot(self) -> Snapshot:
        if self._dirty_kinds:
            tables: dict[str, Any] = {
                ATTRIBUTE_BY_KIND[kind]: table for kind, table in self._copy_dirty_tables().items()
            }
            self._snapshot = replace(self._snapshot, **tables)
        if self._is_pending_dirty:
            self._snapshot, self._is_pending_dirty = replace(self._snapshot, pending=dict(self._pending_specs)), False
        return self._snapshot

    def reset(self) -> None:
        super().reset()
        self._pending_specs, self._is_pending_dirty = {}, True
        self.has_current_evaluation, self._reset_count = False, self._reset_count + 1

    def put(self, obj: Object, *, is_response: bool = False) -> None:
        cached = self._tables[obj.kind].get(obj.name)
        super().put(obj if is_response else _restore_unknown_fields(obj, cached), is_response=is_response)

    def set_server(self, server: ServerInfo) -> None:
        self._snapshot, self._has_server = replace(self._snapshot, server=server), True
        self._notify_subscribers(_SERVER_KEY)

    def set_pending_spec(self, lane: Lane, resolved_spec: ResolvedSpec) -> None:
        self._pending_specs[lane.meta.uid], self._is_pending_dirty = resolved_spec, True

    def clear_pending_spec(self, lane: Lane) -> None:
        if self._pending_specs.pop(lane.meta.uid, None):
            self._is_pending_dirty = True
            self._notify_subscribers((lane.kind, lane.name))

    def start_evaluation(self) -> Snapshot:
        for uid in self._pending_specs.keys() - {lane.meta.uid for lane in self.get_snapshot().lanes.values()}:
            del self._pending_specs[uid]
            self._is_pending_dirty = True
        self.is_evaluating, self._evaluated_reset_count = True, self._reset_count
        return self.get_snapshot()

    def finish_evaluation(self, evaluation: Evaluation) -> None:
        self.evaluation, self.is_evaluating = evaluation, False
        self.has_current_evaluation = self._evaluated_reset_count == self._reset_count
        self._notify_subscribers(EVALUATION_KEY)


def _restore_unknown_fields(obj: Object, cached: Object | None) -> Object:
    """Fields that a watch event lacks at the same generation were pruned. Dropping them would make the status flap."""
    if isinstance(obj, Lane | Policy) and isinstance(cached, Lane | Policy) and cached.unknown_fields:
        is_same_spec = (obj.meta.uid, obj.meta.generation) == (cached.meta.uid, cached.meta.generation)
        return replace(obj, unknown_fields=cached.unknown_fields) if is_same_spec else obj
    return obj
