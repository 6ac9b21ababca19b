"""Which samplers the pool runs, with a fake Sampler and a manual clock."""

import asyncio
from contextlib import aclosing
from types import SimpleNamespace

import pytest

from tenantlane.client.connection_options import ConnectionOptions
from tenantlane.cluster import sampler_pool
from tenantlane.cluster.sampler_pool import RESPONSE_TIMEOUT_SECONDS, SamplerPool
from tenantlane.sampling.samples import Probe, SampleWindow

FALLBACK, FIRST, SECOND = "https://fallback", "https://first", "https://second"


@pytest.fixture
def fake(monkeypatch):
    state = SimpleNamespace(now=0.0, open=set(), unreachable=set(), broken=set(), errors=[])

    class FakeSampler:
        def __init__(self, options, _window_seconds):
            self.window, self.has_answered = SampleWindow(options.server), False

        async def __aenter__(self):
            state.open.add(self.window.address)
            return self

        async def __aexit__(self, *_):
            state.open.remove(self.window.address)

        async def stream_windows(self, **_):
            while (address := self.window.address) not in state.broken:
                probes = [] if address in state.unreachable else [Probe(state.now, 0.001, {})]
                self.window, self.has_answered = SampleWindow(address, probes=probes), self.has_answered or bool(probes)
                yield self.window
                await asyncio.sleep(0)
            raise ValueError(address)

    monkeypatch.setattr(sampler_pool, "Sampler", FakeSampler)
    state.pool = SamplerPool(
        ConnectionOptions(server=FALLBACK), [FIRST, SECOND], state.errors.append, now=lambda: state.now
    )
    return state


async def run_pending_tasks():
    for _ in range(20):
        await asyncio.sleep(0)


def test_the_fallback_is_sampled_only_while_a_server_is_unresponsive(fake):
    async def run_scenario():
        async with aclosing(fake.pool) as pool:
            await pool.start()
            await run_pending_tasks()
            assert fake.open == {FIRST, SECOND}
            fake.unreachable.add(SECOND)
            fake.now += RESPONSE_TIMEOUT_SECONDS
            await run_pending_tasks()
            assert {window.address for window in pool.windows} == {FIRST, FALLBACK}
            fake.unreachable.clear()
            await run_pending_tasks()
            assert fake.open == {FIRST, SECOND}
        assert (fake.open, pool.samplers, fake.errors) == (set(), {}, [])

    asyncio.run(run_scenario())


def test_a_failed_sampler_is_reported_and_each_subscriber_still_gets_the_other_windows(fake):
    async def run_scenario():
        received = [], []
        fake.broken.add(SECOND)
        async with aclosing(fake.pool) as pool:
            for windows in received:
                pool.subscribe(windows.append)
            await pool.start()
            await run_pending_tasks()
        assert [{window.address for window in windows} for windows in received] == [{FIRST, FALLBACK}] * 2
        assert [str(error) for error in fake.errors] == [SECOND]

    asyncio.run(run_scenario())
