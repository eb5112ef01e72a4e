"""A child that holds shared arrays, in a module that is quick to spawn."""

import os

from augd._sharing import pools
from augd._system import sealed_memory  # noqa: F401  The real one, for tests that replace it.


def hold(held, kept, pipe):
    pipe.send(os.fstat(pools.locate(held[0])[0].descriptor).st_ino)
    while command := pipe.recv():
        if command == "drop":
            held.clear()
        pipe.send(sum(int(array.sum()) for array in held))


def ask(pipe, command):
    pipe.send(command)
    assert pipe.poll(60)
    return pipe.recv()
