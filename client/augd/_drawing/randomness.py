"""Where each draw's random numbers come from."""

import multiprocessing
import operator
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from .. import _environment, _hydra, _system
from .._forking import preload

# Process-wide, because a count kept on a pipeline would start again in every pickled copy.
# Each runs over a range, which gives no two threads the same number, and can say how far it has come.
_counts: dict[int, Iterator[int]] = {}
_NUMBERS = range(sys.maxsize)
_unseeded = threading.local()
# A bare os.fork leaves multiprocessing's identity as it was, so children are told apart by their birth order.
_forks = 0
_lineage: list[tuple[tuple[int, ...], int]] = []


def generator(seed: int | None, key: Any) -> "np.random.Generator":
    preload("numpy.random")
    if key is None and seed is None:
        # Nothing has to repeat, so the thread's own stream goes on: seeding one costs a tenth of a small draw.
        if not hasattr(_unseeded, "generator"):
            _unseeded.generator = np.random.default_rng()
        stream: np.random.Generator = _unseeded.generator
        return stream
    return np.random.Generator(np.random.PCG64(entropy_of(seed or 0, key)))


def entropy_of(seed: int, key: Any) -> int:
    return next_entropy(seed) if key is None else digest("keyed", seed, parse_key(key))


def next_entropy(seed: int, *context: object) -> int:
    """For a seeded draw without a key. It is new at every call, and the same when the program runs again."""
    count = next(_counts.setdefault(seed, iter(_NUMBERS)))
    return digest("unkeyed", seed, rank_name(), process_place(), count, *context)


def draws_made(seed: int) -> int:
    """How many of those this process has made."""
    return len(_NUMBERS) - operator.length_hint(_counts.get(seed, _NUMBERS))


def set_draws_made(seed: int, count: int) -> None:
    _counts[seed] = iter(_NUMBERS[count:])


def digest(*parts: object) -> int:
    """128 bits from values with a stable repr. Keyed draws depend on it, so it is the same in every release."""
    preload("hashlib")  # on first use: it loads OpenSSL, which would be a quarter of the memory of `import augd`
    import hashlib

    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=16).digest(), "little")


def parse_key(key: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, key if isinstance(key, tuple | list) or _hydra.is_list(key) else (key,)))
    except TypeError:
        raise InvalidInput(f"key must be an int or a tuple of ints, such as (epoch, index), not {key!r}") from None


def rank_name() -> str:
    """What tells this rank from the job's others, on any host."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is not None and distributed.is_available() and distributed.is_initialized():
        return str(distributed.get_rank())
    if rank := _environment.variable("RANK"):
        return rank
    # None of these is enough alone: Lightning can start several ranks in one SLURM task, and on several hosts.
    names = ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "NODE_RANK", "LOCAL_RANK")
    values = [value for value in map(_environment.variable, names) if value] or ["0"]
    return values[0] if len(set(values)) == 1 else ",".join(values)


def under_ray() -> bool:
    """Whether this is a worker of Ray's, or a process that one started."""
    return "RAY_RAYLET_PID" in os.environ


def process_place() -> tuple[object, ...]:
    """What tells this process from the program's others, and is the same when the program runs again."""
    identity = _identity()
    forks = tuple(order for forked_as, order in _lineage if forked_as == identity)
    loading = sys.modules.get("torch.utils.data")
    worker = loading.get_worker_info() if loading is not None else None
    # A worker's own number counts every process started before it, which its seed does not.
    place = (identity, forks) if worker is None else (identity[:-1], forks, "worker", worker.seed)
    # Each of Ray's workers is a main process, and nothing that tells them apart would repeat in another run.
    # The authkey is random in each, and their children inherit it.
    return (*place, multiprocessing.current_process().authkey.hex()) if under_ray() else place


def _identity() -> tuple[int, ...]:
    return tuple(multiprocessing.current_process()._identity)


def _before_fork() -> None:
    global _forks
    _forks += 1


def _after_fork() -> None:
    _counts.clear()
    vars(_unseeded).clear()
    _lineage.append((_identity(), _forks))


_system.on_fork(before=_before_fork, after_in_child=_after_fork)
