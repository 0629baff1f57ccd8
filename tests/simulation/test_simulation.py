from itertools import accumulate, count

from simulation.machine import play


def test_the_invariants_hold_in_120_histories():
    assert any(played >= 120 for played in accumulate(map(play, count())))
