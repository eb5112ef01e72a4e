"""What the kernel library holds for each platform, and whether a file is that library."""

import hashlib
import platform
import sys
from pathlib import Path
from typing import NamedTuple

from ...kernels import profiles, programs

FOLDER = Path(__file__).parent
HEADERS = (FOLDER / "prelude.h", FOLDER / "vector_math.h")
LAUNCHER = FOLDER / "launch.c"


class Target(NamedTuple):
    name: str
    triple: str
    wheel_tag: str
    levels: tuple[str, ...]  # instruction sets, numbered as augd_level() in launch.c does

    @property
    def file_name(self) -> str:
        return f"kernels-{self.name}.so"

    def levels_of(self, profile: profiles.Profile) -> tuple[str, ...]:
        """The GPU profile runs here only to be tested, so one build of it will do."""
        return self.levels if profile is profiles.CPU else self.levels[:1]


def _linux(machine: str, *levels: str) -> Target:
    tag = f"manylinux_2_17_{machine}.musllinux_1_1_{machine}"
    return Target(f"linux-{machine}", f"{machine}-linux-gnu", tag, levels)


TARGETS = {
    target.name: target
    for target in (_linux("x86_64", "x86-64", "x86-64-v2", "x86-64-v3"), _linux("aarch64", "armv8-a"))
}


def host_name() -> str:
    return f"{sys.platform}-{platform.machine()}" + ("" if sys.maxsize > 2**32 else "-32bit")


def symbol_prefix(profile: profiles.Profile, level: str) -> str:
    return f"augd_{profile.name}_{level.replace('-', '_')}_"


def digest() -> str:
    """Of all that goes into a library, which carries it."""
    ours = programs.joined([*HEADERS, LAUNCHER, Path(__file__), FOLDER / "build.py"])
    kernels = "".join(map(programs.digest, profiles.BY_NAME.values()))
    return hashlib.sha256((ours + kernels).encode()).hexdigest()


def is_current(path: Path) -> bool:
    return path.is_file() and digest().encode() in path.read_bytes()
