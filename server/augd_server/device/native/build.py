"""Compiles the kernel library with the clang and linker in the `ziglang` package, which serve every target."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ...kernels import profiles, programs
from . import library

_ZIG = (sys.executable, "-m", "ziglang")
# Kernels read one buffer as many types, and their index arithmetic on wild plans may wrap before it is clamped.
_FLAGS = ("-O3", "-fPIC", "-w", "-fno-strict-aliasing", "-fwrapv", "-fno-stack-protector", "-fno-math-errno")
# Stands in, while linking, for the little that the compiler may call. Every glibc and musl has these.
_LIBC = "void memcpy() {} void memmove() {} void memset() {}"


def build(target: library.Target, destination: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        # The user's home may be read-only.
        variables = os.environ | {"ZIG_GLOBAL_CACHE_DIR": scratch, "ZIG_LOCAL_CACHE_DIR": scratch}

        def zig(*arguments: str, source: str = "") -> None:
            subprocess.run([*_ZIG, *arguments], input=source.encode(), env=variables, check=True)

        def compile_unit(number: int, unit: tuple[list[str], str]) -> str:
            flags, source = unit
            output = str(folder / f"{number}.o")
            zig("clang", "-target", target.triple, *_FLAGS, *flags, "-c", "-", "-o", output, source=source)
            return output

        units = _units(target)
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            objects = list(threads.map(compile_unit, range(len(units)), units))
        linked = folder / target.file_name
        libc = str(folder / "libc.so")
        zig("ld.lld", "-shared", "-soname=libc.so.6", compile_unit(len(units), (["-x", "c"], _LIBC)), "-o", libc)
        # With `-z defs`, a built-in that fell back to a call into libm fails here, and not on a user's machine.
        zig("ld.lld", "-shared", "-z", "defs", "-z", "noexecstack", "-Bsymbolic", *objects, libc, "-o", str(linked))
        # A running server may have the old file mapped, so it is replaced and never written into.
        partial = destination.with_name(f"{os.getpid()}-{destination.name}")
        partial.write_bytes(linked.read_bytes())
        partial.replace(destination)


def _units(target: library.Target) -> list[tuple[list[str], str]]:
    """The flags and source of each object."""
    launcher = ["-x", "c", "-ffreestanding", "-nostdinc", f"-march={target.levels[0]}"]
    atomics = ["-mno-outline-atomics"] if "aarch64" in target.name else []
    launcher += [f'-DDIGEST="{library.digest()}"', *atomics]
    units = [(launcher, programs.joined([library.LAUNCHER]))]
    for profile in profiles.BY_NAME.values():
        for level in target.levels_of(profile):
            flags = ["-x", "cl", "-cl-no-stdinc", "-cl-std=CL1.2", f"-march={level}", *atomics]
            flags.append(f"-DPREFIX={library.symbol_prefix(profile, level)}")
            units += [
                ([*flags, *program.macros(profile)], programs.joined(library.HEADERS) + program.source(profile))
                for program in programs.PROGRAMS
            ]
    return units
