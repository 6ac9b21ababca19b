"""Two electors on the real server, on a manual clock."""

import asyncio

from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.client.transport import Client
from tenantlane.runtime.leader_election import RENEW_DEADLINE_SECONDS, LeaderElector
from tenantlane.runtime.lease import LEASE_DURATION_SECONDS
from tests.support.clock import ManualClock


def test_an_expired_lease_keeps_its_term_unless_another_acquires_it_and_leaders_never_overlap(cluster):
    async def run_scenario():
        async with Client(ConnectionOptions(str(cluster.plane.kubeconfig))) as client:
            clock = ManualClock()
            a, b = (LeaderElector(client, "elections", clock) for _ in range(2))

            async def advance_clock(seconds, *electors):
                clock.time += seconds
                for elector in electors:
                    await elector.try_acquire_or_renew()
                return [(elector.is_leader, elector.term) for elector in (a, b)]

            assert await advance_clock(0, a, b) == [(True, 1), (False, 0)]
            assert await advance_clock(RENEW_DEADLINE_SECONDS - 1, a, b) == [(True, 1), (False, 0)]
            assert await advance_clock(RENEW_DEADLINE_SECONDS, b) == [(False, 1), (False, 0)]
            assert await advance_clock(0, a, b) == [(True, 1), (False, 0)]  # a missed deadline keeps the term
            assert await advance_clock(LEASE_DURATION_SECONDS + 1, b, a) == [(False, 1), (True, 1)]
            await b.release_lease()
            assert await advance_clock(0, a, b) == [(True, 2), (False, 1)]

    asyncio.run(run_scenario())
