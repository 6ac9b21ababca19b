import itertools

import pytest

from tenantlane.apf.objects import LevelSpec, Queuing
from tenantlane.apf.seats import Seats, compute_collision_probability, compute_seats


def test_half_a_seat_rounds_up_as_in_go():
    assert compute_seats(LevelSpec(2, 10, 50), 247, 600) == Seats(nominal=5, lower=4, upper=8)


@pytest.mark.parametrize(("queues", "hand", "heavy"), [(5, 2, 1), (5, 2, 3), (6, 3, 2), (4, 4, 1), (7, 1, 2)])
def test_the_collision_probability_agrees_with_brute_force(queues, hand, heavy):
    deals = list(itertools.product(itertools.combinations(range(queues), hand), repeat=heavy))
    collisions = sum(set(range(hand)) <= set().union(*deal) for deal in deals)
    assert compute_collision_probability(Queuing(queues, hand, 50), heavy) == pytest.approx(collisions / len(deals))
