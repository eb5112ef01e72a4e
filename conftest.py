import contextlib
import functools
import os
import shlex

import numpy as np
import pytest

from tests.support.servers import AUGD, Server, short_folder
from tests.support.systems import WINDOWS

collect_ignore = ["tests/macos"] if WINDOWS else ["tests/windows"]

_OURS = ("AUGD_", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "RANK", "POCL_MAX_PTHREAD_COUNT")


def pytest_addoption(parser):
    parser.addoption("--opencl", type=os.path.abspath, help="A folder of ICD files. Its device runs the GPU profile.")
    parser.addoption("--device", help="Run the kernel tests on this device of the machine's own.")
    parser.addoption("--profile", action="append", choices=["cpu", "gpu"], help="Test only this launch profile.")
    parser.addoption("--server-python", help="The command that runs the shared servers, such as qemu and a Python.")


def pytest_generate_tests(metafunc):
    if "each_profile" in metafunc.fixturenames:
        metafunc.parametrize("each_profile", metafunc.config.getoption("--profile") or ["cpu", "gpu"], indirect=True)


@pytest.fixture(scope="session", autouse=True)
def own_sockets(pytestconfig):
    """No test can reach the developer's daemon or GPU, or take settings from their shell."""
    with pytest.MonkeyPatch.context() as patch, short_folder() as folder:
        for name in [name for name in os.environ if name.startswith(_OURS)]:
            patch.delenv(name)
        patch.setenv("AUGD_RUNTIME_DIR", folder)
        # A pipeline that names no server fails, in place of starting a private one that outlives its test.
        patch.setenv("AUGD_SERVER", f"ipc://{folder}/nobody.sock")
        if pytestconfig.getoption("--device") is None:
            patch.setenv("OCL_ICD_VENDORS", folder)
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
            patch.delenv("OCL_ICD_FILENAMES", raising=False)
        yield


@pytest.fixture(scope="session")
def opencl(pytestconfig):
    """Variables under which device 0 is a real OpenCL runtime's."""
    if WINDOWS and pytestconfig.getoption("--device"):
        return {}  # drivers are listed in the registry
    if pytestconfig.getoption("--opencl") is None:
        pytest.skip("runs apart, with an OpenCL driver" if WINDOWS else "needs --opencl, which `make test` gives")
    return {"OCL_ICD_VENDORS": pytestconfig.getoption("--opencl")}


@pytest.fixture(scope="session")
def servers(own_sockets, pytestconfig):
    """Gives the one server for a launch profile, which starts when it is first wanted."""
    device, vendors, python = map(pytestconfig.getoption, ("--device", "--opencl", "--server-python"))
    command = [*shlex.split(python), *AUGD[1:]] if python else AUGD

    @functools.cache
    def server_for(profile):
        variables = {"OCL_ICD_VENDORS": vendors} if vendors and profile == "gpu" else {}
        flags = f"--profile={profile}", f"--device={device or ('0' if variables else 'cpu')}"
        server = running.enter_context(Server(*flags, command=command, **variables))
        assert device or (server.status()["platform"] != "augd") == bool(variables)
        return server

    with contextlib.ExitStack() as running:
        yield server_for


@pytest.fixture
def each_profile(request, servers, monkeypatch):
    """Runs a test on both profiles. Pipelines that name no server use the one under test."""
    monkeypatch.setenv("AUGD_SERVER", servers(request.param).address)
    return servers(request.param)


@pytest.fixture
def server(servers, monkeypatch):
    """For tests that need a server, but not of its kernels."""
    monkeypatch.setenv("AUGD_SERVER", servers("cpu").address)
    return servers("cpu")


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
