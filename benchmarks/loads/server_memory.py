"""The rise of the API servers' resident memory, from /proc."""

import re
from pathlib import Path

_RESET_PEAK_COMMAND = "5"
"""Written to clear_refs, it sets VmHWM to the current VmRSS."""


def reset_peak_memory(testbed):
    """Return the current memory, in bytes."""
    for process in testbed.server_processes:
        Path(f"/proc/{process.pid}/clear_refs").write_text(_RESET_PEAK_COMMAND)
    return read_peak_memory(testbed)


def read_peak_memory(testbed):
    """The sum for all servers, in bytes."""
    statuses = (Path(f"/proc/{process.pid}/status").read_text() for process in testbed.server_processes)
    return sum(int(re.search(r"VmHWM:\s*(\d+) kB", status)[1]) * 1024 for status in statuses)
