"""A daemon that is killed, frozen or stopped, and a device that fails."""

import re
import socket
import time
from pathlib import Path

import pytest

import augd
from augd_protocol import messages
from tests.support.clock import Clock
from tests.support.plans import copy_job, filter_job
from tests.support.servers import Server, wait_until
from tests.support.systems import ABORTED, WINDOWS, needs_unix_sockets
from tests.support.traffic import blur, command, program, shift, supervised
from tests.support.wire import Wire


def test_a_request_lost_with_the_server_is_answered_by_the_next(start_faulty, faults, background):
    server = start_faulty()
    with faults.holding():
        call = background(blur, server.address)
        wait_until(faults.is_held)
        server.kill()
    server.start()
    call.result()


def test_an_idle_client_follows_a_restart_without_an_error_in_the_log():
    with Server() as server:
        shift(server.address)
        server.restart()
        shift(server.address)
        assert (server.status()["samples"], server.status()["errors"]) == (1, 0)


@pytest.mark.parametrize("transport", ["shared", "frames"])
def test_a_late_reply_is_never_taken_for_the_next(transport, start_faulty, faults, monkeypatch):
    monkeypatch.setenv("AUGD_TRANSPORT", transport)
    server = start_faulty()
    blur(server.address, 1)
    with faults.holding(), pytest.raises(augd.ServerUnavailable):
        blur(server.address, 2, timeout=0.3)
    blur(server.address, 3)


GIVES_UP = """
import os, sys, numpy, augd, pytest
from tests.support.clock import Clock
clock = Clock(pytest.MonkeyPatch(), is_running=lambda: os.path.exists(sys.argv[2]))
pipeline = augd.Pipeline([augd.Blur(1)], axes="YX", server=sys.argv[1], timeout=2)
value = 0
while input() == "call":
    value, began = value + 1, clock.now
    try:
        print(numpy.allclose(pipeline(numpy.full((8, 8), value, "float32")), value), flush=True)
    except augd.ServerUnavailable as error:
        print(clock.now - began, error, flush=True)
"""


def test_a_server_that_stops_mid_request_times_out_and_the_call_after_a_restart_gets_its_own_reply(
    start_faulty, faults
):
    server = start_faulty()
    blur(server.address)
    with program(GIVES_UP, server.address, faults.folder / "time passes") as client:

        def order(word):
            print(word, file=client.stdin, flush=True)

        with faults.holding():
            order("call")
            wait_until(faults.is_held)
            with server.frozen():
                faults.set("time passes")
                seconds, message = client.stdout.readline().split(" ", 1)
                faults.clear("time passes")
            server.kill()
        assert float(seconds) == pytest.approx(2, abs=0.01)
        assert f"no answer from {server.address} within 2 s" in message
        assert "augd serve" in message

        server.start()
        blur(server.address)
        order("call")
        assert client.stdout.readline() == "True\n"

        with server.frozen():
            faults.set("time passes")
            order("call")
            assert "no answer" in client.stdout.readline()
            order("exit")
            assert client.wait(60) == 0


def test_a_server_that_is_not_there_is_named_with_how_to_start_it(runtime_folder, monkeypatch):
    address = f"ipc://{Path(runtime_folder, 'gone.sock')}"
    clock = Clock(monkeypatch)
    with pytest.raises(augd.ServerUnavailable, match=f'augd serve --bind "?{re.escape(address)}'):
        shift(address, timeout=30)
    assert clock.now == pytest.approx(30, abs=0.01)


@pytest.mark.parametrize(("fault", "status"), [("fault", 70), ("abort", ABORTED)])
def test_a_request_that_crashes_the_device_fails_alone(fault, status, start_faulty, faults, background):
    server = start_faulty()
    faults.set(fault)
    with supervised(server) as exits:
        poison = background(blur, server.address, timeout=200)

        def bystander():
            calls = 0
            while not poison.done():
                shift(server.address, calls := calls + 1, timeout=200)
                time.sleep(0.005)
            return calls

        bystanders = [background(bystander) for _ in range(3)]
        with pytest.raises(augd.DeviceError, match="crashed the server twice"):
            poison.result()
        assert all(future.result() for future in bystanders)
        shift(server.address)
    assert len(exits) >= 3  # once among others, twice alone
    assert set(exits) == {status}


