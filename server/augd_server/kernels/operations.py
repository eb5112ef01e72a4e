"""The table of pointwise operations, read from the headings in `FILES`.

It is what requests are validated against, what `welcome` advertises, and what the kernel dispatches on.
"""

import re
from pathlib import Path

_HEADING = re.compile(r"^OPERATION\((\w+), row\((.*?)\), reads\((.*?)\)\)", re.MULTILINE)
FILES = ("operations", "scaling", "artefacts", "synthesis")
_SOURCE = "".join(Path(__file__).with_name(f"{stem}.cl").read_text("utf-8") for stem in FILES)


def _signature(row: str, reads: str) -> tuple[int, int, tuple[str, ...]]:
    fixed = repeated = 0
    for any_number, length in re.findall(r"\w+(\[\])?(?:\[(\d+)\])?", row):
        if any_number:
            repeated = int(length or 1)
        else:
            fixed += int(length or 1)
    return fixed, repeated, tuple(re.findall(r"\w+", reads))


# Each is a `validation.Signature`, as a plain tuple: the package's build reads this, and has no msgspec.
SIGNATURES = {name: _signature(row, reads) for name, row, reads in _HEADING.findall(_SOURCE)}
# What the others make of a value is the same wherever it lies.
_BODY = re.compile(r"^OPERATION\((\w+)(.*?)(?=^\w|\Z)", re.MULTILINE | re.DOTALL)
POSITIONAL = frozenset(name for name, body in _BODY.findall(_SOURCE) if re.search(r"\bplace\b", body))
# These read what lies under each voxel in their first array. Those that are pairing need its position for nothing else.
_LOOKING_UNDER = re.compile(r"\b(row_under|find_inside)\(.*?;")
READING_UNDER = frozenset(name for name, body in _BODY.findall(_SOURCE) if _LOOKING_UNDER.search(body))
PAIRING = POSITIONAL - {
    name for name, body in _BODY.findall(_SOURCE) if re.search(r"\bplace\b", _LOOKING_UNDER.sub("", body))
}
NUMBERS = {name: number for number, name in enumerate(SIGNATURES)}
EACH_OPERATION = "#define EACH_OPERATION(DO) " + " ".join(f"DO({n}, {name})" for name, n in NUMBERS.items()) + "\n"
