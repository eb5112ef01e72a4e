import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.faults import COMMAND, Faults
from tests.support.servers import Server


@pytest.fixture
def faults(tmp_path):
    return Faults(tmp_path)


@pytest.fixture
def start_faulty(faults):
    """Starts servers whose device does what `faults` says."""
    with contextlib.ExitStack() as servers:
        yield lambda *flags: servers.enter_context(Server(*flags, command=COMMAND, FAULTS=str(faults.folder)))


@pytest.fixture
def background():
    """Runs a call on another thread, and returns its future."""
    threads = ThreadPoolExecutor(8)
    yield threads.submit
    threads.shutdown(wait=False)
