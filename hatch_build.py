"""Compiles the CPU kernels into each wheel. Run by itself, it brings a checkout's up to date.

AUGD_BUILD_TARGET names another platform than this one, such as linux-aarch64.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

sys.path.insert(0, str(Path(__file__).parent / "server"))

from augd_server.device.native import library
from augd_server.device.native.build import build


def _target() -> library.Platform | None:
    """None on a platform that has no CPU kernels, where augd serves from OpenCL."""
    named = os.environ.get("AUGD_BUILD_TARGET")
    if named and named not in library.TARGETS:
        sys.exit(f"AUGD_BUILD_TARGET must be one of {', '.join(library.TARGETS)}, not {named!r}")
    return library.TARGETS.get(named or library.host_name())


def _build_in_place(target: library.Platform) -> None:
    if not library.is_current(path := library.FOLDER / target.file_name):
        build(target, path)


class KernelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        if (target := _target()) is None:
            return
        if version == "editable":
            _build_in_place(target)
            return
        if not library.is_current(path := library.FOLDER / target.file_name):
            build(target, path := Path(self._scratch.name, target.file_name))
        build_data["force_include"][str(path)] = f"augd_server/device/native/{target.file_name}"
        build_data.update(pure_python=False, tag=f"py3-none-{target.wheel_tag}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


if __name__ == "__main__" and (target := _target()):
    _build_in_place(target)
