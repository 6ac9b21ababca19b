import time
from contextlib import contextmanager

import pytest

from tenantlane.cluster.resources import LANES, SCHEMAS
from tenantlane.sandbox.process import wait_for
from tests.support.cluster import DEFAULT_CHILD_COUNT, wait_until
from tests.support.manifests import make_lane, make_level, make_schema
from tests.support.proxy import start_proxy


@pytest.fixture
def proxy(cluster):
    with start_proxy(cluster) as proxy:
        yield proxy


@pytest.fixture
def scenario(cluster, name, record_property):
    scenario = FaultScenario(cluster, name, record_property)
    yield scenario
    versions = {path: version for path, version in cluster.get_foreign_versions().items() if path in scenario.foreign}
    assert versions == scenario.foreign


class FaultScenario:
    """Two lanes and some foreign objects before a fault, the changes to apply during it, and the assertions after."""

    def __init__(self, cluster, name, record_property):
        self.cluster, self._record_property = cluster, record_property
        self.retained, self.deleted, self.added = (f"{name}-{role}" for role in ("retained", "deleted", "added"))
        cluster.apply(make_level("spare"), make_schema(f"{name}-dangling", "gone"))
        self.foreign = cluster.get_foreign_versions()
        cluster.apply(make_lane(self.retained), make_lane(self.deleted), make_schema(self.deleted, "gone"))

    def start_operator(self, **options):
        self.operator = self.cluster.start_operator(**options)
        for name in (self.retained, self.deleted):
            self.cluster.wait_for_reason(name)
        return self.operator

    def apply_changes(self):
        self.cluster.delete(LANES, self.deleted)
        self.cluster.delete(SCHEMAS, self.deleted)
        self.cluster.delete(SCHEMAS, f"lane-{self.retained}")
        self.cluster.apply(make_lane(self.added), make_schema(self.added, "exempt"))

    @contextmanager
    def record_duration(self, name="recovered in"):
        started = time.monotonic()
        yield
        self._record_property(name, f"{time.monotonic() - started:.1f} s")

    def assert_recovers(self, operator=None):
        """Call it after `apply_changes`. The recovery time counts from this call."""
        cluster, operator = self.cluster, operator or self.operator
        with self.record_duration():
            cluster.wait_for_reason(self.added, timeout=90)
            wait_for(lambda: len(cluster.get_children(self.retained)) == DEFAULT_CHILD_COUNT, "the repair", 90)
        wait_until(lambda: self.deleted.encode() in operator.get("/metrics")[1], False)
        cluster.assert_converged(operator)
        assert operator.process.exit_code is None
        assert "Traceback" not in operator.process.log.read_text()
