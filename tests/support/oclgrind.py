"""The real server, laid bare for Oclgrind, which sees only accesses beyond a whole buffer.

Arenas get no spare room and are never reused. With OVERRUN or COLLIDE set, lowering has a deliberate bug.
"""

import os

from augd_cli import main
from augd_server.device import pool, transfer
from augd_server.device.backend import Backend
from augd_server.device.opencl.device import OpenCLDevice
from augd_server.execution import placement
from augd_server.lowering import table
from augd_server.selection import transfers, trial
from tests.support import faults


def _sabotage(change):
    pack = table.Placed.packed.fget
    table.Placed.packed = property(lambda array: pack(array._replace(place=change(array.place))))


def _check_only_gather(info, profile, **_):
    """The whole trial takes minutes here, and in a child whose reports nobody reads."""
    if os.environ.keys() & {"OVERRUN", "COLLIDE"}:
        return  # the planted bug would stop the server from starting
    backend = Backend(OpenCLDevice(info, profile), profile, 1, 2**20)
    transfers.check_gather(backend, transfer.Channel(backend))


if __name__ == "__main__":
    pool.Pool.take = lambda _, size, exactly=False: pool.Arena(size)
    pool.Pool.give_back = lambda *_: None
    transfer.STAGING_BYTES = 1024  # the race detector sweeps every buffer after every kernel
    placement._WORTH_KEEPING = 0
    if "OVERRUN" in os.environ:
        _sabotage(lambda place: place + 128)
    if "COLLIDE" in os.environ:
        _sabotage(lambda place: min(place, 256))  # the second output lands on the first
    trial.check = _check_only_gather
    faults.install()
    main(prog_name="augd")
