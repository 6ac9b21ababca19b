"""The installed package, outside the checkout."""

import os
import subprocess
import sys

import pytest

from tenantlane.sandbox.binaries import get_binary_directory
from tests.support.manifests import CASES, ROOT


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.flood)])
def test_the_commands_work_when_installed(tmp_path, source):
    bin_directory = tmp_path / "venv" / "bin"

    def run_command(*command):
        env = os.environ | {"PATH": f"{bin_directory}:{get_binary_directory()}:{os.environ['PATH']}"}
        return subprocess.run(command, cwd=tmp_path, env=env, check=True, stdout=subprocess.PIPE, text=True).stdout

    run_command(sys.executable, "-m", "venv", "venv")
    url = f"git+file://localhost{ROOT}"
    if source == "wheel":
        run_command("pip", "wheel", "--no-deps", ROOT)
        url = next(tmp_path.glob("*.whl")).as_uri()
    run_command("pip", "install", f"tenantlane[sandbox] @ {url}")
    assert run_command("python", "-c", "import tenantlane; print(tenantlane.__file__)").startswith(str(tmp_path))
    assert "cluster-scope-leak" in run_command("kubectl", "tenantlane", "lint", CASES / "blog-recipe.yaml")
    if source == "git":  # pip builds the same wheel, from tracked files only, so one run of the demo covers both
        assert "flood, default lane" in run_command("tenantlane", "demo")
