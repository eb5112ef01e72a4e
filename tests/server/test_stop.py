"""`augd stop`."""

import os
from pathlib import Path

import pytest

from tests.support.servers import Server, free_port, has_exited, wait_until
from tests.support.systems import WINDOWS
from tests.support.traffic import blur, command, program, shift


def test_it_ends_the_users_daemon_which_leaves_nothing(runtime_folder):
    with program("from augd_cli import main; main()", "serve") as daemon:
        wait_until(lambda: command("status").returncode == 0)
        stopped = command("stop")
        assert (stopped.returncode, stopped.stderr) == (0, "")
        assert stopped.stdout.startswith("Stopped the server at ipc://")
        assert os.listdir(runtime_folder) == []
        assert daemon.wait(60) == 0
    again = command("stop")
    assert again.returncode == 1
    assert "no server is running" in again.stderr


def test_it_waits_for_accepted_work_and_says_if_that_takes_too_long(start_faulty, faults, background):
    server = start_faulty()
    with faults.holding():
        accepted = background(blur, server.address)
        wait_until(faults.is_held)
        waiting = background(command, "stop", "--server", server.address)
        wait_until(lambda: "stopping" in server.log.read_text())
        impatient = command("stop", "--server", server.address, "--timeout=2")
        assert "has not ended within 2 s" in impatient.stderr
        assert not waiting.done()
    accepted.result()
    assert waiting.result().returncode == 0
    wait_until(lambda: has_exited(server.process.pid))
    assert server.process.wait() == 0


def test_a_frozen_server_is_not_left_with_a_request_to_stop():
    with Server() as server:
        with server.frozen():
            assert "was not asked to stop" in command("stop", "--server", server.address, "--timeout=0.3").stderr
        shift(server.address)
        assert "stopping" not in server.log.read_text()


def test_it_does_not_go_over_tcp():
    assert "name its ipc:// address" in command("stop", f"--server=tcp://127.0.0.1:{free_port()}").stderr


AS_A_MEMBER = """
import os, sys, augd
from augd._transport import control
augd.status(sys.argv[1])  # loads every module while they can still be read
os.setgroups([])
os.setgid(54322)
os.setuid(54321)
try:
    control.stop(sys.argv[1], 30)
except augd.InvalidInput as error:
    print(error)
"""


@pytest.mark.skipif(WINDOWS or os.geteuid() != 0, reason="only root can act as another user")
def test_a_member_of_its_group_may_use_a_server_but_not_stop_it():
    with Server("--group=54322") as server:
        server.path.parent.chmod(0o755)
        with program(AS_A_MEMBER, server.address) as member:
            assert "only its owner may stop it" in member.stdout.read()
        shift(server.address)


def test_addresses_in_a_variable_may_hold_spaces(runtime_folder):
    addresses = [f"ipc://{Path(runtime_folder, name)}" for name in ("my scans", "Zoë's")]
    with program("from augd_cli import main; main()", "serve", AUGD_BIND=" ".join(addresses)) as daemon:
        for address in addresses:
            shift(address)
        assert command("stop", AUGD_SERVER=addresses[1]).returncode == 0
        assert daemon.wait(60) == 0
