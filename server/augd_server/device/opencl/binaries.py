"""Builds programs, and keeps them for drivers that do not. A file is whole or ignored, so there is no lock."""

import contextlib
import hashlib
import os
import warnings

import pyopencl as cl
from pyopencl.characterize import has_src_build_cache

from .environment import cache_folder

_DIGEST_BYTES = 32


def build(context: cl.Context, source: str, options: list[str]) -> cl.Program:
    [device] = context.devices
    if has_src_build_cache(device):
        return _built(cl.Program(context, source), options)
    setup = repr((device.name, device.driver_version, device.platform.version, source, options))
    path = cache_folder() / f"program-{hashlib.sha256(setup.encode()).hexdigest()[:32]}"
    with contextlib.suppress(OSError, cl.Error):
        kept = path.read_bytes()
        if hashlib.sha256(kept[_DIGEST_BYTES:]).digest() == kept[:_DIGEST_BYTES]:
            return _built(cl.Program(context, [device], [kept[_DIGEST_BYTES:]]), options)
    program = _built(cl.Program(context, source), options)
    with contextlib.suppress(OSError, cl.Error):
        [binary] = program.binaries
        partial = path.with_suffix(f".{os.getpid()}")
        partial.write_bytes(hashlib.sha256(binary).digest() + binary)
        partial.replace(path)
    return program


def _built(program: cl.Program, options: list[str]) -> cl.Program:
    # Drivers chatter in the build log of a good program.
    with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
        program.build(options)
    return program
