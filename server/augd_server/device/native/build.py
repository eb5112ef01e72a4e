"""Compiles the kernel library with the clang and linker in the `ziglang` package, which serve every target."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from ...kernels import profiles, programs
from . import library

_ZIG = (sys.executable, "-m", "ziglang")
# Kernels read one buffer as many types, and their index arithmetic on wild plans may wrap before it is clamped.
_FLAGS = ("-O3", "-w", "-fno-strict-aliasing", "-fwrapv", "-fno-stack-protector", "-fno-math-errno")
_LIBC = "memcpy", "memmove", "memset"  # the little that the compiler may call


def build(target: library.Platform, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        tools, units = _Tools(target, Path(scratch)), _units(target)
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            objects = list(threads.map(tools.compile, map(str, range(len(units))), units))
        linked = tools.folder / target.file_name
        # Each linker fails on a call that it cannot find, such as a built-in that fell back to libm.
        {"linux": _link_elf, "windows": _link_dll, "macos": _link_dylib}[target.system](tools, objects, linked)
        # A running server may have the old file mapped, so it is replaced and never written into.
        partial = destination.with_name(f"{os.getpid()}-{destination.name}")
        partial.write_bytes(linked.read_bytes())
        try:
            partial.replace(destination)
        except PermissionError:
            partial.unlink()
            sys.exit(f"Cannot replace {destination}. On Windows, stop the servers that use it first: `augd stop`.")


class _Tools(NamedTuple):
    target: library.Platform
    folder: Path

    def zig(self, *arguments: str | Path, source: str = "") -> None:
        # The user's home may be read-only.
        variables = os.environ | dict.fromkeys(["ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"], str(self.folder))
        subprocess.run([*_ZIG, *arguments], input=source.encode(), env=variables, check=True)

    def compile(self, name: str, unit: tuple[list[str], str]) -> Path:
        flags, source = unit
        output, position = self.folder / f"{name}.o", [] if self.target.system == "windows" else ["-fPIC"]
        self.zig(
            "clang", "-target", self.target.triple, *_FLAGS, *position, *flags, "-c", "-", "-o", output, source=source
        )
        return output

    def stand_in(self, *functions: str) -> Path:
        """An object with empty functions, to link against in place of the system's library."""
        return self.compile("stand-in", (["-x", "c"], "".join(f"void {name}() {{}}" for name in functions)))


def _link_elf(tools: _Tools, objects: list[Path], linked: Path) -> None:
    libc = tools.folder / "libc.so"
    tools.zig("ld.lld", "-shared", "-soname=libc.so.6", tools.stand_in(*_LIBC), "-o", libc)
    tools.zig("ld.lld", "-shared", "-z", "defs", "-z", "noexecstack", "-Bsymbolic", *objects, libc, "-o", linked)


def _link_dll(tools: _Tools, objects: list[Path], linked: Path) -> None:
    """ntdll has all that it calls, so it needs no C runtime."""

    def link(output: Path, exports: Iterable[str], *inputs: Path) -> None:
        tools.zig("lld-link", "-dll", "-noentry", f"-out:{output}", *(f"-export:{name}" for name in exports), *inputs)

    imports = *_LIBC, "__chkstk"
    link(tools.folder / "ntdll.dll", imports, tools.stand_in(*imports))
    uses_floats = tools.compile("floats", (["-x", "c"], "int _fltused;"))
    link(linked, tools.target.exports(), *objects, uses_floats, tools.folder / "ntdll.lib")


def _link_dylib(tools: _Tools, objects: list[Path], linked: Path) -> None:
    """zig's own linker knows libSystem, and adds the signature without which Apple's processors load nothing."""
    tools.zig("cc", "-target", tools.target.triple, "-shared", *objects, "-o", linked)


def _units(target: library.Platform) -> list[tuple[list[str], str]]:
    """The flags and source of each object."""
    launcher = ["-x", "c", "-ffreestanding", "-nostdinc", f"-march={target.levels[0]}"]
    atomics = ["-mno-outline-atomics"] if "aarch64" in target.triple else []
    launcher += [f'-DDIGEST="{library.digest()}"', *atomics]
    units = [(launcher, programs.joined([library.LAUNCHER]))]
    for profile in profiles.BY_NAME.values():
        for level in target.levels_of(profile):
            flags = ["-x", "cl", "-cl-no-stdinc", "-cl-std=CL1.2", f"-march={level}", *atomics]
            avx_512 = level == "x86-64-v4"
            flags += ["-mprefer-vector-width=512", "-mavx512vbmi"] if avx_512 else []
            flags.append(f"-DPREFIX={library.symbol_prefix(profile, level)}")
            units += [
                (
                    [*flags, *program.macros(profile, avx_512)],
                    programs.joined(library.HEADERS) + program.source(profile),
                )
                for program in programs.PROGRAMS
            ]
    return units
