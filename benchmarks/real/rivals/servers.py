"""A PostgreSQL and a Redis that last for one measurement, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

HOST = "127.0.0.1"
_PATIENCE = 30


def missing() -> list[str]:
    """The Debian packages that have yet to be installed."""
    found = {"postgresql": _postgres_programs(), "redis-server": shutil.which("redis-server")}
    return [package for package, path in found.items() if not path]


@contextmanager
def postgres() -> Iterator[int]:
    """Its port. The user and the database are both `postgres`, and each commit is flushed, as by default."""
    programs, port = _postgres_programs(), _free_port()
    with tempfile.TemporaryDirectory() as folder:
        options: dict[str, object] = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(folder, "nobody")
            options |= {"user": "nobody", "group": "nogroup", "extra_groups": []}
        create = [programs / "initdb", "--username=postgres", "--auth=trust", "--no-sync", "--no-locale"]
        subprocess.run([*create, "--encoding=UTF8", "data"], check=True, stdout=subprocess.DEVNULL, **options)
        address = ["-h", HOST, "-p", str(port)]

        def answers() -> bool:
            return subprocess.run([programs / "pg_isready", "-q", "-U", "postgres", *address]).returncode == 0

        with _serving([programs / "postgres", "-D", "data", "-k", "", *address], answers, **options):
            yield port


@contextmanager
def redis() -> Iterator[int]:
    """Its port. Writes go to the append-only file, which is flushed each second."""
    port = _free_port()

    def answers() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, port)) == 0

    command = ["redis-server", "--bind", HOST, "--port", str(port), "--appendonly", "yes", "--save", ""]
    with tempfile.TemporaryDirectory() as folder, _serving(command, answers, cwd=folder):
        yield port


def _postgres_programs() -> Path | None:
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return probe.getsockname()[1]


@contextmanager
def _serving(command: list[str | Path], answers: Callable[[], bool], **options: object) -> Iterator[None]:
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, **options)
        try:
            deadline = time.monotonic() + _PATIENCE
            while not answers():
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start\n{log.read().decode()[-2000:]}")
                time.sleep(0.05)
            yield
        finally:
            server.send_signal(signal.SIGINT)  # A PostgreSQL that is killed leaves its shared memory behind.
            try:
                server.wait(_PATIENCE)
            except subprocess.TimeoutExpired:
                server.kill()
                server.wait()
