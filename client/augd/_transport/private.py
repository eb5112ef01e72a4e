"""Starts the program's private server. It belongs to the program, and no pipeline knows of it."""

import contextlib
import json
import logging
import multiprocessing
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from augd_protocol import addresses
from augd_protocol.errors import BY_NAME, DeviceError, InvalidInput, ServerUnavailable

from .. import _environment, _system
from .._forking import no_forks, preload
from .endpoint import Endpoint, reach
from .request import Deadline

log = logging.getLogger("augd")

_CHOOSE_THE_DEVICE = (
    "AUGD_DEVICE",
    "AUGD_PROFILE",
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)
_USAGE_STATUS = 2
_PAUSE = 0.005


def find() -> Endpoint | None:
    endpoint = reach(_address(), f"This program's private server logs to {_file('log')}")
    return None if endpoint.side is None else endpoint._replace(owner=_owner())


def start(deadline: Deadline) -> Endpoint:
    with _start_lock(deadline):
        deaths = 0
        while (endpoint := find()) is None:
            status = _launch(deadline)
            if status is None:
                _pause(deadline)
                continue
            # Once may be someone's kill; twice is the server's own doing.
            deaths += 1
            said = _file("log").read_text("utf-8", "replace").strip()[-1500:]
            if status == _USAGE_STATUS:
                raise InvalidInput(f"a variable for the private server is wrong: {said.splitlines()[-1]}")
            if deaths == 2:
                raise DeviceError(
                    f"the private server died as it started (status {status}). Run `augd doctor`.\n{said}"
                )
        return endpoint


def _file(suffix: str) -> Path:
    preload("hashlib")
    import hashlib

    # Every process that multiprocessing starts inherits the authkey, however it is started.
    program = bytes(multiprocessing.current_process().authkey)
    device = repr([*map(os.environ.get, _CHOOSE_THE_DEVICE), _environment.local_rank()]).encode()
    return addresses.runtime_folder() / f"private-{hashlib.sha256(program + device).hexdigest()[:16]}.{suffix}"


def _address() -> str:
    return addresses.check_address(f"ipc://{_file('sock')}")


def _owner() -> int:
    """Workers come and go with each epoch, so they name their parent."""
    parent = multiprocessing.parent_process()
    if parent is None or parent.pid is None:
        return os.getpid()
    return parent.pid if _system.parent_is_alive(parent) else os.getpid()


def _pause(deadline: Deadline) -> None:
    if not deadline.pause(_PAUSE):
        raise _too_slow()


def _too_slow() -> ServerUnavailable:
    return ServerUnavailable(f"the private server did not start in time: raise `timeout`, or see {_file('log')}")


@contextlib.contextmanager
def _start_lock(deadline: Deadline) -> Iterator[None]:
    preload("filelock")  # only a process that finds no server should pay for it
    import filelock

    lock = filelock.FileLock(_file("start"))
    while True:
        try:
            lock.acquire(blocking=False)
            break
        except filelock.Timeout:
            if not deadline.pause():
                raise _too_slow() from None
    try:
        yield
    finally:
        lock.release()


def _launch(deadline: Deadline) -> int | None:
    """Starts a server and waits for its report. Returns its exit status if it died without one."""
    options = {
        "address": _address(),
        "owner": _owner(),
        "rank": _environment.device_rank(),
        "ranks": _environment.ranks_sharing_cores(),
        "log": _file("log"),
        "start-lock": _file("start"),
    }
    command = [sys.executable, "-P", "-m", "augd_server.private", *(f"--{k}={v}" for k, v in options.items())]
    # The server must find augd wherever this program did, but the script's own folder must not shadow a library.
    search = os.pathsep.join(map(os.path.abspath, sorted(sys.path, key=_own_folders().__contains__)))
    environment = os.environ | {"PYTHONPATH": search, "OPENBLAS_NUM_THREADS": "1", "PYTHONIOENCODING": "utf-8"}
    try:
        outcome = _system.start_server(command, environment, _file("log"), no_forks, deadline.next_wait)
    except TimeoutError:
        raise _too_slow() from None
    if isinstance(outcome, int):
        return outcome
    report = json.loads(outcome)
    if report["outcome"] == "failed":
        raise BY_NAME[report["error"]](report["message"])
    if report["outcome"] == "ready":
        _name_device(report["device"], report["only_cpu"])
    return None


def _own_folders() -> list[str]:
    """What Python may have put first in the path: the script's folder, or the one that `-m` was started in."""
    main, folders = sys.modules.get("__main__"), [""]
    with contextlib.suppress(OSError):  # it has been deleted
        folders.append(os.getcwd())
    if script := getattr(main, "__file__", None):
        module = getattr(getattr(main, "__spec__", None), "name", "")
        folders.append(str(Path(script).resolve().parents[module.count(".")]))
    return folders


def _name_device(device: str, only_cpu: bool) -> None:
    if only_cpu and os.environ.get("AUGD_DEVICE", "auto") == "auto":
        log.warning("augd: found no GPU, so it is running on %s. `augd doctor` says why.", device)
    else:
        log.info("augd: running on %s", device)
