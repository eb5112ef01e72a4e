import os

import numpy as np
import pytest

from tests.support.servers import Server, short_folder

_OURS = ("AUGD_", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK")


def pytest_addoption(parser):
    parser.addoption("--device", default="auto", help="The OpenCL device that the shared servers use.")


@pytest.fixture(scope="session", autouse=True)
def own_sockets():
    """No test can reach the developer's daemon, or take settings from their shell."""
    with pytest.MonkeyPatch.context() as patch, short_folder() as folder:
        for name in [name for name in os.environ if name.startswith(_OURS)]:
            patch.delenv(name)
        patch.setenv("AUGD_RUNTIME_DIR", folder)
        # A pipeline that names no server fails, in place of starting a private one that outlives its test.
        patch.setenv("AUGD_SERVER", f"ipc://{folder}/nobody.sock")
        yield


@pytest.fixture(scope="session")
def servers(own_sockets, pytestconfig):
    """One server for each launch profile."""
    device = pytestconfig.getoption("--device")
    with Server("--profile=cpu", "--device", device) as cpu, Server("--profile=gpu", "--device", device) as gpu:
        yield {"cpu": cpu, "gpu": gpu}


@pytest.fixture(params=["cpu", "gpu"])
def each_profile(request, servers, monkeypatch):
    """Runs a test on both profiles. Pipelines that name no server use the one under test."""
    monkeypatch.setenv("AUGD_SERVER", servers[request.param].address)
    return servers[request.param]


@pytest.fixture
def server(servers, monkeypatch):
    """For tests that need a server, but not of its kernels."""
    monkeypatch.setenv("AUGD_SERVER", servers["cpu"].address)
    return servers["cpu"]


@pytest.fixture
def runtime_folder(monkeypatch):
    """An empty runtime folder and no named server, for programs that find or start their own."""
    with short_folder() as folder:
        monkeypatch.setenv("AUGD_RUNTIME_DIR", folder)
        monkeypatch.delenv("AUGD_SERVER")
        yield folder


@pytest.fixture
def rng():
    return np.random.default_rng(0)
