"""Stream the events of one audit file: JSON Lines or JSON documents, optionally gzipped."""

import gzip
import io
import json
import re
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from tenantlane.files.audit_event import AuditEvent
from tenantlane.files.audit_exports import BATCH_KEYS, decode_event, extract_events

MAX_RECORD_SIZE = 16 * 1024 * 1024
_EKS_STREAM_PREFIX = "kube-apiserver-audit"
_CHUNK_SIZE = 256 * 1024
_BATCH_START = rf'\{{\s*"(?:{"|".join(BATCH_KEYS)})"\s*:\s*\['
_DOCUMENT_START = re.compile(rf'\s*(?:\[\s*[]{{]|\{{\s*\n|\{{\s*"messageType"|{_BATCH_START})')
_RECORD_START = re.compile(rf"({_BATCH_START})|\{{")
_TIME_PREFIX = re.compile(rf"\d{{4}}-\d\d-\d\dT\S+\s+(?:({_EKS_STREAM_PREFIX}\S*)\s+)?")
_DECODE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)

EventBatch = dict[str, list[AuditEvent]]
"""Events by API server name, which is empty if the file does not have it."""


class AuditFile:
    def __init__(self, path: str) -> None:
        self.path = path
        directory = Path(path).parent.name
        self.source = directory if directory.startswith(_EKS_STREAM_PREFIX) else path
        """An S3 export has one directory per server, whose files are not in chronological order."""
        self.error = ""
        """The first error in the file."""
        self.skipped_count = 0
        self._line_number = 1

    def __iter__(self) -> Iterator[EventBatch]:
        raw: Any
        try:
            with sys.stdin.buffer if self.path == "-" else Path(self.path).open("rb") as raw:
                source = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
                text = io.TextIOWrapper(source, json.detect_encoding(source.peek(4)[:4]), errors="replace")
                first = text.readline(_CHUNK_SIZE)
                while first.isspace() and (chunk := text.readline(_CHUNK_SIZE)):
                    first, self._line_number = chunk, self._line_number + 1
                is_document = first.strip() == "[" or _DOCUMENT_START.match(first)
                yield from self._read_documents(first, text) if is_document else self._read_lines(first, text)
        except (OSError, EOFError, zlib.error, OverflowError) as error:
            location = f"{self.path}:{self._line_number}" if self._line_number > 1 else self.path
            self.error, self.skipped_count = f"{location}: {getattr(error, 'strerror', None) or error}", 0

    def _read_lines(self, first: str, text: io.TextIOWrapper) -> Iterator[EventBatch]:
        line = first if first.endswith("\n") else first + text.readline(MAX_RECORD_SIZE)
        while line:
            batch: EventBatch = defaultdict(list)
            plain_events, size = batch[""], 0
            try:
                while line and size < _CHUNK_SIZE:
                    if len(line) >= MAX_RECORD_SIZE:
                        raise OverflowError(f"a line is longer than the limit of {MAX_RECORD_SIZE >> 20} MiB")
                    try:
                        plain_events.append(decode_event(line))
                    except _DECODE_ERRORS:
                        self._unwrap_line(line, batch)
                    size += len(line)
                    self._line_number += 1
                    line = text.readline(MAX_RECORD_SIZE)
            finally:
                yield batch  # includes the events that were read before an error

    def _unwrap_line(self, line: str, batch: EventBatch) -> None:
        """CloudWatch prefixes every component's lines with a timestamp, and `aws logs tail` adds the stream name."""
        try:
            if prefix := _TIME_PREFIX.match(line):
                if line.startswith("{", prefix.end()):
                    batch[prefix[1] or ""].append(decode_event(line[prefix.end() :]))
            elif line := line.strip("\ufeff \t\n"):
                self._unwrap_record(orjson.loads(line), batch)
        except _DECODE_ERRORS:
            self._skip_record()

    def _read_documents(self, buffer: str, text: io.TextIOWrapper) -> Iterator[EventBatch]:
        """Descend into arrays and batches, so that one record is decoded at a time regardless of file size."""
        decode, is_eof = json.JSONDecoder().raw_decode, False
        while not is_eof:
            chunk = text.read(max(_CHUNK_SIZE, len(buffer)))
            buffer, is_eof, offset = buffer + chunk, not chunk, 0
            batch: EventBatch = defaultdict(list)
            while match := _RECORD_START.search(buffer, offset):
                try:
                    record, end = (None, match.end()) if match[1] else decode(buffer, match.start())
                except (ValueError, RecursionError):
                    break  # the rest of the record may be in the next chunk
                if record is not None:
                    self._unwrap_record(record, batch)
                self._line_number += buffer.count("\n", offset, end)
                offset = end
            yield batch
            remainder_start = match.start() if match else len(buffer)
            self._line_number += buffer.count("\n", offset, remainder_start)
            buffer = buffer[remainder_start:]
            if buffer and (is_eof or len(buffer) > MAX_RECORD_SIZE):
                raise OverflowError(f"the record is truncated, is not JSON, or exceeds {MAX_RECORD_SIZE >> 20} MiB")

    def _unwrap_record(self, record: Any, batch: EventBatch) -> None:
        try:
            for server, event in extract_events(record):
                batch[server].append(event)
        except _DECODE_ERRORS:
            self._skip_record()

    def _skip_record(self) -> None:
        self.skipped_count += 1
        self.error = self.error or f"{self.path}:{self._line_number}: not an audit event in JSON"
