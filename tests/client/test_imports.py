"""What a client loads."""

from tests.support.servers import run_script


def test_a_client_loads_neither_opencl_nor_torch(server, tmp_path):
    code = """
import sys, numpy, augd
from tests.support.systems import has_loaded_opencl
augd.Pipeline([augd.Rotate()], axes="YX")(numpy.ones((9, 9)))
print([name for name in ("pyopencl", "torch", "augd_server", "scipy", "PIL") if name in sys.modules])
print(has_loaded_opencl())
import pyopencl
print(has_loaded_opencl())
"""
    assert run_script(code, tmp_path).stdout.split() == ["[]", "False", "True"]


def test_importing_augd_leaves_heavy_modules_for_their_first_use(tmp_path):
    code = """
import sys, numpy
before = set(sys.modules)
import augd
print(sorted({"zmq", "hashlib", "subprocess", "cloudpickle"} & sys.modules.keys() - before))
"""
    assert run_script(code, tmp_path).stdout.split() == ["[]"]
