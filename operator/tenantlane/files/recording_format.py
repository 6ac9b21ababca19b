"""The stored formats `tenantlane-samples/1` and `/2`, and their conversion to and from the in-memory samples.

These models are a released contract: a model's field names are JSON keys, and a named tuple's field order is the order
of a JSON array. Conversion is field by field, so that renaming or reordering an internal field cannot change a file.
A key that is added to a released version is written only if it has a value, so an older file is saved unchanged.
"""

import math
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from tenantlane.apf.meta import Json
from tenantlane.sampling.level_limits import ObservedLimit
from tenantlane.sampling.recording import ObservedFence, Recording
from tenantlane.sampling.samples import Dump, InFlightRequest, LevelCounts, MetricsScrape, Probe, SampleWindow, Series

_StoredSeries = tuple[str, dict[str, str], float]
"""Name, labels, value."""
_StoredScrape = tuple[float, list[_StoredSeries]]
"""Timestamp, series."""
_StoredCounts = tuple[int, int, int, int, int, int]
"""Waiting, executing, dispatched, rejected, timed out, cancelled."""
_StoredFence = tuple[Json, tuple[str, ...]]
"""Summary, priority levels."""


class _StoredRequest(NamedTuple):
    level: str
    schema: str
    user: str
    verb: str
    path: str
    seats: int
    is_waiting: bool
    arrival_time: float = 0.0  # version 1 omits the last three fields
    wait_seconds: float = 0.0
    execution_seconds: float = 0.0


class _StoredDump(NamedTuple):
    timestamp: float
    requests: list[_StoredRequest]
    malformed_line_count: int = 0
    in_flight_by_level: dict[str, int] | None = None


class _StoredProbe(NamedTuple):
    timestamp: float
    latency_seconds: float
    levels: dict[str, _StoredCounts]
    storage_seconds: float | None = None


class _ServerV1(BaseModel):
    address: str
    readings: list[_StoredScrape] = []
    dumps: list[list[_StoredRequest]] = []
    problems: list[str] = []
    forbidden: list[str] = []


class SamplesV1(BaseModel):
    format: Literal["tenantlane-samples/1"]
    servers: list[_ServerV1]


class _ServerV2(BaseModel):
    address: str
    readings: list[_StoredScrape] = []
    dumps: list[_StoredDump] = []
    probes: list[_StoredProbe] = []
    problems: list[str] = []
    forbidden: list[str] = []
    baseline_seconds: float = Field(math.inf, exclude_if=math.isinf)


class _StoredLimit(BaseModel):
    resting_percent: int
    current_percent: int
    reason: str | None
    fixed_by: str | None
    nominal_seats: int | None
    max_seats: int
    target_latency_seconds: float


class _RecordingV2(BaseModel):
    servers: list[_ServerV2]
    fences: list[_StoredFence] = []
    lane_shares: dict[str, int] = {}
    gaps: list[str] = []
    limits: dict[str, _StoredLimit] = Field({}, exclude_if=lambda limits: not limits)


class SamplesV2(BaseModel):
    format: Literal["tenantlane-samples/2"] = "tenantlane-samples/2"
    saved: datetime
    recording: _RecordingV2


def encode_recording(recording: Recording, saved_at: datetime) -> SamplesV2:
    servers = [_encode_window(window) for window in recording.servers]
    fences = [(fence.summary, fence.levels) for fence in recording.fences]
    limits = {level: _encode_limit(limit) for level, limit in recording.limits.items()}
    stored = _RecordingV2(
        servers=servers, fences=fences, lane_shares=recording.lane_shares, gaps=recording.warnings, limits=limits
    )
    return SamplesV2(saved=saved_at, recording=stored)


def decode_recording(samples: SamplesV1 | SamplesV2) -> Recording:
    if isinstance(samples, SamplesV1):
        stored = _RecordingV2(servers=[_upgrade_server(server) for server in samples.servers])
    else:
        stored = samples.recording
    servers = [_decode_window(server) for server in stored.servers]
    fences = [ObservedFence(summary=summary, levels=levels) for summary, levels in stored.fences]
    limits = {level: _decode_limit(limit) for level, limit in stored.limits.items()}
    return Recording(
        servers=servers, fences=fences, lane_shares=stored.lane_shares, warnings=stored.gaps, limits=limits
    )


