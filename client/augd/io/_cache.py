"""The folder in which `Cases` keeps what it has decoded. Any part of it may be deleted at any time.

cases-<settings>/used               its time is that of the last use
                 locks/<xx>         held while a case whose digest starts so is decoded
                 unfinished/<xx>-…  what is being written under that lock, and is renamed once it is whole
                 <xx>/<digest>      a case
"""

import contextlib
import copy
import errno
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import filelock
import numpy as np
import platformdirs

from augd_protocol.errors import InvalidInput, LimitExceeded

from . import _case_file
from ._case_file import Header
from ._decoding import Decoded, Decoder
from ._matching import Case

_UNUSED_SECONDS = 30 * 24 * 3600
_TRIES = 3  # in case the folder is deleted under a write


def default_folder() -> Path:
    return platformdirs.user_cache_path("augd", appauthor=False)


class Cache:
    def __init__(self, top: Path, settings: str, decoder: Decoder) -> None:
        self.folder = top / f"cases-{settings}"
        self.decoder = decoder
        self.settings = settings

    def mark_as_used(self) -> None:
        """In the default folder, which nobody looks after, it also drops what has long been unused."""
        with contextlib.suppress(OSError):  # a cache that is complete may be read-only
            (self.folder / "used").touch()
            for mark in self.folder.parent.glob("cases-*/used") if self.folder.parent == default_folder() else ():
                if time.time() - mark.stat().st_mtime > _UNUSED_SECONDS:
                    shutil.rmtree(mark.parent)

    def header_of(self, case: Case) -> Header | None:
        with self._opened(case) as found:
            return found and found[1]

    def load(self, case: Case, dtypes: Sequence[str]) -> Decoded:
        for _ in range(_TRIES):
            with self._opened(case) as found:
                if found and [placed.dtype for placed in found[1].arrays] == list(dtypes):
                    return _case_file.read_case(*found, case.files)
            self.store(case, dtypes)
        raise self._keeps_changing(case)

    def store(self, case: Case, dtypes: Sequence[str] | None = None, *, waits: bool = True) -> Header | None:
        """Decodes the case unless another process has by now. None if one is at work, and it was not to wait."""
        path = self._path_of(case)
        for _ in range(_TRIES):
            try:
                (self.folder / "locks").mkdir(parents=True, exist_ok=True)
                with filelock.FileLock(self.folder / "locks" / path.parent.name, blocking=waits):
                    if header := self._store(case, path, dtypes):
                        return header
            except filelock.Timeout:
                return None
            except FileNotFoundError:
                continue
            except OSError as error:
                is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
                fix = "free some space" if is_full else "check its permissions"
                raise (LimitExceeded if is_full else InvalidInput)(
                    f"cannot write to the cache in {self.folder.parent}: {error.strerror}. The cases that are in "
                    f"it are kept: {fix}, or give Cases another `cache=`"
                ) from None
        raise self._keeps_changing(case)

    def _store(self, case: Case, path: Path, dtypes: Sequence[str] | None) -> Header | None:
        with self._opened(case) as found:
            if found and (dtypes is None or [placed.dtype for placed in found[1].arrays] == list(dtypes)):
                return found[1]
            decoded = found and _case_file.read_case(*found, case.files)
        if found and decoded:
            decoded = decoded._replace(
                arrays={key: array.copy() for key, array in decoded.arrays.items()},
                foreground=copy.deepcopy(decoded.foreground),
            )
            stamps, own_dtypes = found[1].stamps, [placed.own_dtype for placed in found[1].arrays]
        else:
            named = [path for paths in case.files.values() for path in paths]
            stamps = _stamps_before_reading(named)
            decoded = self.decoder.decode(case)
            stamps += _case_file.stamps_of(
                sorted({str(file) for file in decoded.files if str(file.parent) not in named} - set(named))
            )
            own_dtypes = [array.dtype.name for array in decoded.arrays.values()]
        if dtypes and not all(map(np.can_cast, own_dtypes, dtypes)):
            raise InvalidInput(
                f"the files of {case.name!r} have changed their dtype since Cases was built: build it again"
            )
        with self._unfinished(path) as file:
            _case_file.write(file, decoded, stamps, own_dtypes, dtypes or own_dtypes)
        return self.header_of(case)

    @contextlib.contextmanager
    def _unfinished(self, path: Path) -> Iterator[BinaryIO]:
        folder, prefix = self.folder / "unfinished", f"{path.parent.name}-"
        folder.mkdir(exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        for name in os.listdir(folder):
            if name.startswith(prefix):  # its writer was killed
                os.unlink(folder / name)
        unfinished = folder / (prefix + secrets.token_hex(8))
        try:
            with unfinished.open("xb") as file:
                yield file
            unfinished.replace(path)
        except BaseException:
            unfinished.unlink(missing_ok=True)
            raise

    def _keeps_changing(self, case: Case) -> InvalidInput:
        return InvalidInput(f"the files of {case.name!r}, or the cache in {self.folder}, keep changing: let that end")

    def _path_of(self, case: Case) -> Path:
        digest = hashlib.blake2b(repr((case.name, case.files)).encode(), digest_size=12).hexdigest()
        return self.folder.joinpath(digest[:2], digest)

    @contextlib.contextmanager
    def _opened(self, case: Case) -> Iterator[tuple[BinaryIO, Header] | None]:
        try:
            file = open(self._path_of(case), "rb")  # noqa: SIM115
        except OSError:
            yield None
            return
        with file:
            header = _case_file.read_header(file)
            yield None if header is None else (file, header)


def _stamps_before_reading(paths: list[str]) -> list[_case_file.Stamp]:
    """So a file that changes while it is read is read again."""
    try:
        return _case_file.stamps_of(paths)
    except OSError as error:
        raise InvalidInput(f"cannot read {os.fsdecode(error.filename)}: {error.strerror}. Check the path") from None
