import itertools
import os
import shutil

import pytest

from tenantlane.sandbox.binaries import ASSETS_VARIABLE, find_supported_etcd
from tests.support.cluster import skip_unless_ci, start_cluster

os.environ["KUBECONFIG"] = os.path.join(os.devnull, "none")  # noqa: PTH118 - no test may find a real cluster


@pytest.fixture(scope="module")
def version():
    """None selects the default Kubernetes version. Override it with `parametrize_versions` to add the oldest."""
    return


@pytest.fixture(scope="module")
def module_cluster(version):
    with start_cluster(version) as cluster:
        yield cluster


@pytest.fixture
def cluster(module_cluster):
    """The module's control plane, with the CRDs and the chart's RBAC, reset after each test."""
    yield module_cluster
    module_cluster.reset()


@pytest.fixture(scope="module")
def module_operator(module_cluster):
    return module_cluster.start_operator(for_module=True)


@pytest.fixture
def operator(cluster, module_operator):
    yield module_operator
    assert module_operator.process.exit_code is None
    assert "Traceback" not in module_operator.process.log.read_text()


_NAME_COUNTER = itertools.count()


@pytest.fixture
def name():
    """A unique name for each test: the server rate-limits updates of the Dangling condition by schema name."""
    return f"t{next(_NAME_COUNTER)}"


@pytest.fixture
def system_program():
    """Finds a binary that only a system package provides. `.ci/run` installs them all."""

    def find_program(name, package):
        if not (path := shutil.which(name)):
            skip_unless_ci(f"{name} is missing: install Debian's {package}")
        return path

    return find_program


def pytest_report_header():
    if assets := os.environ.get(ASSETS_VARIABLE):
        return f"sandbox: the etcd in {assets}"
    return f"sandbox: {find_supported_etcd() or 'etcd from conda-forge; WatchList needs 3.5.13 or later on PATH'}"


def pytest_terminal_summary(terminalreporter):
    measurements = [(r.nodeid, *p) for r in terminalreporter.stats.get("passed", ()) for p in r.user_properties]
    if measurements:
        terminalreporter.section("measured")
    for test, name, value in measurements:
        terminalreporter.line(f"{test.rpartition('::')[2]}: {name} {value}")
