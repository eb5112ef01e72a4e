"""The real server, laid bare for Oclgrind, which sees only accesses beyond a whole buffer.

Arenas get no spare room and are never reused. With OVERRUN or COLLIDE set, lowering has a deliberate bug.
"""

import os

from augd_cli import main
from augd_server.device import pool, transfer
from augd_server.lowering import table
from augd_server.selection import trial
from tests.support import faults


def _sabotage(change):
    pack = table.Placed.packed.fget
    table.Placed.packed = property(lambda array: pack(array._replace(place=change(array.place))))


if __name__ == "__main__":
    pool.Pool.take = lambda _, size, exactly: pool.Arena(size)
    pool.Pool.give_back = lambda *_: None
    transfer.STAGING_BYTES = 1024  # the race detector sweeps every buffer after every kernel
    if "OVERRUN" in os.environ:
        _sabotage(lambda place: place + 128)
    if "COLLIDE" in os.environ:
        _sabotage(lambda place: min(place, 256))  # the second output lands on the first
    trial.check = lambda *_, **__: None  # it takes minutes here, and in a child whose reports nobody reads
    faults.install()
    main(prog_name="augd")
