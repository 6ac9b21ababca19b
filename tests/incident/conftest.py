import pytest

from tenantlane.sandbox import load_test
from tests.support.cluster import start_cluster


class Tenants:
    """The objects that a flood lists, and an account to flood with."""

    def __init__(self, cluster):
        load_test.create_seed_objects(cluster.api)
        self.noisy = cluster.api.create_service_account("batch", "runner", load_test.TENANT_RBAC_RULES)


@pytest.fixture(scope="module")
def module_cluster():
    with start_cluster(audit=[{"level": "None"}]) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def tenants(module_cluster):
    return Tenants(module_cluster)
