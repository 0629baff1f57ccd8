from simulation.machine import batches


def test_the_invariants_hold_in_120_histories():
    """A batch raises at the first history that breaks one."""
    assert any(played >= 120 for played in batches(seed=0))
