import itertools
import time
from collections import defaultdict
from statistics import median

import pytest

from tenantlane.apf.objects import make_user
from tenantlane.cluster.resources import LANES, SCHEMAS
from tests.support.cluster import wait_until
from tests.support.manifests import make_lane, make_schema, make_team

DURATION_MINUTES = 15
WARMUP_MINUTES = 4
MAX_GROWTH_MIB = 3


@pytest.mark.long
def test_churn_leaks_no_memory_and_no_metric_series(cluster, proxy, record_property):
    def list_series():
        return {line.rpartition(" ")[0] for line in operator.get("/metrics")[1].decode().splitlines()}

    operator = cluster.start_operator(port=proxy.port)
    cluster.apply(*make_team("retained"))  # so that the level that all lanes share exists from the start
    cluster.assert_converged(operator)
    wait_until(lambda: bool(operator.get_series("tenantlane_probe_seconds")), True)
    initial_series, started_at, samples_by_minute = list_series(), time.monotonic(), defaultdict(list)
    for iteration in itertools.count():
        if (minute := int(time.monotonic() - started_at) // 60) >= DURATION_MINUTES:
            break
        names = [f"t{iteration}-{n}" for n in range(10)]
        cluster.apply(
            *map(make_lane, names),
            make_schema(f"s{iteration}", f"missing{iteration}", 5000, make_user(f"u{iteration}")),
        )
        for name in names:
            cluster.wait_for_reason(name)
            cluster.delete(LANES, name)
        cluster.delete(SCHEMAS, f"s{iteration}")
        if iteration % 25 == 0:
            proxy.disconnect_watches()
        samples_by_minute[minute].append(operator.get_series("process_resident_memory_bytes")[()] / 2**20)
        proxy.requests.clear()
        time.sleep(0.5)
    resident_mib = [round(median(samples), 1) for samples in samples_by_minute.values()]
    record_property(f"MiB by minute, over {10 * iteration} lanes", " ".join(map(str, resident_mib)))
    wait_until(list_series, initial_series)
    # Medians, because each TLS connection holds 256 KiB and the number of pooled connections varies.
    growth_mib = median(resident_mib[-4:]) - median(resident_mib[WARMUP_MINUTES : WARMUP_MINUTES + 4])
    assert growth_mib < MAX_GROWTH_MIB, resident_mib
