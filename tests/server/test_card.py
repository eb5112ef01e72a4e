"""With `--device auto`, a GPU that fails ends nothing. PoCL is the card, and pyopencl is made to fail."""

import itertools
import json
import pickle
import socket
import subprocess
import sys
import urllib.request

import numpy as np
import psutil
import pytest

import augd
from augd_protocol import messages
from augd_protocol.layout import lay_out
from augd_server.device.backend import working_memory
from augd_server.device.interface import DeviceInfo
from augd_server.execution import pauses
from tests.golden.cases import CASES
from tests.support.card_job import Endless
from tests.support.drivers import SOON_HUNG, as_gpus
from tests.support.plans import copy_job
from tests.support.servers import Server, environment, free_port, has_exited, wait_until
from tests.support.traffic import blur, command, shift
from tests.support.wire import Wire

GIB = 2**30


@pytest.fixture
def card(tmp_path, opencl):
    """Gives the variables for one card that fails on request."""
    return lambda *more, count=1: as_gpus(tmp_path, opencl, count, "fail_on_request()", "try_again_soon()", *more)


def train(variables, *arguments):
    command = [sys.executable, "-m", "tests.support.card_job", *arguments]
    result = subprocess.run(command, env=environment(**variables), capture_output=True, text=True, timeout=280)
    assert result.returncode == 0, result.stderr
    status = json.loads(result.stdout)
    wait_until(lambda: has_exited(status["pid"]), what="the private server to exit")
    return status, result.stderr.splitlines()


def is_on_card(server):
    return server.status()["device"] == "card 0"


def test_real_scans_and_the_nnunet_recipe_go_through_a_card_that_fills_up_and_recovers(
    card, server, tmp_path, monkeypatch, request
):
    dataset = Endless(with_scans=True)
    numbers = range(len(CASES["nnunet"].keys), len(dataset.rounds))
    (tmp_path / "scans").write_bytes(pickle.dumps({number: dataset[number] for number in numbers}))
    request.getfixturevalue("runtime_folder")
    status, [warning] = train(card(), "full", "scans")
    assert "card 0 is full" in warning
    assert "The CPU answers in its place" in warning
    assert status["memory"]["kept"] > 0


@pytest.mark.parametrize(
    ("fault", "failure"),
    [
        ("full at the start of a kernel", "card 0 is full"),
        ("lost", "OUT_OF_RESOURCES"),
        ("hung", "card 0 has not answered"),
        ("abort", "crashed or was killed"),
        ("blocked", "crashed or was killed"),
    ],
)
def test_a_training_outlives_any_failure_of_the_card_with_one_warning(fault, failure, card, runtime_folder):
    impatience = {"hung": [SOON_HUNG], "blocked": ["take_for_blocked_after(8)"]}.get(fault, [])
    _, [warning] = train(card(*impatience), fault)
    assert failure in warning


@pytest.mark.parametrize("fault", ["no compiler", "cannot copy"])
def test_a_training_starts_on_a_card_that_has_broken_since_it_passed(fault, card, faults, runtime_folder):
    assert "will use device 0" in command("doctor", **card()).stdout
    faults.set(fault)
    _, [warning] = train(card(), fault)
    assert "Device 0, card 0" in warning


def test_a_card_that_has_served_is_never_exchanged_for_another(card, faults):
    with Server(**card(count=2)) as server:
        faults.set("lost, the first card")
        blur(server.address)
        wait_until(lambda: "The next try" in server.log.read_text())
        faults.clear("lost, the first card")
        wait_until(lambda: is_on_card(server))
        assert "card 1" not in server.log.read_text()


def test_a_low_cap_spares_the_card_alone_and_a_failed_start_is_no_crash(card):
    with socket.create_server(("127.0.0.1", 0)) as taken, Server("--memory=8M", **card()) as server:
        shift(server.address, shape=(2000, 2000))
        assert (server.status()["fallbacks"], server.status()["memory"]["limit"]) == (1, 2**23)
        server.ask_to_stop()
        server.process.wait(60)
        refusal = command("serve", "--bind", server.address, f"--metrics={taken.getsockname()[1]}", **card())
        assert refusal.returncode == 1
        assert server.start().status()["gpu_failure"] is None


def test_a_card_that_is_full_from_the_start_shows_in_the_status_and_the_metrics(card, faults):
    port, fault, failure = free_port(), "full", "is full"

    def metric(name):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as page:
            return next(float(line.split()[1]) for line in page if line.startswith(f"{name} ".encode()))

    with Server(f"--metrics={port}", **card(count=2)) as server:
        assert is_on_card(server)
        server.ask_to_stop()
        assert server.process.wait(60) == 0
        faults.set(fault)
        server.start()
        for value in range(3):
            blur(server.address, value)
        assert failure in server.status()["gpu_failure"]
        assert "card 1" not in server.status()["gpu_failure"]  # that one is another rank's
        assert (metric("augd_fallbacks_total"), metric("augd_gpu_failed")) == (3, 1)
        said = command("status", "--server", server.address).stdout
        assert "the CPU took 3 requests" in said
        assert failure in said

        refusal = command("serve", "--device=gpu", "--bind", f"{server.address}2", **card(count=2))
        assert (refusal.returncode, failure in refusal.stderr, "card 1" in refusal.stderr) == (1, True, False)

        faults.clear(fault)
        wait_until(lambda: is_on_card(server))
        blur(server.address)
        assert (metric("augd_fallbacks_total"), metric("augd_gpu_failed")) == (3, 0)
        assert server.log.read_text().count("WARNING") == 1


