"""Who imports whom."""

import ast

import pytest

from tests.support.servers import ROOT, run_script


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("client", {"augd_server", "augd_cli", "pyopencl"}),
        ("server", {"augd", "augd_cli", "pickle"}),
        ("protocol", {"augd", "augd_server", "augd_cli", "zmq", "socket", "pyopencl", "pickle"}),
    ],
)
def test_the_parts_stay_apart(folder, forbidden):
    imported = set()
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                imported.add(node.module.partition(".")[0])
    assert "msgspec" in imported
    assert not imported & forbidden


def test_a_client_loads_neither_opencl_nor_torch(server, tmp_path):
    code = """
import sys, numpy, augd
augd.Pipeline([augd.Rotate()], axes="YX")(numpy.ones((9, 9)))
print([name for name in ("pyopencl", "torch", "augd_server", "scipy", "PIL") if name in sys.modules])
print("opencl" in open("/proc/self/maps").read().lower())
"""
    assert run_script(code, tmp_path).stdout.split() == ["[]", "False"]
