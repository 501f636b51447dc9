"""A fresh Azurite, the processes that are measured on it, and their counters."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import psutil
from azure.data.tables.aio import TableClient

from benchmarks.real import tally
from tablecron.engine import jobs
from tablecron.engine.deployment import Deployment
from tablecron.ledger import keys, kinds
from tablecron.model.jobs import read_request
from tablecron.runtime.retries import retry
from tablecron.settings import Settings
from tablecron.storage.connect import open_storage
from tablecron_cli.azurite import Azurite
from tablecron_cli.azurite.server import ACCOUNT, KEY
from tablecron_scheduler.passes import each

T = TypeVar("T")

ROOT = Path(__file__).parents[2]
NAMESPACE = "tablecron"
CELERY_APP = "benchmarks.real.celery_app"
_TIMEOUT = 300


@cache
def celery_python() -> str:
    """Celery pins versions that differ from ours, so the rivals get an environment of their own."""
    folder, pins = ROOT / ".venv-celery", ROOT / "requirements-bench.txt"
    python = str(folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python"))
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--allow-existing", "--python", sys.executable, folder], check=True)
    subprocess.run([*uv, "pip", "install", "--compile-bytecode", "--python", python, "-r", pins], check=True)
    return python


def cpu_seconds(pid: int) -> float:
    """With its children, such as a node's runner."""
    process = psutil.Process(pid)
    return sum(sum(one.cpu_times()[:2]) for one in [process, *process.children(recursive=True)])


class Processes:
    """Measured processes, whatever they store in. Their logs, counters and marks are in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.processes: list[subprocess.Popen[bytes]] = []
        # Celery lets CELERY_BROKER_URL override the broker that an app names.
        theirs = ("TABLECRON_", "CELERY_", "DJANGO_")
        inherited = {name: text for name, text in os.environ.items() if not name.startswith(theirs)}
        self.environment = inherited | {"PYTHONPATH": str(ROOT), tally.FOLDER: str(folder)}

    def start(self, command: list[str], **environment: str) -> subprocess.Popen[bytes]:
        with (self.folder / f"{len(self.processes)}.log").open("wb") as log:
            options = {"cwd": self.folder, "env": self.environment | environment}
            self.processes.append(subprocess.Popen(command, stdout=log, stderr=log, **options))
        return self.processes[-1]

    def celery(
        self, concurrency: int, *, acks_late: bool = False, prefetch: int = 0, app: str = CELERY_APP
    ) -> subprocess.Popen[bytes]:
        """`prefetch` is in messages a slot, and 0 is no limit."""
        command = [celery_python(), "-m", "celery", f"--app={app}", "worker"]
        command += ["--pool=threads", f"--concurrency={concurrency}", "--loglevel=WARNING"]
        command += ["--without-gossip", "--without-mingle", "--without-heartbeat"]
        return self.start(command, BENCHMARK_ACKS_LATE=str(int(acks_late)), BENCHMARK_PREFETCH=str(prefetch))

    def total(self, name: str) -> int:
        return int(sum(tally.read(self.folder, name)))

    def times(self, name: str) -> list[float]:
        return tally.read(self.folder, name)

    def marks(self) -> int:
        return len(list(self.folder.glob("*.mark")))

    async def until(self, condition: Callable[[], object], seconds: float = _TIMEOUT) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            if time.monotonic() > deadline:
                logs = "\n".join(path.read_text()[-2000:] for path in self.folder.glob("*.log"))
                raise TimeoutError(f"nothing came of waiting {seconds} s\n{logs}")
            await asyncio.sleep(0.05)

    @staticmethod
    def kill(process: subprocess.Popen[bytes]) -> None:
        if process.poll() is None:
            with suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
            process.wait()


class Rig(Processes):
    """`deployment` is this process's own connection, with which it plays the application."""

    def __init__(self, azurite: Azurite, folder: Path) -> None:
        super().__init__(folder)
        self.environment |= {
            "TABLECRON_CONNECTION_STRING": azurite.connection_string,
            "TABLECRON_APP": "benchmarks.real.our_app:app",
            "BENCHMARK_BROKER": f"azurestoragequeues://{KEY}@http://127.0.0.1:{azurite.ports.queue}/{ACCOUNT}",
        }
        self.azurite = azurite
        self._settings = Settings(connection_string=azurite.connection_string)
        self.deployment = Deployment(open_storage(self._settings), NAMESPACE)
        # Looks on, so that its requests are nobody's.
        self.onlooker = open_storage(self._settings)

    def ours(self, role: str, concurrency: int = 32, options: Sequence[str] = ()) -> subprocess.Popen[bytes]:
        slots = [] if role == "scheduler" else [f"--concurrency={concurrency}"]
        return self.start([sys.executable, "-m", "benchmarks.real.our_node", role, *slots, *options])

    async def enqueue(
        self, count: int, takes: float = 0, tenant: str = "default", start_at: datetime | None = None
    ) -> None:
        """Jobs that take time also leave a mark."""

        async def one(number: int) -> None:
            args = {"takes": takes, "mark": str(number)} if takes else None
            request = read_request("work", args, start_at=start_at)
            await self._insist(
                partial(jobs.enqueue, self.deployment, tenant, request, self.deployment.token())
            )

        await each(range(count), one, at_once=128)

    async def enqueue_for_celery(self, count: int, takes: float = 0) -> None:
        sender = self.start([celery_python(), "-m", CELERY_APP, str(count), str(takes)])
        await self.until(lambda: sender.poll() == 0)

    async def drop_ledger(self) -> None:
        """All but the layout, so that the nodes do not begin a rebuild."""
        async with TableClient.from_connection_string(
            self.azurite.connection_string, f"{NAMESPACE}Ledger"
        ) as table:
            layout = await table.get_entity(keys.COMMON, kinds.LAYOUT.prefix)
            await table.delete_table()
            await table.create_table()
            await table.upsert_entity(layout)

    def requests(self) -> int:
        """Of every process involved."""
        return self.total("requests") + self.deployment.storage.requests.total()

    async def until_empty(self) -> float:
        """When the last message was gone, which for us is after every outcome and status is stored."""
        async with asyncio.timeout(_TIMEOUT):
            for name in await self._insist(partial(self.onlooker.queue_names, "")):
                while await self._insist(self.onlooker.queue(name).count):
                    await asyncio.sleep(0.02)
        return time.time()

    async def _insist(self, call: Callable[[], Awaitable[T]]) -> T:
        """Azurite stands still each minute to collect deleted messages: for long, if they are many."""
        return await retry(call, self.deployment.random, _TIMEOUT)


@asynccontextmanager
async def fresh_rig() -> AsyncIterator[Rig]:
    with Azurite() as azurite, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        rig = Rig(azurite, Path(folder))
        try:
            await rig.deployment.ready()  # A new namespace, in the newest format.
            yield rig
        finally:
            for process in rig.processes:
                rig.kill(process)
            await rig.deployment.close()
            await rig.onlooker.close()
