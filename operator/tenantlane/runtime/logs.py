"""Logging to standard error, as plain text or JSON."""

import logging
import time

import orjson

from tenantlane.text import escape_unprintable


class _PlainFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return f"{self.format_timestamp(record)} {record.levelname:7} {escape_unprintable(record.message)}"

    def format_timestamp(self, record: logging.LogRecord) -> str:
        return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(record.created))}.{int(record.msecs):03}Z"


class _JsonFormatter(_PlainFormatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": self.format_timestamp(record), "level": record.levelname.lower(), "msg": record.getMessage()}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return orjson.dumps(entry | getattr(record, "fields", {})).decode()


def configure_logs(*, json: bool, verbose: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if json else _PlainFormatter())
    logging.basicConfig(level=logging.DEBUG if verbose else logging.INFO, handlers=[handler])
    if not verbose:
        logging.getLogger("kopf").setLevel(logging.CRITICAL)  # Watches logs each watch error in one line
