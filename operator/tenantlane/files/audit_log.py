"""Merge audit files, in any order and from any number of API servers, into one request log."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from urllib.parse import parse_qs

from tenantlane.apf.identity import User, impersonate_user
from tenantlane.apf.request import parse_audit_request
from tenantlane.capacity.audit.request_log import UNKNOWN_SECONDS, Activity, AuditStage, RequestLog, get_max_wait
from tenantlane.errors import ToolError
from tenantlane.files.audit_event import AuditEvent, ResponseStatus, parse_duration_seconds
from tenantlane.files.audit_file import AuditFile
from tenantlane.files.external_sort import ExternalSorter, Row
from tenantlane.lanes.snapshot import Snapshot

_NO_STATUS = ResponseStatus()
_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_CACHE_ENTRIES = 100_000
_TRIVIAL_SECONDS = 0.0004


class AuditReader:
    def __init__(self, paths: Sequence[str], *snapshots: Snapshot) -> None:
        """A user's groups are filtered to those that a schema in `snapshots` references."""
        self._paths = paths
        self._files = [AuditFile(file) for path in dict.fromkeys(paths) for file in _list_files(path)]
        rules = [rule for snapshot in snapshots for schema in snapshot.schemas.values() for rule in schema.spec.rules]
        self._groups = {subject.name for rule in rules for subject in rule.subjects if subject.kind == "Group"}
        self._sorter = ExternalSorter()
        self._log = RequestLog(self._sorter)
        self._activity_ids: dict[Activity, int] = {}
        self._activity_cache: dict[int, int] = {}
        self._trivial_count = 0

    def read(self) -> RequestLog:
        sources: dict[str, int] = {}
        for file in self._files:
            for batch in file:
                for server, events in batch.items():
                    if events:
                        self._add_events(events, sources.setdefault(server or file.source, len(sources)))
        if not sources:
            self.raise_if_incomplete()
            raise ToolError(f"{', '.join(self._paths)} holds no audit event")
        return self._log

    def raise_if_incomplete(self) -> None:
        """Raise ToolError if any input was skipped. Call it after printing the results."""
        if errors := [file.error for file in self._files if file.error]:
            skipped_count = sum(file.skipped_count for file in self._files)
            suffix = f"; {len(errors):,} files have errors" if len(errors) > 1 else ""
            suffix += f"; {skipped_count:,} records were skipped" if skipped_count > 1 else ""
            raise ToolError(errors[0] + suffix)

    def _add_events(self, events: list[AuditEvent], source: int) -> None:
        rows = list(self._build_rows(events, source))
        self._sorter.extend(rows)
        if trivial := [row[4] for row in rows if 0 < row[4] < _TRIVIAL_SECONDS]:
            self._trivial_count += len(trivial)
            self._log.trivial_seconds += (sum(trivial) - len(trivial) * self._log.trivial_seconds) / self._trivial_count
        if timestamps := [time for event in events if (time := event.logged_at or event.received_at)]:
            first, last = min(timestamps).timestamp(), max(timestamps).timestamp()
            # A watch that ends in this batch may have arrived long before the log starts.
            arrival = min((row[0] for row in rows if row[0] and row[2] != AuditStage.OTHER), default=first)
            self._log.extend_time_range(source, arrival, first, last)

    def _build_rows(self, events: list[AuditEvent], source: int) -> Iterator[Row]:
        completed_ids = {event.audit_id for event in events if event.stage != "RequestReceived"}
        cache, min_seconds, default_query = self._activity_cache, self._log.min_seconds, _parse_query("")
        for event in events:
            verb, status = event.verb, event.status or _NO_STATUS
            received_at, logged_at, code = event.received_at, event.logged_at, status.code
            if event.stage == "RequestReceived":
                if event.audit_id in completed_ids:
                    continue
                stage = AuditStage.RECEIVED
            elif event.stage == "ResponseStarted":
                stage = AuditStage.SEAT_FREED if verb == "watch" else AuditStage.OTHER
            else:
                stage = AuditStage.OTHER if verb == "watch" and code < 400 else AuditStage.SEAT_FREED
            path, _, query = event.uri.partition("?")
            max_wait, has_selector, is_continuation = _parse_query(query) if query else default_query
            # objectRef is the path without the object name, so the cache needs few keys for a whole log.
            key = hash((event.user, event.impersonated_user, verb, event.object_ref or path, max_wait, has_selector))
            if (activity := cache.get(key)) is None:
                activity = self._register_activity(key, event, max_wait, has_selector)
            seconds = wait = UNKNOWN_SECONDS
            if stage == AuditStage.SEAT_FREED and received_at and logged_at and logged_at >= received_at:
                seconds = (logged_at - received_at).total_seconds()
            if (latencies := event.annotations) and latencies.queue:
                wait = parse_duration_seconds(latencies.queue) or 0.0
                if latencies.authentication and seconds > 0:
                    seconds = max(wait, seconds - (parse_duration_seconds(latencies.authentication) or 0.0))
            if code < 400 and 0 <= (execution := seconds - wait if wait > 0 else seconds) < min_seconds[activity]:
                min_seconds[activity] = execution
            is_repeatable = not is_continuation and (verb != "create" or code >= 400)
            repeat_key = hash((event.source_ips, event.uri if has_selector else path)) if is_repeatable else 0
            is_rejected = code == 429 and not status.message
            arrival_time = (received_at - _EPOCH).total_seconds() if received_at else 0.0
            yield arrival_time, event.audit_id, stage, source, seconds, wait, code, is_rejected, activity, repeat_key

    def _register_activity(self, key: int, event: AuditEvent, max_wait: float, has_selector: bool) -> int:
        user_info = event.impersonated_user or event.user
        user = User(user_info.username, user_info.groups or ())
        if event.impersonated_user or (user.name and user_info.groups is None):
            self._log.lacks_groups |= not event.impersonated_user
            user = impersonate_user(*user)
        user = User(user.name, tuple(sorted(self._groups.intersection(user.groups))))
        activity = Activity(user, parse_audit_request(event.verb, event.uri), has_selector, max_wait)
        if activity not in self._activity_ids:
            self._activity_ids[activity] = self._log.add_activity(activity)
        if len(self._activity_cache) > _MAX_CACHE_ENTRIES:
            self._activity_cache.clear()
        self._activity_cache[key] = self._activity_ids[activity]
        return self._activity_cache[key]


def _list_files(path: str) -> Iterable[str]:
    if path == "-" or not Path(path).is_dir():
        return [path]
    files = (file for file in sorted(Path(path).rglob("*")) if file.is_file())
    # CloudWatch writes aws-logs-write-test to a bucket to check its permissions.
    return [str(file) for file in files if not file.name.startswith((".", "aws-logs-write-test"))]


@lru_cache(maxsize=1024)
def _parse_query(query: str) -> tuple[float, bool, bool]:
    """Return the maximum queue wait, whether there is a selector, and whether this continues a paginated LIST."""
    timeout = parse_duration_seconds(parse_qs(query).get("timeout", [""])[0]) if "timeout=" in query else None
    return get_max_wait(timeout or 0.0), "Selector=" in query, "continue=" in query
