"""`python -m tests.simulation --seeds 10000` runs many seeds, and `--seed N` replays one with a trace."""

import argparse
import gc
import os
import shlex
import signal
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial

from tests.simulation.accounts import KINDS
from tests.simulation.faults import FAULTS, RARE_STRIKES
from tests.simulation.paths import REQUIRED, unreached
from tests.simulation.people import WORK
from tests.simulation.world import Result, simulate

_MOST_SHOWN = 30
_MOST_CPU = 15


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("--seed", type=int, help="replay this seed, and print what happened")
    which.add_argument("--seeds", type=int, help="run this many seeds, and count what they reached")
    parser.add_argument("--first", type=int, default=0, help="the first of those seeds")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes; one a core by default")
    parser.add_argument(
        "--with",
        dest="kinds",
        nargs="+",
        choices=(*WORK, *FAULTS, *RARE_STRIKES, *KINDS, "bundles"),
        metavar="KIND",
        help="the work and faults to turn on, in place of each seed's own choice",
    )
    options = parser.parse_args()
    if options.seeds is None:
        return replay(options.seed, options.kinds)
    return survey(range(options.first, options.first + options.seeds), options.jobs, options.kinds)


def replay(seed, kinds):
    result = simulate(seed, kinds=kinds, tracing=True)
    print(*result.trace, *(result.breaches or ["Every guarantee held."]), sep="\n")
    return bool(result.breaches)


def survey(seeds, jobs, kinds):
    counts, failed, cpu = Counter(), 0, 0.0
    same = f" --with {shlex.join(kinds)}" if kinds else ""
    with ProcessPoolExecutor(jobs, initializer=_collect_less) as pool:
        for seed, (result, took) in zip(
            seeds, pool.map(partial(_timed, kinds), seeds, chunksize=10), strict=True
        ):
            counts, cpu, failed = counts + result.counts, cpu + took, failed + bool(result.breaches)
            if result.breaches and failed <= _MOST_SHOWN:
                print(f"python -m tests.simulation --seed {seed}{same}\n    {result.breaches[0]}", flush=True)
    for heading, names in REQUIRED.items():
        print(heading, *(f"{counts[name]:>10,}  {name}" for name in names), sep="\n")
    if missing := not kinds and unreached(counts):
        print(f"Failing, since these were never reached (try more seeds): {', '.join(missing)}")
    print(f"{len(seeds) - failed:,} of {len(seeds):,} seeds passed, in {cpu:.0f} s of CPU")
    return bool(failed or missing)


def _collect_less():
    gc.freeze()
    gc.set_threshold(50_000)


def _timed(kinds, seed):
    began = time.process_time()
    with _cpu_limit():
        try:
            result = simulate(seed, kinds=kinds)
        except Exception:
            result = Result([traceback.format_exc()], Counter(), [])
    return result, time.process_time() - began


@contextmanager
def _cpu_limit():
    """Breaks into code that spins without yielding, which virtual time cannot notice. Not on Windows."""

    def give_up(*_):
        raise RuntimeError(f"the seed has used {_MOST_CPU} s of CPU")

    if not hasattr(signal, "setitimer"):
        yield
        return
    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


if __name__ == "__main__":
    sys.exit(main())
