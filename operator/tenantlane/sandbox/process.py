"""Child processes that cannot outlive their parent."""

import ctypes
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from tenantlane.errors import ToolError

LOOPBACK = "127.0.0.1"
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)

T = TypeVar("T")


class Process:
    """Start it from a long-lived thread: Linux sends it SIGKILL when that thread exits, for any reason."""

    def __init__(self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None) -> None:
        self.log = log
        with log.open("ab") as output:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                start_new_session=True,  # Ctrl-C reaches only the parent, which stops the children in order
                preexec_fn=lambda: _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        self.pid = self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    def signal(self, signal_number: int) -> None:
        self._child.send_signal(signal_number)

    def stop(self, signal_number: int = 9, timeout: float = 10.0) -> int:
        self.signal(signal_number)
        try:
            return self._child.wait(timeout)
        except subprocess.TimeoutExpired:
            return self.stop()

    def wait_until(self, probe: Callable[[], T], description: str, timeout: float = 90.0) -> T:
        """Poll `probe`, and raise with the tail of the log if the process exits first."""

        def probe_if_running() -> T:
            if self.exit_code is not None:
                tail = "\n".join(self.log.read_text(errors="replace").splitlines()[-5:])
                raise ToolError(f"{self.log.stem} exited with status {self.exit_code}:\n{tail}")
            return probe()

        return wait_for(probe_if_running, description, timeout)


def wait_for(probe: Callable[[], T], description: str, timeout: float = 30.0, interval: float = 0.05) -> T:
    """Poll `probe` until its result is truthy, and return that. An OSError counts as a falsy result."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := probe():
                return result
        except OSError:
            pass
        if time.monotonic() > deadline:
            raise ToolError(f"timed out after {timeout:.0f} s waiting for {description}")
        time.sleep(interval)


def find_free_port() -> int:
    """Below the ephemeral range, so that no outgoing connection binds it before or between uses."""
    while True:
        with socket.socket() as candidate:
            try:
                candidate.bind((LOOPBACK, random.SystemRandom().randrange(12_000, 32_000)))
            except OSError:
                continue
            return int(candidate.getsockname()[1])
