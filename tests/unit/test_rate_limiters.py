"""The rate limiters and the workqueue, on a manual clock."""

import asyncio

from tenantlane.client.transport import ApiError
from tenantlane.runtime.rate_limiters import (
    CONFLICT_COOLDOWN_SECONDS,
    MAX_BACKOFF_SECONDS,
    BucketRateLimiter,
    DutyCycleLimiter,
    ExponentialBackoff,
    RepairRateLimiter,
)
from tenantlane.runtime.workqueue import WorkQueue
from tests.support.clock import ManualClock


def test_backoff_grows_to_a_maximum_and_honors_retry_after():
    backoff = ExponentialBackoff()
    delays = [backoff.record_failure(0.0) for _ in range(12)]
    assert delays[0] <= 0.2
    assert MAX_BACKOFF_SECONDS / 2 <= delays[-1] <= max(delays) <= MAX_BACKOFF_SECONDS
    assert ExponentialBackoff().record_failure(0.0, ApiError(429, "", retry_after=32)) > 32
    assert backoff.get_delay(MAX_BACKOFF_SECONDS) == 0


def test_the_token_bucket_allows_a_burst_and_then_a_fixed_rate():
    limiter = BucketRateLimiter()
    write_times = [tick / 100 for tick in range(6000) if not limiter.take_token(tick / 100)]
    assert (write_times[:8], len(write_times)) == ([tick / 100 for tick in range(8)], 37)


def test_the_duty_cycle_allows_a_burst_and_then_a_quarter_of_the_time():
    limiter, now, delays = DutyCycleLimiter(), 0.0, []
    for _ in range(100):
        delays.append(limiter.record_run(now, now + 0.125))
        now += 0.125 + delays[-1]
    assert (delays[:5], set(delays[10:])) == ([0] * 5, {0.375})
    assert limiter.record_run(now, now + 60) == 2
    assert limiter.record_run(now + 65, now + 65.125) == 0


def test_ten_repairs_in_a_minute_are_a_conflict_until_a_cooldown_without_drift():
    infrequent, frequent = RepairRateLimiter(), RepairRateLimiter()
    for number in range(10):
        infrequent.record_repair(number * 10.0, "kubectl")
        frequent.record_repair(float(number), "other-manager")
    assert (infrequent.conflicting_manager, frequent.conflicting_manager, frequent.get_delay(9.0)) == (
        "",
        "other-manager",
        CONFLICT_COOLDOWN_SECONDS,
    )
    frequent.record_no_drift(10.0)
    assert frequent.conflicting_manager
    frequent.record_no_drift(9.0 + CONFLICT_COOLDOWN_SECONDS)
    assert not frequent.conflicting_manager


def test_a_key_is_processed_by_one_worker_at_a_time_and_requeued_after_its_delay():
    async def run_scenario():
        clock, start_times = ManualClock(), []

        async def reconcile(key):
            start_times.append(clock.time - 1000)
            await clock.sleep(1)
            return 5.0 if len(start_times) == 2 else None

        queue = WorkQueue(clock)
        workers = [asyncio.create_task(queue.run_worker(reconcile)) for _ in range(3)]
        for tick in range(40):
            if tick < 3:
                queue.add("a")
            for _ in range(10):
                await asyncio.sleep(0)
            clock.time += 0.25
        for worker in workers:
            worker.cancel()
        return start_times

    assert asyncio.run(run_scenario()) == [0, 1, 7]
