"""Peak memory of `tablecron schedules import`: `python -m benchmarks.importing`. Exits 1 if it is not flat.

Each file is imported by the real command in a process of its own. Storage is replaced by one that
discards what is written, so neither its memory nor its time counts.
"""

import json
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from time import process_time
from unittest.mock import patch

import psutil

from tablecron.ledger.kinds import LAYOUT
from tablecron.row import Row
from tablecron.storage.base import RowPage, Write

SIZES = (10_000, 100_000)
MOST_GROWTH = 1.1
SCHEDULES = ("daily at {}:{:02}", "weekdays at {}:{:02}", "monthly on 31 at {}:{:02}")


class Discarding:
    """The part of a storage account, and of its tables, that an import uses. It keeps only the layout."""

    layout: Row | None = None

    def table(self, name: str) -> "Discarding":
        return self

    async def get(self, partition: str, key: str) -> Row | None:
        return self.layout if key == LAYOUT.prefix else None

    async def page(self, query: object, **options: object) -> RowPage:
        return RowPage([], None)

    async def write(self, partition: str, writes: Sequence[Write]) -> list[str]:
        if writes[0].key == LAYOUT.prefix:
            self.layout = Row(partition, LAYOUT.prefix, writes[0].columns, "etag", datetime.now(UTC))
        return ["etag"] * len(writes)

    async def time(self) -> datetime:
        return datetime.now(UTC)

    async def close(self) -> None:
        pass


def write_file(path: Path, rows: int) -> None:
    with path.open("w") as out:
        out.write("PartitionKey,RowKey,Task,Schedule,Timezone,Args\n")
        for n in range(rows):
            schedule = SCHEDULES[n % 3].format(n // 60 % 24, n % 60)
            out.write(f'customer{n // 2},report{n},send,{schedule},Europe/Berlin,"{{""report"": {n}}}"\n')


def peak_bytes() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def import_here(file: str) -> int:
    from tablecron_cli.main import run

    with patch("tablecron_cli.options.open_storage", return_value=Discarding()):
        code = run(["schedules", "import", file, "--json", "--connection-string", "discarded"])
    print(peak_bytes(), process_time())
    return code


def measure(rows: int) -> int:
    with tempfile.TemporaryDirectory() as folder:
        write_file(path := Path(folder, "schedules.csv"), rows)
        command = [sys.executable, "-m", "benchmarks.importing", str(path)]
        *summary, figures = subprocess.check_output(command, text=True).splitlines()
    created, (peak, seconds) = json.loads("".join(summary))["created"], figures.split()
    print(f"{created:>8,} rows  {int(peak) / 2**20:6.1f} MiB at most  {float(seconds):5.1f} s of CPU")
    return int(peak)


def main() -> int:
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}")
    small, large = map(measure, SIZES)
    return int(large > small * MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(import_here(sys.argv[1]) if sys.argv[1:] else main())
