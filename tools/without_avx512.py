"""Takes `-m MODULE ARGUMENTS...` as Python does, and gives a server the AVX2 kernels. qemu would take minutes."""

import runpy
import sys
from unittest import mock

from augd_server.device.native import library

if __name__ == "__main__":
    target = library.TARGETS["linux-x86_64"]
    del sys.argv[:2]
    with mock.patch.dict(library.TARGETS, {target.name: target._replace(levels=target.levels[:3])}):
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
