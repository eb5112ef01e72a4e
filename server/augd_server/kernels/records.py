"""The enums and structs of records.cl, for Python: `numbered(enum)`, and `packer(struct)(field=value, ...)`."""

import re
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

_SOURCE = re.sub(r"//.*", "", Path(__file__).with_suffix(".cl").read_text("utf-8"))
_NUMBERS = {"int": "i", "uint": "I", "float": "f", "long": "q", "ulong": "Q"}
ABSENT = b""  # stands for any struct, as zeros


class _Type(NamedTuple):
    code: str  # as `struct` spells it
    size: int
    alignment: int


class _Struct(NamedTuple):
    type: _Type
    format: str
    fields: dict[str, tuple[int, bool]]  # each one's offset, and whether it is an array


def numbered(enum: str) -> dict[str, int]:
    """Each member's number, by its name in lower case."""
    [members] = re.findall(rf"enum {enum} {{(.*?)}}", _SOURCE, re.DOTALL)
    return {name.strip().lower(): number for number, name in enumerate(members.split(","))}


def packer(name: str) -> Callable[..., bytes]:
    """A function that takes every field by name. An array is a sequence, and a struct is its bytes."""
    _, format, fields = _STRUCTS[name]
    values = ", ".join(f"*{field}" if is_array else field for field, (_, is_array) in fields.items())
    # Generated, as a dataclass's methods are, because a request packs dozens of these.
    source = f"def packed(*, {', '.join(fields)}):\n try: return quickly({values})\n"
    source += f" except OverflowError: return pack(format, {values})"
    names: dict[str, Any] = {"quickly": struct.Struct(format).pack, "pack": pack, "format": format}
    exec(source, names)
    function: Callable[..., bytes] = names["packed"]
    return function


def pack(format: str, *values: Any) -> bytes:
    """Narrows a number too large for float32 to infinity, where `struct` may raise."""
    try:
        return struct.pack(format, *values)
    except OverflowError:
        with np.errstate(over="ignore"):
            return struct.pack(format, *(np.float32(each) if isinstance(each, float) else each for each in values))


def size_of(name: str) -> int:
    return _STRUCTS[name].type.size


def _read_structs() -> dict[str, _Struct]:
    types = {name: _Type(code, struct.calcsize(code), struct.calcsize(code)) for name, code in _NUMBERS.items()}
    structs = {}
    for body, name in re.findall(r"typedef struct {(.*?)} (\w+);", _SOURCE, re.DOTALL):
        format, fields, size, alignment = "<", {}, 0, 1
        for type_name, declarators in re.findall(r"(\w+) ([^;]+);", body):
            member = types[type_name]
            for field, length in re.findall(r"(\w+)(?:\[(\d+)\])?", declarators):
                gap, count = -size % member.alignment, int(length or 1)
                format += "x" * gap + member.code * count
                fields[field] = size + gap, bool(length)
                size += gap + member.size * count
                alignment = max(alignment, member.alignment)
        gap = -size % alignment
        types[name] = _Type(f"{size + gap}s", size + gap, alignment)
        structs[name] = _Struct(types[name], format + "x" * gap, fields)
    return structs


_STRUCTS = _read_structs()