def test_a_card_that_was_asked_for_fails_loudly(card, faults):
    with Server("--device=gpu", **card()) as server:
        with pytest.raises(augd.LimitExceeded, match="--memory"):
            augd.Pipeline([augd.Resize(1000), augd.Blur(1), augd.Resize(9)], axes="ZYX", server=server.address)(
                np.zeros((9, 9, 9), np.float32)
            )
        faults.set("full")
        with pytest.raises(augd.DeviceError, match="has no room"):
            blur(server.address)
        faults.set("lost")
        with pytest.raises(augd.ServerUnavailable):
            blur(server.address, timeout=1)
        assert server.process.wait(60) == 70


def test_the_working_memory_is_taken_at_the_start_and_never_passed_and_given_back_at_a_failure(card, faults, rng):
    with Server(**card("note_memory()", "report(memory=2**28)")) as server:

        def held():
            changes = (faults.folder / f"memory-{server.process.pid}").read_text().split()
            return list(itertools.accumulate(map(int, changes)))

        at_start = held()
        assert at_start[-1] == max(at_start) == server.status()["memory"]["held"] == 2**26
        aug = augd.Pipeline([augd.Shift({"X": 0.5})], axes="YX", border="nearest", server=server.address)
        images = augd.share([rng.random((1000 + 100 * number, 1500), np.float32) for number in range(12)])
        for image in images * 2:  # more than the card can keep
            np.testing.assert_allclose(aug(image)[:, 1:], (image[:, 1:] + image[:, :-1]) / 2, atol=1e-6)
        assert server.status()["memory"]["kept"] > 0
        assert server.status()["fallbacks"] == 0

        for _ in range(2):
            assert (aug(np.ones((2000, 4300), np.float32)) == 1).all()
        assert (server.status()["fallbacks"], is_on_card(server), held()) == (2, True, at_start)
        assert server.log.read_text().count("--memory") == 1

        faults.set("lost")
        shift(server.address)
        wait_until(lambda: held()[-1] == 0, what="the card's memory to be given back")


@pytest.mark.parametrize(
    ("memory", "largest", "taken"),
    [(12 * GIB, 3 * GIB, 0.05 * 12 * GIB), (8 * GIB, 2 * GIB, 512e6), (GIB, GIB, GIB / 4), (8 * GIB, 2**28, 2**28)],
)
def test_the_working_memory_is_512_mb_or_5_percent_if_the_card_allows(memory, largest, taken):
    assert taken - 4096 < working_memory(DeviceInfo(0, "", "gpu", "", "", memory, largest)) <= taken


def test_a_card_that_answers_late_writes_nothing_and_a_hung_one_does_not_keep_the_server(card, faults):
    with Server(**card(SOON_HUNG)) as server, Wire(server.address) as wire:
        job = copy_job()
        layout = lay_out([job])
        token, memory = wire.share(layout.total_bytes)
        memory[:32], output = b"\7" * 32, slice(*layout.outputs[0])
        faults.set("hung")
        assert isinstance(wire.ask(messages.Submit(1, [job], token)), messages.Done)
        assert memory[output] == b"\7" * 32
        memory[output] = bytes(32)  # as the client's next request might
        faults.clear("hung")
        wait_until(lambda: is_on_card(server))
        assert memory[output] == bytes(32)

        faults.set("hung")
        blur(server.address)
        server.ask_to_stop()
        assert server.process.wait(60) == 0


def test_the_cpu_serves_while_the_card_is_slow_to_start_and_its_trial_ends_with_the_server(card, faults):
    faults.set("hung")
    with Server(
        **card(
            "from augd_server import lifecycle",
            "lifecycle._SECONDS_FOR_CARD = 0",
            "from augd_server.execution import card",
            "card._LOOKS_AT_A_SLOW_START = 2",
        )
    ) as server:
        shift(server.address)
        assert (server.status()["platform"], server.status()["fallbacks"]) == ("augd", 1)
        assert "has not finished starting" in wait_until(lambda: server.status()["gpu_failure"])
        [trial] = wait_until(psutil.Process(server.process.pid).children)
        server.kill()
        wait_until(lambda: has_exited(trial.pid), what="the trial to end")


def test_pauses_double_across_servers_until_the_card_has_served_for_long(tmp_path, monkeypatch):
    first = pauses.Pauses(tmp_path / "server.in-use")
    assert [first.after_failure() for _ in range(9)] == [5, 10, 20, 40, 80, 160, 320, 600, 600]
    first.take_card()
    successor = pauses.Pauses(tmp_path / "server.in-use")
    assert (first.predecessor_died, successor.predecessor_died, successor.after_failure()) == (False, True, 600)
    successor.start_serving()
    monkeypatch.setattr(successor, "_since", successor._since - 601)
    assert successor.after_failure() == 5
    successor.leave_card()
    assert not pauses.Pauses(tmp_path / "server.in-use").predecessor_died
