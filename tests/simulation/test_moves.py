"""Every guarantee holds across accounts, wherever the mover is killed."""

from itertools import count

from tests.simulation.accounts import STEPS
from tests.simulation.world import simulate

KINDS = ("accounts", "moves", "jobs", "locks")


def test_the_mover_is_killed_at_each_of_its_writes_in_turn():
    steps = set()
    for nth in count():
        result = simulate(2, kinds=KINDS, kill_mover_at=nth)
        assert not result.breaches, f"killed at write {nth}"
        if not (kills := [name for name in result.counts if name.startswith("mover killed while")]):
            break
        steps |= {name.split()[-1] for name in kills}
    assert steps >= set(STEPS)