def _upgrade_server(server: _ServerV1) -> _ServerV2:
    """Version 1 has no probes, and no timestamps on its dumps."""
    return _ServerV2(**dict(server) | {"dumps": [_StoredDump(0.0, requests) for requests in server.dumps]})


def _encode_window(window: SampleWindow) -> _ServerV2:
    return _ServerV2(
        address=window.address,
        readings=[
            (scrape.timestamp, [(s.name, s.labels, s.value) for s in scrape.series]) for scrape in window.scrapes
        ],
        dumps=[_encode_dump(dump) for dump in window.dumps],
        probes=[_encode_probe(probe) for probe in window.probes],
        problems=window.errors,
        forbidden=window.forbidden_urls,
        baseline_seconds=window.baseline_seconds,
    )


def _decode_window(server: _ServerV2) -> SampleWindow:
    return SampleWindow(
        address=server.address,
        scrapes=[_decode_scrape(*scrape) for scrape in server.readings],
        dumps=[_decode_dump(dump) for dump in server.dumps],
        probes=[_decode_probe(probe) for probe in server.probes],
        errors=server.problems,
        forbidden_urls=server.forbidden,
        baseline_seconds=server.baseline_seconds,
    )


def _decode_scrape(timestamp: float, series: list[_StoredSeries]) -> MetricsScrape:
    return MetricsScrape(
        timestamp=timestamp, series=[Series(name=n, labels=labels, value=v) for n, labels, v in series]
    )


def _encode_dump(dump: Dump) -> _StoredDump:
    requests = [
        _StoredRequest(
            r.level,
            r.schema,
            r.user,
            r.verb,
            r.path,
            r.seats,
            r.is_waiting,
            r.arrival_time,
            r.wait_seconds,
            r.execution_seconds,
        )
        for r in dump.rows
    ]
    return _StoredDump(dump.timestamp, requests, dump.malformed_line_count, dump.in_flight_by_level)


def _decode_dump(dump: _StoredDump) -> Dump:
    rows = [
        InFlightRequest(
            level=r.level,
            schema=r.schema,
            user=r.user,
            verb=r.verb,
            path=r.path,
            seats=r.seats,
            is_waiting=r.is_waiting,
            arrival_time=r.arrival_time,
            wait_seconds=r.wait_seconds,
            execution_seconds=r.execution_seconds,
        )
        for r in dump.requests
    ]
    return Dump(
        timestamp=dump.timestamp,
        rows=rows,
        malformed_line_count=dump.malformed_line_count,
        in_flight_by_level=dump.in_flight_by_level,
    )


def _encode_probe(probe: Probe) -> _StoredProbe:
    levels = {
        name: (c.waiting, c.executing, c.dispatched, c.rejected, c.timed_out, c.cancelled)
        for name, c in probe.levels.items()
    }
    return _StoredProbe(probe.timestamp, probe.latency_seconds, levels, probe.storage_seconds)


def _decode_probe(probe: _StoredProbe) -> Probe:
    timestamp, latency_seconds, stored_levels, storage_seconds = probe
    levels = {
        name: LevelCounts(waiting=c[0], executing=c[1], dispatched=c[2], rejected=c[3], timed_out=c[4], cancelled=c[5])
        for name, c in stored_levels.items()
    }
    return Probe(timestamp=timestamp, latency_seconds=latency_seconds, levels=levels, storage_seconds=storage_seconds)


def _encode_limit(limit: ObservedLimit) -> _StoredLimit:
    return _StoredLimit(
        resting_percent=limit.resting_percent,
        current_percent=limit.current_percent,
        reason=limit.reason,
        fixed_by=limit.fixed_by,
        nominal_seats=limit.nominal_seats,
        max_seats=limit.max_seats,
        target_latency_seconds=limit.target_latency_seconds,
    )


def _decode_limit(limit: _StoredLimit) -> ObservedLimit:
    return ObservedLimit(
        resting_percent=limit.resting_percent,
        current_percent=limit.current_percent,
        reason=limit.reason,
        fixed_by=limit.fixed_by,
        nominal_seats=limit.nominal_seats,
        max_seats=limit.max_seats,
        target_latency_seconds=limit.target_latency_seconds,
    )
