"""The schedules that a rival is to run, and word that it is ready, passed as files in the working folder."""

import json
import time
from pathlib import Path

# By name: the time of day in UTC at which it is due, as a timestamp, or None for every second.
Plan = dict[str, float | None]
# tablecron's claims last this long, so each rival is given the same time to notice a dead worker.
DEAD_AFTER = 30
_FILE = "plan.json"


def write(folder: Path, plan: Plan) -> None:
    (folder / _FILE).write_text(json.dumps(plan))


def read() -> dict[str, time.struct_time | None]:
    plan = json.loads(Path(_FILE).read_text()) if Path(_FILE).exists() else {}
    return {name: time.gmtime(due) if due else None for name, due in plan.items()}


def say_ready(role: str) -> None:
    Path(f"{role}.ready").touch()
