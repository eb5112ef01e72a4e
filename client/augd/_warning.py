"""Warnings, which point at the line that called augd."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from types import CodeType
from typing import Any

_AUGD = os.path.dirname(__file__) + os.sep
_LONGEST_FILTER = 40
_is_silenced = ContextVar("is_silenced", default=False)


class AugdWarning(UserWarning):
    """A `UserWarning` about something that augd can run, but that you probably did not mean.

    Python's filters apply as they do to any warning, and the message ends with the one that silences it. Of a
    DataLoader's workers, only the first warns. Spawned workers have only the filters that you set outside
    `if __name__ == "__main__":`.

    Examples:
        Make every warning an error, to be sure that a pipeline gives none:

        >>> import warnings
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("error", augd.AugdWarning)
        ...     augd.Pipeline([augd.Rotate()], axes="YX", border="wrap", targets=augd.Image(fill=1))
        Traceback (most recent call last):
        augd.AugdWarning: A fill is unused: ...
    """

    __module__ = "augd"


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Unlike `warnings.catch_warnings`, it leaves other threads alone."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def _worker_info() -> Any:
    loading = sys.modules.get("torch.utils.data")
    return loading and loading.get_worker_info()


def loader_worker() -> int | None:
    """This process's number among a DataLoader's workers."""
    return worker.id if (worker := _worker_info()) else None


def loader_workers() -> int:
    """How many its DataLoader has, if this process is one."""
    return worker.num_workers if (worker := _worker_info()) else 0


def warn(message: str) -> None:
    """`message` says what is wrong and how to fix it. Python shows each text once, so it must not vary by sample."""
    if _is_silenced.get() or loader_worker():
        return
    level, frame = 1, sys._getframe()
    while frame.f_back and (frame.f_code.co_filename.startswith(_AUGD) or _is_generated(frame.f_code)):
        level, frame = level + 1, frame.f_back
    # A regular expression for the start of the message, with no backslashes to read.
    start = message.partition("\n")[0][:_LONGEST_FILTER]
    pattern = "".join(each if each.isalnum() or each in " _=," else "." for each in start).rstrip()
    warnings.warn(f"{message} To silence this: warnings.filterwarnings('ignore', {pattern!r})", AugdWarning, level)


def _is_generated(code: CodeType) -> bool:
    """As a dataclass's __init__ is."""
    return (code.co_filename, code.co_name) == ("<string>", "__init__")
