"""The tables that Python reads out of the kernels' sources."""

import subprocess
import sys
from typing import get_args

import pytest

from augd_protocol import plan
from augd_server.kernels import operations, programs, records
from augd_server.lowering import warps


def test_every_struct_has_the_size_and_offsets_that_the_compiler_gives_it():
    checks = []
    for name, (_, _, fields) in records._STRUCTS.items():
        checks.append(f"sizeof({name}) == {records.size_of(name)}")
        checks += [f"__builtin_offsetof({name}, {field}) == {offset}" for field, (offset, _) in fields.items()]
    source = "typedef unsigned uint; typedef unsigned long ulong;\n" + programs.joined(
        [programs.SOURCES / "records.cl"]
    )
    source += "".join(f'_Static_assert({check}, "");\n' for check in checks)
    assert len(checks) > 50
    pytest.importorskip("ziglang")
    subprocess.run(
        [sys.executable, "-m", "ziglang", "clang", "-fsyntax-only", "-x", "c", "-"], input=source.encode(), check=True
    )


def test_a_field_that_is_forgotten_or_misspelt_is_an_error():
    with pytest.raises(TypeError, match="count"):
        records.packer("Groups")(stride=1)


def test_every_name_on_the_wire_has_a_number():
    assert set(records.numbered("Dtype")) == set(plan.ITEMSIZE)
    assert set(warps.BORDERS) == set(get_args(plan.Border))
    assert set(records.numbered("Method")) == {"copy", *get_args(plan.Method)}


def test_every_heading_is_read():
    assert programs.joined(programs.SOURCES.glob("*.cl")).count("\nOPERATION(") == len(operations.SIGNATURES)
    assert [operations.SIGNATURES[name] for name in ("bias", "erase", "restore", "mask")] == [
        (20, 0, ()),
        (1, 6, ()),
        (0, 0, ("statistics", "statistics")),
        (0, 0, ("array",)),
    ]
