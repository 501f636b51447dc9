"""Fixtures for the whole suite."""

import gc
import os
import uuid

import pytest

from tablecron_cli.azurite import Azurite


@pytest.fixture(scope="session")
def azurite():
    """An in-memory Azurite. Each xdist worker has its own, so tests in other workers never touch it."""
    with Azurite() as server:
        yield server


@pytest.fixture
def namespace():
    """A namespace that no other test uses."""
    return f"t{uuid.uuid4().hex[:15]}"


@pytest.fixture(autouse=True, scope="session")
def _no_developer_settings():
    """Keep the developer's own settings, which may name a real account, from fixtures of any scope."""
    with pytest.MonkeyPatch.context() as patch:
        _strip_settings(patch)
        yield


@pytest.fixture(autouse=True)
def _no_leaked_settings(monkeypatch):
    """Keep one test's settings from the next."""
    _strip_settings(monkeypatch)


def _strip_settings(patch):
    for name in list(os.environ):
        if name.upper().startswith("TABLECRON_") and not name.upper().startswith("TABLECRON_TEST_"):
            patch.delenv(name)


def pytest_collection_finish():
    """The collector would spend a tenth of the suite's CPU on the modules and tests, which live on anyway."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Some tests log half a surrogate pair, which would crash the xdist worker that sends their report."""
    report = yield
    report.sections = [(name, text.encode(errors="replace").decode()) for name, text in report.sections]
    return report
