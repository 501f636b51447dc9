"""The first seeds pass, and a seed always replays the same way."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.faults import FAULTS
from tests.simulation.people import WORK
from tests.simulation.world import simulate

BATCH = 25
EVERYTHING = (*WORK, *FAULTS)


@pytest.mark.parametrize("first", range(0, 200, BATCH))
def test_the_guarantees_hold(first):
    for seed in range(first, first + BATCH):
        breaches = simulate(seed).breaches
        assert not breaches, f"replay it with: python -m tests.simulation --seed {seed}"


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(289, id="an attempt runs twice on one runner after the ledger is deleted"),
        pytest.param(439, id="two edits are recorded out of order by wrong clocks"),
        pytest.param(1036, id="a pause skips a run that waited for an upgrade"),
        pytest.param(3258, id="a task and its ended attempt release one lock at once"),
        pytest.param(4370, id="a clock that is behind records a skip before its time"),
        pytest.param(6228, id="the first pause is set while storage holds up a claimed run"),
        pytest.param(6249, id="the ledger is deleted while the first limit is set"),
        pytest.param(6442, id="the ledger is deleted after a run by a clock that is ahead"),
        pytest.param(6768, id="why reads a deleted and recreated row's edits in many short pages"),
        pytest.param(7155, id="a run expires as it waits for an upgrade"),
        pytest.param(7424, id="a tenant is placed outside home while another moves"),
        pytest.param(8461, id="why is asked about the time before a long history"),
        pytest.param(8582, id="an invalid row is deleted at the very end"),
        pytest.param(9304, id="the ledger is deleted just after a tier was opened"),
    ],
)
def test_the_guarantees_hold_in_a_rare_case(seed):
    assert not simulate(seed).breaches


def test_a_seed_replays_in_one_process():
    once, other, again = (simulate(seed, kinds=EVERYTHING, tracing=True) for seed in (1, 2, 1))
    assert len(once.trace) > 100
    assert once == again != other
    assert simulate(1, kinds=EVERYTHING).counts == once.counts, "tracing changed what happened"


def test_a_seed_replays_whatever_the_hash_seed():
    def replay(hash_seed):
        return subprocess.run(
            [sys.executable, "-m", "tests.simulation", "--seed", "1", "--with", *EVERYTHING],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        ).stdout.splitlines()

    here = simulate(1, kinds=EVERYTHING, tracing=True).trace
    assert replay("1") == replay("2") == [*here, "Every guarantee held."]
