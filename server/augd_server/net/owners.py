"""The processes that a private server lives for."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

_POLL_SECONDS = 0.25


class Owners:
    def __init__(self, on_all_gone: Callable[[], None]) -> None:
        self._on_all_gone = on_all_gone
        self._loop = asyncio.get_running_loop()
        self._alive: set[int] = set()

    def add(self, pid: int) -> None:
        if pid in self._alive:
            return
        self._alive.add(pid)
        try:
            pidfd = os.pidfd_open(pid)
        except (AttributeError, OSError):
            # Old kernels and some sandboxes have no pidfd. The process may also be gone already.
            self._poll(pid, _birth(pid))
        else:
            self._loop.add_reader(pidfd, self._exited, pid, pidfd)

    def _poll(self, pid: int, birth: str | None) -> None:
        if birth is not None and _birth(pid) == birth:
            self._loop.call_later(_POLL_SECONDS, self._poll, pid, birth)
        else:
            self._exited(pid, None)

    def _exited(self, pid: int, pidfd: int | None) -> None:
        if pidfd is not None:
            self._loop.remove_reader(pidfd)
            os.close(pidfd)
        self._alive.remove(pid)
        if not self._alive:
            self._on_all_gone()


def _birth(pid: int) -> str | None:
    """What tells this process from a later one with its number, or None if it has exited."""
    try:
        if not os.path.exists("/proc/self/stat"):
            os.kill(pid, 0)
            return ""
        state, *fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return None
    return None if state in "ZX" else fields[18]
