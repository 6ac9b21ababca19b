"""Extracts selected series from an API server's /metrics, without holding or parsing all its megabytes."""

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import replace

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tenantlane.apf.server_info import ServerInfo
from tenantlane.client.transport import ApiError, Client, send_with_retries
from tenantlane.sampling.samples import METRICS_PATH, Series

_CPU_COUNT_METRIC = "go_sched_gomaxprocs_threads"
FLOWCONTROL_METRIC_PREFIX = "apiserver_flowcontrol_"
MAX_SELECTED_BYTES = 4 << 20
"""The limit on the lines that one read of /metrics keeps. Parsed, they take several times as much memory."""
_LEVEL_LABEL = re.compile(rb'priority_level="([^"]*)"')


def _compile_line_pattern(prefixes: Iterable[str]) -> re.Pattern[bytes]:
    return re.compile(rf"\n(?:{'|'.join(prefixes)})[^\n]*".encode())


async def fetch_metrics(
    client: Client, prefixes: Iterable[str], timeout: float = 20.0, levels: Container[str] | None = None
) -> bytes:
    """Stream /metrics, and return only the lines that `select_series` selects for `prefixes`.

    The server never drops the series of a deleted level, so the response has no size limit. With `levels`, the series
    of all other priority levels are dropped too.
    """
    pattern = _compile_line_pattern(prefixes)

    def is_level_selected(line: bytes) -> bool:
        return levels is None or not (label := _LEVEL_LABEL.search(line)) or label[1].decode(errors="replace") in levels

    async def read_selected_lines(response: aiohttp.ClientResponse) -> bytes:
        selected, partial_line = bytearray(), b"\n"
        while len(selected) + len(partial_line) <= MAX_SELECTED_BYTES:
            chunk = await response.content.readany()
            data = partial_line + (chunk or b"\n")
            end = data.rindex(b"\n")
            selected += b"".join(line for line in pattern.findall(data, 0, end) if is_level_selected(line))
            partial_line = data[end:]
            if not chunk:
                return bytes(selected)
        response.close()
        raise ApiError(0, f"the selected lines of {METRICS_PATH} exceed the limit of {MAX_SELECTED_BYTES >> 20} MiB")

    return await client.send("GET", METRICS_PATH, timeout=timeout, reader=read_selected_lines)


def select_series(exposition: bytes, prefixes: Iterable[str]) -> Iterator[Series]:
    """Yield the samples whose line starts with a match of one of the regular expressions in `prefixes`."""
    lines = _compile_line_pattern(prefixes).findall(exposition)
    for family in text_string_to_metric_families(b"".join(lines).decode(errors="replace") + "\n"):
        for sample in family.samples:
            yield Series(sample.name, sample.labels, sample.value)


async def read_server_seats(client: Client, server: ServerInfo) -> ServerInfo:
    """Return `server` with the seat total and CPU count from /metrics, or unchanged if that cannot be read."""
    # catch-all has no borrowing limit, so its upper limit is its own seats plus all of the server's.
    names = [f"{FLOWCONTROL_METRIC_PREFIX}{bound}_limit_seats" for bound in ("upper", "nominal")]
    prefixes = [name + '{priority_level="catch-all"' for name in names] + [_CPU_COUNT_METRIC + " "]
    try:
        exposition = await send_with_retries(lambda: fetch_metrics(client, prefixes))
    except ApiError:
        return server
    seats = {name: value for name, _, value in select_series(exposition, prefixes)}
    server = replace(server, cpu_count=int(seats.pop(_CPU_COUNT_METRIC, 0)) or None)
    if len(seats) < len(names):
        return server
    return replace(server, seats=int(seats[names[0]] - seats[names[1]]), seats_source="measured")
