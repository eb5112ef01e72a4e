"""A child that holds shared arrays, in a module that is quick to spawn."""

import contextlib
import multiprocessing
import os

from augd._planning.job_builder import Input
from augd._sharing import pools
from augd._system import sealed_memory  # noqa: F401  The real one, for tests that replace it.
from tests.support.systems import WINDOWS


def count_copies(monkeypatch):
    sizes, write = [], Input.write
    monkeypatch.setattr(Input, "write", lambda *arguments: sizes.append(arguments[-1].size) or write(*arguments))
    return sizes


def identity_of(descriptor):
    return descriptor.name if WINDOWS else os.fstat(descriptor).st_ino


def hold(held, kept, pipe):
    pipe.send(identity_of(pools.locate(held[0])[0].descriptor))
    while command := pipe.recv():
        if command == "drop":
            held.clear()
        pipe.send(sum(int(array.sum()) for array in held))


@contextlib.contextmanager
def child(method, held):
    """Gives the pipe on which to `ask` it. The first array must reach it as shared memory."""
    context = multiprocessing.get_context(method)
    ours, theirs = context.Pipe()
    process = context.Process(target=hold, args=(held, None, theirs), daemon=True)
    process.start()
    theirs.close()
    try:
        ours.recv()
        yield ours
    finally:
        process.kill()
        process.join()


def ask(pipe, command):
    pipe.send(command)
    assert pipe.poll(60)
    return pipe.recv()
