"""Each limit, by its flag and by its variable, and how a busy server shares itself."""

import contextlib
import socket
import sys

import numpy as np
import pytest

import augd
from augd_protocol import codec, messages
from augd_protocol.limits import MIB
from augd_protocol.plan import Job
from augd_server.kernels import profiles
from tests.support.plans import copy_job, filter_job
from tests.support.servers import Server, wait_until
from tests.support.traffic import blur, footprint, shift
from tests.support.wire import Wire

SMALL = {
    "max-request": ("2M", 2 * MIB),
    "max-output": ("3MiB", 3 * MIB),
    "max-header": ("8k", 8192),
    "max-nesting": ("10", 10),
    "max-stages": ("5", 5),
    "max-queued": ("4M", 4 * MIB),
    "max-connections": ("6", 6),
    "memory": ("2.5M", 5 * MIB // 2),
}


@pytest.fixture(scope="module")
def small():
    with Server("--profile=gpu", *(f"--{flag}={text}" for flag, (text, _) in SMALL.items())) as server:
        yield server


def test_flags_and_variables_set_every_limit(small):
    expected = {flag.replace("-", "_"): value for flag, (_, value) in SMALL.items()}
    assert small.status()["limits"] == expected
    with Server(**{f"AUGD_{flag.upper().replace('-', '_')}": text for flag, (text, _) in SMALL.items()}) as server:
        assert server.status()["limits"] == expected


def run(jobs):
    return codec.encode(messages.Submit(9, jobs))


PAST = {
    "max-request": (run([copy_job((1, 3, 1024, 1024), (1, 1, 1, 1))]), []),
    "max-output": (run([copy_job(target=(1, 1000, 1024, 1024))]), []),
    "max-header": (run([Job([], [])] * 600), []),
    "max-nesting": (run([])[:-1] + b"\x91" * 10 + b"\0", []),
    "max-stages": (run([copy_job()] * 6), []),
    "max-queued": (run([copy_job((1, 2, 1024, 1024), (1, 3, 1024, 1024))]), [bytes(2 * MIB)]),
    "memory": (run([copy_job(target=(1, 3, 1024, 1024))]), [bytes(32)]),
}


@pytest.mark.parametrize("flag", PAST)
def test_the_server_refuses_past_a_limit_before_it_spends_memory(flag, small):
    allocations = small.status()["memory"]["allocations"]
    with Wire(small.address) as wire:
        refusal = wire.ask(*PAST[flag])
    assert (refusal.id, refusal.error) == (9, "LimitExceeded")
    assert f"`augd serve --{flag}`" in refusal.message
    assert small.status()["memory"]["allocations"] == allocations


def test_connections_past_the_limit_are_told_so_until_one_leaves():
    with Server("--max-connections=2") as server, Wire(server.address):
        with Wire(server.address), pytest.raises(augd.LimitExceeded, match="--max-connections"):
            shift(server.address)
        wait_until(lambda: server.status()["clients"] == 1)
        shift(server.address)


def test_peers_that_never_say_hello_cannot_use_up_the_descriptors():
    with Server("--max-connections=2") as server, Wire(server.address) as wire, contextlib.ExitStack() as peers:
        for path in (str(server.path), f"{server.path}.shm"):
            for _ in range(30):
                last = peers.enter_context(socket.socket(socket.AF_UNIX))
                last.settimeout(20)  # under libzmq's own limit for a handshake
                last.connect(path)
            with contextlib.suppress(ConnectionResetError):
                while last.recv(100):
                    pass
        assert wire.run([copy_job()], [bytes(range(32))]) == [bytes(range(32))]


def test_the_client_refuses_a_huge_sample_without_reading_or_sending_it(small):
    errors = small.status()["errors"]
    huge = np.broadcast_to(np.float32(1), (40_000, 40_000))
    with pytest.raises(augd.LimitExceeded, match="--max-request"):
        augd.Pipeline([augd.Rotate(10)], axes="YX", server=small.address)(huge)
    assert small.status()["errors"] == errors


@pytest.mark.parametrize("side", [8, 480])
def test_a_batch_is_split_to_fit_limits_that_each_sample_is_within(side, small, rng):
    pipeline = augd.Pipeline([augd.Rotate(10)], axes="YX", server=small.address)
    images = list(rng.random((12, side, side), np.float32))
    np.testing.assert_array_equal(pipeline.batch(images), [pipeline(image) for image in images])
    assert small.status()["memory"]["held"] <= SMALL["memory"][1]


def test_a_full_queue_makes_clients_wait_their_turn(start_faulty, faults, background, monkeypatch):
    monkeypatch.setenv("AUGD_TRANSPORT", "frames")
    server = start_faulty("--max-queued=1M")
    job, data = filter_job((1, 1, 400, 1024)), bytes(range(256)) * 1600
    with Wire(server.address) as first, Wire(server.address) as second:
        with faults.holding():
            first.submit([job], [data])
            wait_until(faults.is_held)
            parked = second.submit([job], [data])
            wait_until(lambda: server.status()["queue"]["waiting"] == 1)
            call = background(blur, server.address)  # small enough to fit, but it came last
            wait_until(lambda: server.status()["queue"]["waiting"] == 2)
            assert server.status()["queue"]["bytes"] <= MIB
        assert first.receive()[1] == [data]
        assert second.receive()[0] == messages.Resend(parked.id)
        second.send(parked, [data])
        assert second.receive()[1] == [data]
    call.result()
    assert server.status()["errors"] == 0


def test_a_client_that_leaves_while_it_waits_gives_up_its_place(start_faulty, faults):
    server = start_faulty("--max-queued=1M")
    job, data = filter_job((1, 1, 400, 1024)), bytes(400 * 1024)
    with Wire(server.address) as first, faults.holding(), Wire(server.address) as second:
        first.submit([job], [data])
        second.submit([job], [data])
        wait_until(lambda: server.status()["queue"]["waiting"] == 1)
    footprint(server)
    wait_until(lambda: server.status()["queue"] == {"requests": 0, "bytes": 0, "waiting": 0})


def test_a_small_job_runs_between_the_turns_of_large_ones(start_faulty, faults):
    server = start_faulty("--profile=cpu")
    threads = profiles.CPU.threads
    large = filter_job((1, 8 * profiles.CPU.turn_cost // 2**23, 1024, 1024), weights=61)
    data = bytes(large.arrays[0].nbytes)
    with Wire(server.address) as greedy, Wire(server.address) as modest:
        modest.run([copy_job()], [bytes(32)])
        with faults.holding():
            for _ in range(threads + 1):
                greedy.submit([large], [data])
            wait_until(lambda: faults.launches().count("long_filter") == threads, what="every thread to be busy")
            modest.submit([copy_job()], [bytes(32)])
            wait_until(lambda: server.status()["queue"]["requests"] == threads + 2)
        for wire in (modest, *[greedy] * (threads + 1)):
            assert isinstance(wire.receive()[0], messages.Done)
    launches = faults.launches()[1:]
    turns_each = launches.count("long_filter") // (threads + 1)
    assert turns_each >= 6
    assert launches.index("stretch") < threads * turns_each - 1  # so no large job had to finish first


def test_device_memory_stays_under_its_cap_by_making_requests_wait(start_faulty, faults):
    server = start_faulty("--memory=1M")
    job, data = filter_job((1, 1, 450, 1024)), bytes(range(256)) * 1800
    with Wire(server.address) as wire, Wire(server.address) as modest:
        with faults.holding():
            wire.submit([job], [data])
            wait_until(faults.is_held)
            assert modest.run([copy_job()], [bytes(32)]) == [bytes(32)]
            wire.submit([job], [data])
            wait_until(lambda: server.status()["queue"]["requests"] == 2)
            assert server.status()["memory"]["held"] <= MIB
            assert faults.launches().count("filter") == 1
        assert wire.receive()[1] == wire.receive()[1] == [data]


def serving_after(statements):
    return Server(command=[sys.executable, "-c", f"{statements}; from augd_cli import main; main()"])


def test_a_low_descriptor_limit_lowers_the_connections():
    with serving_after("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (128, 256))") as server:
        assert server.status()["limits"]["max_connections"] == 16
        assert "ulimit -n" in server.log.read_text()


def test_an_idle_server_gives_its_device_memory_back():
    with serving_after("from augd_server.net import service; service._IDLE_BEFORE_FREEING = 0.1") as server:
        shift(server.address)
        assert server.status()["memory"]["allocations"] == 1
        wait_until(lambda: server.status()["memory"]["held"] == 0)
        shift(server.address)


def test_a_steady_stream_allocates_nothing(each_profile, rng):
    pipeline = augd.Pipeline([augd.Rotate((-30, 30)), augd.RandomCrop(64), augd.Blur(1)], axes="YX")
    image = rng.random((200, 200), np.float32)

    def allocations_after(keys):
        for key in keys:
            pipeline(image, key=key)
        return each_profile.status()["memory"]["allocations"]

    assert allocations_after(range(20)) == allocations_after(range(20, 100)) > 0


@pytest.mark.parametrize("step", [augd.Resize((9, 600, 600)), augd.Gibbs(0.5)], ids=["resizing", "Fourier transforms"])
def test_the_kernels_run_where_threads_have_small_stacks_as_under_musl(step):
    with serving_after("import threading; threading.stack_size(2**17)") as server:
        result = augd.Pipeline([step], axes="ZYX", server=server.address)(np.ones((4, 512, 512), "float32"))
        assert (result == 1).all()
