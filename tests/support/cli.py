"""Runs the command as a user would."""

import json
import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress
from typing import NamedTuple

from tenantlane.files.yaml_dialect import to_yaml


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)

    def findings(self):
        return sorted((finding["rule"], finding["name"]) for finding in self.json()["findings"])


def run_cli(*arguments, stdin=b"", kubeconfig=None, env=None, cwd=None):
    """`stdin` is bytes, or a list of manifests."""
    data = stdin if isinstance(stdin, bytes) else to_yaml(stdin).encode()
    environment = os.environ | ({"KUBECONFIG": str(kubeconfig)} if kubeconfig else {}) | (env or {})
    command = [sys.executable, "-m", "tenantlane", *map(str, arguments)]
    process = subprocess.run(
        command, input=data, capture_output=True, env=environment, cwd=cwd, timeout=240, check=False
    )
    result = CommandResult(process.returncode, process.stdout.decode(), process.stderr.decode())
    assert "Traceback" not in result.err
    return result


def run_in_terminal(*arguments, kubeconfig=None, size=(24, 80)):
    """Return the lines written to a pseudo-terminal of `size` (rows, columns), without escape codes."""
    primary, secondary = pty.openpty()
    termios.tcsetwinsize(secondary, size)
    environment = {key: value for key, value in os.environ.items() if key not in ("COLUMNS", "LINES")}
    environment |= {"TERM": "xterm"} | ({"KUBECONFIG": str(kubeconfig)} if kubeconfig else {})
    command, output = [sys.executable, "-m", "tenantlane", *map(str, arguments)], b""
    with subprocess.Popen(command, stdin=secondary, stdout=secondary, stderr=secondary, env=environment) as process:
        os.close(secondary)
        with suppress(OSError):  # EIO once the command has exited
            while chunk := os.read(primary, 65536):
                output += chunk
    os.close(primary)
    text = re.sub(r"\x1b\[[0-9;?]*[A-Za-z]|\r", "", output.decode())
    assert process.returncode in (0, 1), text
    return text.splitlines()


def write_manifests(path, *manifests):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(to_yaml(manifests))
    return path
