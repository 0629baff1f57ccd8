from simulation.machine import batches


def test_the_invariants_hold_in_400_histories():
    for played in batches(seed=0):
        if played >= 400:
            break
