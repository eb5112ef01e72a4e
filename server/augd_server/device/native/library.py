"""What the kernel library holds for each platform, and whether a file is that library."""

import hashlib
import platform
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

from ...kernels import profiles, programs

FOLDER = Path(__file__).parent
HEADERS = (FOLDER / "prelude.h", FOLDER / "vector_math.h", FOLDER / "masked_lanes.h")
LAUNCHER = FOLDER / "launch.c"
_SUFFIXES = {"linux": "so", "windows": "dll", "macos": "dylib"}
_X86_64 = "x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"


class Platform(NamedTuple):
    name: str
    triple: str
    wheel_tag: str
    levels: tuple[str, ...]  # instruction sets, numbered as augd_level() in launch.c does

    @property
    def file_name(self) -> str:
        return f"kernels-{self.name}.{_SUFFIXES[self.system]}"

    @property
    def system(self) -> str:
        return self.name.partition("-")[0]

    def levels_of(self, profile: profiles.Profile) -> tuple[str, ...]:
        """The GPU profile runs here only to be tested, so one build of it will do."""
        return self.levels if profile is profiles.CPU else self.levels[:1]

    def exports(self) -> list[str]:
        """All that the server looks up."""
        prefixes = [symbol_prefix(each, level) for each in profiles.BY_NAME.values() for level in self.levels_of(each)]
        return [
            "augd_digest",
            "augd_level",
            "augd_run",
            *(start + name for start in prefixes for name in programs.BY_KERNEL),
        ]


def _linux(machine: str, *levels: str) -> Platform:
    tag = f"manylinux_2_17_{machine}.musllinux_1_1_{machine}"
    return Platform(f"linux-{machine}", f"{machine}-linux-gnu", tag, levels)


TARGETS = {
    target.name: target
    for target in (
        _linux("x86_64", *_X86_64),
        _linux("aarch64", "armv8-a"),
        Platform("windows-x86_64", "x86_64-windows-msvc", "win_amd64", _X86_64),
        Platform("macos-arm64", "aarch64-macos.11.0", "macosx_11_0_arm64", ("armv8-a",)),
        Platform("macos-x86_64", "x86_64-macos.11.0", "macosx_11_0_x86_64", _X86_64),
    )
}


def host_name() -> str:
    if sys.platform == "win32":
        # Python's processor, which Windows on Arm may be emulating.
        return sysconfig.get_platform().replace("win-amd64", "windows-x86_64")
    return f"{sys.platform.replace('darwin', 'macos')}-{platform.machine()}" + ("" if sys.maxsize > 2**32 else "-32bit")


def symbol_prefix(profile: profiles.Profile, level: str) -> str:
    return f"augd_{profile.name}_{level.replace('-', '_')}_"


def digest() -> str:
    """Of all that goes into a library, which carries it."""
    ours = programs.joined([*HEADERS, LAUNCHER, Path(__file__), FOLDER / "build.py"])
    kernels = "".join(map(programs.digest, profiles.BY_NAME.values()))
    return hashlib.sha256((ours + kernels).encode()).hexdigest()


def is_current(path: Path) -> bool:
    return path.is_file() and digest().encode() in path.read_bytes()
