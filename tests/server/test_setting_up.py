"""Key folders with awkward names, and what the systemd unit does when the server cannot start."""

import configparser
import socket
import subprocess

import pytest

import augd
from augd_server.net.keys import generate
from tests.support.faults import at_start_up
from tests.support.servers import AUGD, ROOT, Server, environment, free_port
from tests.support.systems import not_on_windows
from tests.support.traffic import shift


def test_a_key_folders_name_is_not_a_pattern(tmp_path, monkeypatch):
    ours, lookalike = tmp_path / "run[1]", tmp_path / "run1"
    for folder in (ours, lookalike):
        generate(folder, ["client"])
    (lookalike / "client/server.key").write_bytes((ours / "client/server.key").read_bytes())
    address = f"tcp://127.0.0.1:{free_port()}"
    with Server("--bind", address, "--keys", str(ours / "server")):
        monkeypatch.setenv("AUGD_CLIENT_KEYS", str(lookalike / "client"))
        with pytest.raises(augd.ServerUnavailable, match="refused the connection"):
            augd.status(address, timeout=60)
        monkeypatch.setenv("AUGD_CLIENT_KEYS", str(ours / "client"))
        shift(address)


@pytest.fixture
def unit():
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(ROOT / "systemd/augd.service")
    return parser["Service"]


def is_restarted(unit, *within, **variables):
    """Runs the server as systemd would, which tells a service its own process id."""
    command = [*within, "sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"', "sh", *AUGD, "serve"]
    result = subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=200)
    assert result.returncode != 0
    assert "Error: " in result.stderr
    assert "Traceback" not in result.stderr
    return str(result.returncode) not in unit["RestartPreventExitStatus"].split()


@pytest.mark.parametrize(
    ("name", "value"), [("AUGD_MEMORY", "lots"), ("AUGD_KEYS", "/nonexistent"), ("AUGD_DEVICE", "999")]
)
@not_on_windows("systemd is Linux's")
def test_the_unit_gives_up_on_a_wrong_setting(name, value, unit, runtime_folder):
    assert not is_restarted(unit, **{name: value})


@not_on_windows("systemd is Linux's")
def test_the_unit_tries_again_for_a_gpu_that_is_not_there_yet(unit, runtime_folder, tmp_path):
    assert is_restarted(unit, AUGD_DEVICE="gpu", CUDA_VISIBLE_DEVICES="", OCL_ICD_VENDORS=str(tmp_path))


@pytest.mark.parametrize("variable", ["AUGD_BIND", "AUGD_METRICS"])
@not_on_windows("systemd is Linux's")
def test_the_unit_tries_again_for_an_address_that_is_not_up_yet(variable, unit, runtime_folder, tmp_path):
    without_a_network = "unshare", "--map-root-user", "--net"
    if subprocess.run([*without_a_network, "true"]).returncode:
        pytest.skip("cannot make a network namespace with `unshare`")
    generate(tmp_path, ["client"])
    address = "tcp://[::1]:5755" if variable == "AUGD_BIND" else "[::1]:9755"
    assert is_restarted(unit, *without_a_network, AUGD_KEYS=str(tmp_path / "server"), **{variable: address})


@not_on_windows("systemd is Linux's")
def test_the_unit_tries_again_for_a_name_that_is_not_known_yet(unit, runtime_folder, tmp_path):
    no_names = "import socket\ndef fail(*_, **__): raise socket.gaierror(socket.EAI_AGAIN, 'later')\n"
    variables = at_start_up(tmp_path, no_names + "socket.getaddrinfo = fail")
    assert is_restarted(unit, AUGD_BIND="tcp://localhost:5755", **variables)


@not_on_windows("systemd is Linux's")
def test_the_unit_gives_up_on_a_port_that_is_taken(unit, runtime_folder):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert not is_restarted(unit, AUGD_BIND=f"tcp://127.0.0.1:{taken.getsockname()[1]}")


def test_the_unit_lets_nvidias_setuid_helper_run(unit):
    assert not unit.getboolean("NoNewPrivileges", False)
