"""Runs the benchmarks, and prints Markdown for docs/performance.md. Exits 1 if a target is missed."""

import argparse
import os
import platform
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

from benchmarks.model import batches, bulk, limits, peak, pruning, requests, size, tenants
from benchmarks.real import behaviour, drain, runners
from benchmarks.real.rivals import compare
from benchmarks.report import Report

# These are scripts, which print for themselves.
SCRIPTS = ("recurrence", "importing", "enqueue_many", "testkit", "punctuality")
# Each of these has the machine to itself.
ON_AZURITE = {
    "drain": drain.run,
    "workers": behaviour.workers,
    "processes": runners.processes,
    "fairness": behaviour.fairness,
    "memory": behaviour.memory,
    "idle": behaviour.idle,
    "rivals": compare.run,
}
# Load does not change these, so they run together.
MODELLED = {
    "peak": peak.peak,
    "accounts": peak.accounts,
    "bulk": bulk.bulk,
    "pruning": pruning.pruning,
    "sizes": size.sizes,
    "scaling": peak.curve,
    "shares": tenants.shares,
    "history": tenants.history,
    "requests": requests.against_the_release,
    "batches": batches.batches,
    "cost": size.idle_month,
    "limits": limits.limits,
}
NAMES = (*SCRIPTS, *ON_AZURITE, *MODELLED)


def show(measure: Callable[[], Report]) -> bool:
    try:
        report = measure()
    except Exception:  # One that breaks must not cost the figures of the rest.
        traceback.print_exc()
        return False
    print(report, end="\n\n" if report.missed else "\n", flush=True)
    return not report.missed


def run(names: list[str]) -> list[bool]:
    met = []
    for name in names:
        if name in SCRIPTS:
            print(f"### {name}\n", flush=True)
            met.append(subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode == 0)
            print(flush=True)
        elif name in ON_AZURITE:
            met.append(show(ON_AZURITE[name]))
    with (
        ProcessPoolExecutor(mp_context=get_context("spawn")) as processes,
        ThreadPoolExecutor(len(NAMES)) as threads,
    ):
        reports = [threads.submit(MODELLED[name], processes) for name in names if name in MODELLED]
        return met + [show(report.result) for report in reports]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)}; all by default")
    parser.add_argument("--no-celery", action="store_true", help="drain beside the first release only")
    args = parser.parse_args()
    names, began_at = args.names or list(NAMES), time.monotonic()
    ON_AZURITE["drain"] = partial(drain.run, with_celery=not args.no_celery)
    if unknown := [name for name in names if name not in NAMES]:
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(NAMES)}")
    print(f"Python {platform.python_version()}, {platform.platform(terse=True)}, {os.cpu_count()} cores\n")
    met = run(names)
    print(f"{sum(met)} of {len(met)} met their targets, in {(time.monotonic() - began_at) / 60:.1f} minutes")
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
