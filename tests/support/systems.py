"""What tests do differently on Windows, and the reasons to skip one there."""

import ctypes
import signal
import sys
from pathlib import Path

import psutil
import pytest

WINDOWS = sys.platform == "win32"
# The exit statuses of a process that psutil has killed, and of one that has called abort().
if WINDOWS:
    KILLED, ABORTED = signal.SIGTERM, 0xC0000409
else:
    KILLED, ABORTED = -signal.SIGKILL, -signal.SIGABRT


def not_on_windows(reason):
    return pytest.mark.skipif(WINDOWS, reason=reason)


needs_fork = not_on_windows("Windows cannot fork")
needs_memfd = not_on_windows("memfd is Linux's")
needs_unix_sockets = not_on_windows("a server on Windows has no Unix sockets")
needs_file_modes = not_on_windows("Windows has access lists in place of modes, users and groups")

QUICKEST_START = "spawn" if WINDOWS else "fork"


def with_method(method, *others):
    """A test's parameters, of which the first is a start method."""
    return pytest.param(method, *others, marks=needs_fork if "fork" in method else [])


def open_descriptors(pid=None):
    process = psutil.Process(pid)
    return process.num_handles() if WINDOWS else process.num_fds()


def has_loaded_opencl():
    if WINDOWS:
        return any("opencl" in name.lower() for name in _loaded_libraries())
    return "opencl" in Path("/proc/self/maps").read_text().lower()


def _loaded_libraries():
    kernel, modules, name = ctypes.WinDLL("kernel32"), (ctypes.c_void_p * 4096)(), ctypes.create_unicode_buffer(999)
    assert kernel.K32EnumProcessModules(
        ctypes.c_void_p(-1), modules, ctypes.sizeof(modules), ctypes.byref(ctypes.c_ulong())
    )
    for module in filter(None, modules):
        assert kernel.GetModuleFileNameW(ctypes.c_void_p(module), name, len(name))
        yield name.value


def leave_no_core_dump():
    if not WINDOWS:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
