"""Real servers for tests, on sockets of their own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import augd

AUGD = [sys.executable, "-m", "augd_cli"]
ROOT = Path(__file__).parents[2]


def wait_until(condition, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return result


def has_exited(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def short_folder():
    """Socket paths end at 107 bytes, which pytest's own folders can pass."""
    return tempfile.TemporaryDirectory(prefix="augd-test-", dir="/tmp")


def environment(**variables):
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), os.environ.get("PYTHONPATH", "")])} | variables


def run_script(code, folder, timeout=200, **variables):
    """Runs a program of its own, as a file, since spawned workers import their parent's."""
    script = Path(folder, "program.py")
    script.write_text(code)
    result = subprocess.run(
        [sys.executable, script], env=environment(**variables), capture_output=True, text=True, timeout=timeout
    )
    assert result.returncode == 0, result.stderr
    return result


class Server:
    """`augd serve` in a child process, on an ipc address of its own. `command` stands in for `augd`."""

    def __init__(self, *flags, command=AUGD, **variables):
        self._folder = short_folder()
        self.path = Path(self._folder.name, "augd.sock")
        self.address = f"ipc://{self.path}"
        self.log = Path(self._folder.name, "log")
        self._command = [*command, "serve", "--bind", self.address, *flags]
        self._environment = environment(**variables)
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        if self.process is not None:
            self.kill()
        self._folder.cleanup()

    def start(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(self._command, env=self._environment, stdout=log, stderr=log)
        wait_until(self._is_up, 280, "the server to start")
        return self

    def _is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        with contextlib.suppress(augd.ServerUnavailable):
            return self.status()

    def status(self):
        return augd.status(self.address, timeout=30)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)
