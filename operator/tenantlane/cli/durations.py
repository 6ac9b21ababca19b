"""Duration arguments, in Go's syntax with days added: 90s, 1h30m, 7d."""

import durationpy


def parse_duration(text: str) -> float | None:
    """Return seconds, or None if `text` is not a duration."""
    try:
        return float(durationpy.from_str(text).total_seconds())
    except (ValueError, OverflowError):
        return None
