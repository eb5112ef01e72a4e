"""Programs that fork, use many threads, have ZeroMQ sockets of their own, lack standard streams or are suspended."""

import os
import re
import signal
import threading
import time

import numpy as np
import psutil
import pytest

import augd
from tests.support.servers import AUGD, ROOT, Server, has_exited, run_script, wait_until
from tests.support.traffic import program, shift

PRELUDE = """
import os, signal, sys, threading, numpy as np, augd
signal.alarm(90)

def call(value=1, array=np.asarray, **options):
    pipeline = augd.Pipeline([augd.Shift((0, 1)), augd.Brightness(2)], axes="YX", border="nearest", **options)
    assert np.allclose(pipeline(array(np.full((8, 8), value, "float32"))), 2 * value)
"""

# A thread's first call stops where `reached` says, and the main thread forks. If the fork waits, the call goes on.
FORK = """
stopped, forked = threading.Event(), threading.Event()

def stop_once(frame, event, function):
    name = function.__name__ if event == "c_call" else frame.f_code.co_name
    module = frame.f_globals.get("__name__")
    if event in ("call", "c_call") and not stopped.is_set() and ({reached}):
        stopped.set()
        forked.wait(0.5)

def first_call():
    sys.setprofile(stop_once)
    call()
    finished.set()

finished = threading.Event()
threading.Thread(target=first_call, daemon=True).start()
assert stopped.wait(60)
leave, told = os.pipe()
if not (child := os.fork()):
    signal.alarm(60)
    os.close(told)
    call()
    os.read(leave, 1)
    os._exit(0)
forked.set()
assert finished.wait(45)
os.close(told)
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.parametrize(
    "reached",
    [
        "(name, module) == ('<module>', 'numpy.random')",
        "(name, module) == ('<module>', 'zmq')",
        "name == 'whole_voxels'",  # a cached property
        "name == 'get_monitor_socket'",
    ],
)
def test_a_fork_during_another_threads_first_call(reached, server, tmp_path):
    if "numpy" in reached and np.__version__ < "2":
        pytest.skip("NumPy 1 imports its generators at once")
    run_script(PRELUDE + FORK.format(reached=reached), tmp_path)


def test_the_client_has_no_cached_property_that_locks():
    locking = re.compile(r"@functools.cached_property|from functools import .*cached_property")
    assert [file.name for file in (ROOT / "client").rglob("*.py") if locking.search(file.read_text())] == []


def test_a_fork_while_another_thread_starts_the_private_server(runtime_folder):
    run_script(PRELUDE + FORK.format(reached="name == 'fork_exec'"), runtime_folder)


def test_the_private_server_searches_the_programs_path_in_its_order_but_its_folder_last(runtime_folder):
    code = """
import psutil, sys
own, added = os.path.dirname(os.path.realpath(__file__)), os.path.abspath("added")
sys.path.insert(0, added)
os.mkdir(gone := os.path.join(own, "gone")), os.chdir(gone), os.rmdir(gone)
call()
search = psutil.Process(augd.status()["pid"]).environ()["PYTHONPATH"].split(os.pathsep)
assert search[0] == added and own in search[-2:], search
"""
    run_script(PRELUDE + code, runtime_folder)


@pytest.mark.parametrize("ending", ["term", "destroy"])
def test_the_programs_zeromq_context_is_its_own_to_end(ending, server, tmp_path):
    code = f"import zmq; call(); signal.alarm(20); zmq.Context.instance().{ending}(); call()"
    assert run_script(PRELUDE + code, tmp_path, PYTHONWARNINGS="always").stderr == ""


def test_a_first_call_without_standard_streams_and_stray_prints_after_it(runtime_folder):
    code = """
os.closerange(0, 3)
call(1, timeout=20)
for descriptor in (1, 2):
    os.write(descriptor, b"stray" * 100)
    assert os.path.samefile(descriptor, os.devnull)
call(2, timeout=20)
"""
    run_script(PRELUDE + code, runtime_folder)


def test_a_daemon_without_standard_streams():
    with Server(command=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *AUGD]) as server:
        shift(server.address)
        assert {os.readlink(f"/proc/{server.process.pid}/fd/{number}") for number in range(3)} == {os.devnull}
        server.process.terminate()
        assert server.process.wait(60) == 0


CROWD = """
import resource
from concurrent.futures import ThreadPoolExecutor
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

class Lazy:
    "Makes a call of its own as it is read, when its reader has a connection."
    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
    def __getitem__(self, index):
        call()
        return self.values[index]

