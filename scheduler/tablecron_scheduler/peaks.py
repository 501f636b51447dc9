"""When the runs that a leader has staged may fill its account.

Refusals do not tell it: its scans overdraw the account, and the workers' next requests are the ones refused.
"""

from collections import Counter
from datetime import datetime

RUNS_A_SECOND = 2400  # About what an account can do. Workers that do less leave rows to spare.


class Peaks:
    def __init__(self) -> None:
        self._runs: Counter[int] = Counter()
        self._ends = 0.0

    def add(self, second: int, runs: int) -> None:
        """So many of the account's runs come due in that second of the epoch."""
        self._runs[second] += runs

    def is_on(self, now: datetime) -> bool:
        for second in sorted(one for one in self._runs if one <= now.timestamp()):
            self._ends = max(self._ends, second) + self._runs.pop(second) / RUNS_A_SECOND
        return now.timestamp() < self._ends