@pytest.mark.parametrize(("profile", "fault"), [("gpu", "full"), ("cpu", "host-full")])
def test_out_of_memory_frees_the_pool_and_retries_before_it_fails(profile, fault, start_faulty, faults):
    server = start_faulty(f"--profile={profile}", "--memory=1G")
    small, large = copy_job(), copy_job((1, 1, 512, 512))
    with Wire(server.address) as wire:
        wire.run([small], [bytes(32)])
        assert server.status()["memory"]["held"] > 0

        faults.set(fault, 3)
        wire.submit([large], [bytes(2**18)])
        refusal, _ = wire.receive()
        assert refusal.error == "DeviceError"
        assert "free memory on the device" in refusal.message
        wait_until(lambda: server.status()["memory"]["held"] == 0)

        # The client sees one reply, and nothing of the retries.
        faults.set(fault, 2)
        assert wire.run([large], [b"\7" * 2**18]) == [b"\7" * 2**18]
        assert isinstance(wire.ask(messages.Status(0)), messages.Report)
    assert server.log.read_text().count("freed the pool") == 4


def test_a_stopping_server_finishes_accepted_work_and_removes_the_socket(start_faulty, faults):
    server = start_faulty()
    data = [bytes([number]) * 2**20 for number in range(3)]
    with Wire(server.address) as wire:
        with faults.holding():
            requests = [wire.submit([filter_job((1, 1, 1024, 1024))], [each]) for each in data]
            wait_until(lambda: server.status()["queue"]["requests"] == 3)
            server.ask_to_stop()
            wait_until(lambda: "stopping" in server.log.read_text())
        replies = {reply.id: frames for reply, frames in (wire.receive() for _ in data)}
    assert replies == {request.id: [each] for request, each in zip(requests, data)}
    assert server.process.wait(60) == 0
    assert list(server.path.parent.iterdir()) == [server.log]


def test_a_successor_waits_for_a_server_that_is_stopping_and_takes_the_calls_made_meanwhile(
    start_faulty, faults, background
):
    server = start_faulty()
    first = server.process
    with faults.holding():
        accepted = background(blur, server.address)
        wait_until(faults.is_held)
        server.ask_to_stop()
        wait_until(lambda: "stopping" in server.log.read_text())
        late = background(shift, server.address)
        server.start()
        wait_until(lambda: "waiting for the server" in server.log.read_text())
    accepted.result()
    late.result()
    assert first.wait(60) == 0
    assert (server.status()["pid"], server.status()["samples"]) == (server.process.pid, 1)


def test_a_second_daemon_refuses_to_start_and_harms_nothing(server):
    second = command("serve", "--bind", server.address)
    assert second.returncode == 1
    assert re.search(f'already running at .* `augd stop --server "?{re.escape(server.address)}', second.stderr)
    shift(server.address)


@needs_unix_sockets
def test_a_regular_file_and_another_programs_socket_are_left_alone(runtime_folder):
    file, taken = Path(runtime_folder, "notes"), Path(runtime_folder, "taken")
    file.write_text("mine")
    assert "is not a socket" in command("serve", "--bind", f"ipc://{file}").stderr
    assert file.read_text() == "mine"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(taken))
        listener.listen()
        assert "already running" in command("serve", "--bind", f"ipc://{taken}").stderr
    assert sorted(Path(runtime_folder).iterdir()) == [file, taken]


def test_a_stale_socket_is_replaced():
    with Server() as server:
        server.kill()
        assert server.path.is_file() if WINDOWS else server.path.is_socket()
        shift(server.start().address)