def one_of_many(value):
    together.wait()
    call(value, Lazy if value % 8 == 0 else np.asarray)

# The server is frozen while they start, so that all the calls overlap.
call()
os.kill(server := augd.status()["pid"], signal.SIGSTOP)
together = threading.Barrier(400, threading.Timer(1.5, os.kill, [server, signal.SIGCONT]).start)
with ThreadPoolExecutor(400) as threads:
    list(threads.map(one_of_many, range(400)))
"""


def test_400_threads_at_once_under_the_usual_descriptor_limit(runtime_folder):
    assert "Warning" not in run_script(PRELUDE + CROWD, runtime_folder).stderr


def test_calls_that_wait_for_each_other_across_threads_do_not_hang(server, tmp_path):
    code = """
import resource
from concurrent.futures import ThreadPoolExecutor
resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))  # room for 12 callers at a time
reading = threading.Barrier(13)

class Lazy:
    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
    def __getitem__(self, index):
        reading.wait()
        return self.values[index]

with ThreadPoolExecutor(13) as threads:
    list(threads.map(lambda value: call(value, Lazy, timeout=2), range(13)))
"""
    shift(server.address)
    run_script(PRELUDE + code, tmp_path)


def test_the_longest_timeouts(server, tmp_path):
    code = "call(timeout=sys.maxsize); call(timeout=1e29); print(augd.status(timeout=float('inf'))['pid'])"
    assert int(run_script(PRELUDE + code, tmp_path).stdout) == server.process.pid
    with pytest.raises(augd.InvalidInput, match="timeout must be"):
        augd.status(timeout=float("nan"))


# Suspending for a day takes too long, so the clock is put forward as the program resumes.
SUSPENDED = """
import time
real, skipped = time.monotonic, 0
time.monotonic = lambda: real() + skipped
def resumed(*_):
    global skipped
    skipped += 86400
    print("resumed", flush=True)
signal.signal(signal.SIGCONT, resumed)
"""


def suspend_and_resume(client, server):
    for pid in (client.pid, server):
        os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: psutil.Process(client.pid).status() == psutil.STATUS_STOPPED)
    client.send_signal(signal.SIGCONT)
    assert client.stdout.readline() == "resumed\n"
    time.sleep(0.3)  # the client wakes first, and finds no reply
    os.kill(server, signal.SIGCONT)


def test_both_ends_are_suspended_past_the_timeout_during_a_request(start_faulty, faults):
    server = start_faulty()
    code = PRELUDE + SUSPENDED + "from tests.support.traffic import blur; blur(sys.argv[1])"
    with program(code, server.address) as client:
        with faults.holding():
            wait_until(faults.is_held)
            suspend_and_resume(client, server.process.pid)
        assert client.wait(60) == 0


def test_both_ends_are_suspended_past_the_timeout_as_the_private_server_starts(runtime_folder, faults):
    stop = "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)"
    with program(PRELUDE + SUSPENDED + "call()", **faults.for_private_server(stop)) as client:
        children = psutil.Process(client.pid).children
        (server,) = wait_until(lambda: [each for each in children() if each.status() == psutil.STATUS_STOPPED])
        suspend_and_resume(client, server.pid)
        assert client.wait(60) == 0
    wait_until(lambda: has_exited(server.pid))


@pytest.mark.parametrize("threads", [1, 3])
def test_small_calls_give_back_the_shared_memory_of_large_ones(threads):
    together = threading.Barrier(threads)

    class Large:
        shape, dtype = (2000, 2000), np.dtype("uint8")

        def __getitem__(self, index):
            together.wait(60)  # so each thread has a connection of its own
            return np.ones(self.shape, self.dtype)[index]

    with Server() as server:
        pipeline = augd.Pipeline([augd.Brightness(2)], axes="YX", server=server.address)
        batches = [threading.Thread(target=pipeline.batch, args=([Large(), Large()],)) for _ in range(threads)]
        for step in (threading.Thread.start, threading.Thread.join):
            for batch in batches:
                step(batch)
        assert server.status()["memory"]["shared"] > threads * 2 * 20e6
        for _ in range(200):
            assert pipeline(np.ones((100, 100), "float32"))[0, 0] == 2
        wait_until(lambda: server.status()["memory"]["shared"] < 1e6, 10, "the memory to be given back")
        assert pipeline.batch([np.ones((2000, 2000), "uint8")] * 2)[1].min() == 2
