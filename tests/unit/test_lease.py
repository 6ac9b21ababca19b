"""When a standby may acquire a Lease."""

from tenantlane.runtime.lease import LEASE_DURATION_SECONDS, LeaseObserver, build_lease, get_lease_duration

HELD_LEASE = build_lease(None, "other", "t0")


def test_a_lease_is_acquired_only_after_it_is_unchanged_for_its_duration():
    observer, renewed = LeaseObserver(), build_lease(HELD_LEASE, "other", "t1")
    observations = [
        (HELD_LEASE, 0),
        (HELD_LEASE, LEASE_DURATION_SECONDS),
        (renewed, LEASE_DURATION_SECONDS + 1),
        (renewed, 2 * LEASE_DURATION_SECONDS),
        (renewed, 2 * LEASE_DURATION_SECONDS + 2),
    ]
    assert [observer.can_acquire(lease, "me", now) for lease, now in observations] == [False] * 4 + [True]


def test_a_missing_released_or_own_lease_is_acquired_immediately():
    assert all(
        LeaseObserver().can_acquire(lease, "me", 0)
        for lease in (None, build_lease(HELD_LEASE, "", "t"), build_lease(HELD_LEASE, "me", "t"))
    )


def test_deleting_a_held_lease_does_not_shorten_the_wait():
    observer = LeaseObserver()
    observations = [(HELD_LEASE, 0), (None, 1), (None, LEASE_DURATION_SECONDS + 1)]
    assert [observer.can_acquire(lease, "me", now) for lease, now in observations] == [False, False, True]


def test_a_slow_server_extends_the_lease_duration_and_a_standby_honors_it():
    assert [get_lease_duration(latency) for latency in (0.01, 0.5, 2, 13)] == [15, 15, 31, 45]
    observer, extended = LeaseObserver(), build_lease(HELD_LEASE, "other", "t1", 31)
    assert [observer.can_acquire(extended, "me", now) for now in (0, 30, 32)] == [False, False, True]


def test_only_a_new_holder_counts_as_a_transition():
    assert [build_lease(HELD_LEASE, identity, "t1")["spec"]["leaseTransitions"] for identity in ("other", "me")] == [
        0,
        1,
    ]
