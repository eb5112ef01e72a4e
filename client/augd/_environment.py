"""What the environment's variables say: which server to use, and this process's place in a job of several ranks."""

import os

from augd_protocol.errors import InvalidInput

from . import _system


def chosen_server(server: str | None) -> str | None:
    return server or os.environ.get("AUGD_SERVER") or (None if local_rank() is None else "private")


def local_rank() -> int | None:
    """The rank on this host under torchrun or Lightning, or None outside such a job."""
    return _number("LOCAL_RANK")


def device_rank() -> int:
    """Which of the host's devices is this rank's."""
    rank = local_rank()
    return (_number("SLURM_LOCALID") or 0) if rank is None else rank


def ranks_sharing_cores() -> int:
    """How many ranks divide the cores that this process may use."""
    if count := _number("LOCAL_WORLD_SIZE"):
        return count
    if local_rank() is None:
        return 1
    if world := _number("WORLD_SIZE"):
        if world == _number("SLURM_NTASKS") and _number("SLURM_CPUS_PER_TASK"):
            return 1  # each rank is a task, with cores of its own
        hosts = _number("GROUP_WORLD_SIZE") or _number("SLURM_NNODES") or 1
        return -(-world // hosts)
    # Lightning's ddp_spawn exports no count, but does export each rank's share of the cores.
    share = os.environ.get("OMP_NUM_THREADS", "")
    if "MASTER_PORT" in os.environ and share.isdecimal() and int(share) and (cores := _system.usable_cores()):
        return max(1, cores // int(share))
    return 1


def variable(name: str) -> str:
    """Scripts write -1 for a job that is not distributed."""
    value = os.environ.get(name, "").strip()
    return "" if value.startswith("-") else value


def _number(name: str) -> int | None:
    value = variable(name)
    if value and not value.isdecimal():
        raise InvalidInput(f"{name} must be a whole number, not {value!r}: correct it, or unset it")
    return int(value) if value else None
