"""Fixtures for all tests."""

import os
import signal
import tempfile
import threading

import pytest
from hypothesis.internal.conjecture import providers

from downslope._compiled import threads as thread_pool
from downslope.engine import pace, session

# No test downloads weights or finds the user's, also in the processes that it starts.
_EMPTY_CACHE = tempfile.TemporaryDirectory()
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": _EMPTY_CACHE.name}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Hypothesis also draws the constants of whichever of our modules a worker has imported so far, so
# even a seeded test would get other examples in each run. It has no setting for this.
providers.is_local_module_file = lambda path: False


@pytest.fixture
def teams(monkeypatch):
    """The size of each team that was called up, even if the machine is busy."""
    sizes = []

    def counted(work, threads):
        sizes.append(threads)
        return thread_pool.with_helpers(work, threads)

    monkeypatch.setattr(session, "with_helpers", counted)
    monkeypatch.setattr(pace.Pace, "report", lambda *_: None)
    pace.pace_of.cache_clear()
    yield sizes
    pace.pace_of.cache_clear()


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_is_heard():
    """A shell's background jobs ignore Ctrl-C, and the tests that send it would never end."""
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.default_int_handler)
