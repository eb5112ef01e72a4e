"""Warnings that come once in a program, however many workers it has, and point at the user's own line."""

import atexit
import contextlib
import functools
import hashlib
import multiprocessing
import os
import sys
import sysconfig
import warnings
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from augd_protocol import addresses
from augd_protocol.errors import AugdError

_AUGD = os.path.dirname(__file__) + os.sep
_LONGEST_FILTER = 40


class AugdWarning(UserWarning):
    """Something that augd can run, but that is probably not what was meant."""

    __module__ = "augd"


class SourceLine(NamedTuple):
    file: str
    number: int
    module: str


_blamed: ContextVar[SourceLine | None] = ContextVar("blamed", default=None)
_is_silenced = ContextVar("is_silenced", default=False)
# Each warning given, with the filters then in force: a new `catch_warnings` block sees it again.
_given: dict[tuple[Hashable, SourceLine], object] = {}


def users_line() -> SourceLine:
    """The innermost line on the stack that is in no installed library, or else the innermost outside augd."""
    outside = []
    frame = sys._getframe(1)
    while frame is not None:
        file = frame.f_code.co_filename
        # A dataclass's generated __init__ has no file of its own.
        if not file.startswith(_AUGD) and (file, frame.f_code.co_name) != ("<string>", "__init__"):
            outside.append(SourceLine(file, frame.f_lineno, frame.f_globals.get("__name__", "")))
        frame = frame.f_back  # type: ignore[assignment]
    own = [line for line in outside if not line.file.startswith(_libraries())]
    return (own or outside or [SourceLine(__file__, 1, __name__)])[0]


@functools.cache
def _libraries() -> tuple[str, ...]:
    """Cached, since a program that has been warned asks on every call."""
    return ("<frozen", *(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")))


@contextlib.contextmanager
def blaming(line: SourceLine | None) -> Iterator[None]:
    """For code that a library calls, where the user's line is not on the stack."""
    token = _blamed.set(line)
    try:
        yield
    finally:
        _blamed.reset(token)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def warn(cause: Hashable, message: str) -> None:
    """Warns once for each `cause`, a value with a stable repr. `message` says what is wrong and how to fix it."""
    if _is_silenced.get():
        return
    line = _blamed.get() or users_line()
    if _given.get((cause, line)) is warnings.filters:
        return
    mark = hashlib.sha256(repr((cause, line.file, line.number)).encode()).hexdigest()
    if multiprocessing.parent_process() is None or mark not in _given_by_others():
        text = f"{message} To silence this: warnings.filterwarnings('ignore', {_pattern(message)!r})"
        warnings.warn_explicit(text, AugdWarning, line.file, line.number, line.module)
        _tell_others(mark)
    _given[cause, line] = warnings.filters


def _pattern(message: str) -> str:
    """A regular expression for the start of a message, with no backslashes to read."""
    return "".join(each if each.isalnum() or each in " _=," else "." for each in message[:_LONGEST_FILTER]).rstrip()


def _journal() -> Path:
    """Workers are new in each epoch, so a file remembers for them. They all inherit the program's authkey."""
    program = hashlib.sha256(bytes(multiprocessing.current_process().authkey)).hexdigest()[:16]
    return addresses.runtime_folder() / f"warned-{program}"


def _given_by_others() -> list[str]:
    with contextlib.suppress(OSError):
        return _journal().read_text().split()
    return []


def _tell_others(mark: str) -> None:
    with contextlib.suppress(OSError, AugdError):  # the warning then only comes more often
        addresses.own_runtime_folder()
        with _journal().open("a") as journal:
            print(mark, file=journal)


@atexit.register
def _remove_journal() -> None:
    if multiprocessing.parent_process() is None:
        with contextlib.suppress(OSError):
            _journal().unlink()
