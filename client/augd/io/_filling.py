"""Brings every case into the cache, in threads. Decompressing, copying and the server all run outside the GIL."""

import collections
import itertools
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from augd_protocol.errors import InvalidInput

from ._cache import Cache
from ._case_file import Header
from ._formats.stored import missing_library
from ._matching import Case

_MOST_THREADS = 8  # each holds a few copies of a case
_MOST_ERRORS = 5


class Form(NamedTuple):
    """What the cases of one dataset must have in common, or be given."""

    channels: tuple[int, ...]
    unit: str | None  # None if there is no spacing
    own_dtypes: tuple[str, ...]
    dtypes: tuple[str, ...]
    other_file: bytes | None  # one that it read besides those that it names


def fill(cache: Cache, cases: Sequence[Case]) -> list[str]:
    """Gives each entry's dtype. That is one for all cases, or torch would wrap ids around as it stacks a batch."""
    forms = [None if (header := cache.header_of(case)) is None else _form(header, case, cache) for case in cases]
    _store(cache, cases, forms, [number for number, form in enumerate(forms) if form is None], None)
    first_of = {form._replace(other_file=None): case for form, case in zip(forms[::-1], cases[::-1]) if form}
    _require_alike(first_of)
    _require_apart(cases, forms)
    dtypes = tuple(np.result_type(*each).name for each in zip(*(form.own_dtypes for form in first_of)))
    _store(cache, cases, forms, [number for number, form in enumerate(forms) if form and form.dtypes != dtypes], dtypes)
    cache.mark_as_used()
    return list(dtypes)


def _form(header: Header, case: Case, cache: Cache) -> Form:
    axes, arrays = cache.decoder.axes, header.arrays
    channels = tuple(
        each.shape[axes.index("C")] if "C" in axes and len(each.shape) == len(axes) else 1 for each in arrays
    )
    dtypes = [tuple(sys.intern(getattr(each, field)) for each in arrays) for field in ("own_dtype", "dtype")]
    unit = "" if cache.decoder.spacing is not None else None if header.spacing is None else header.unit
    others = header.stamps[sum(map(len, case.files.values())) :]
    return Form(channels, unit, dtypes[0], dtypes[1], others[-1][0] if others else None)


def _store(
    cache: Cache, cases: Sequence[Case], forms: list[Form | None], numbers: list[int], dtypes: Sequence[str] | None
) -> None:
    if not numbers:
        return
    try:
        from tqdm import tqdm  # type: ignore[import-untyped]
    except ModuleNotFoundError as error:
        raise missing_library(error, is_preview=False) from None
    # Ranks that start together share the work: each leaves a case that another has in hand until the end.
    waiting = collections.deque((number, False) for number in numbers)
    errors: dict[int, InvalidInput] = {}
    counting = threading.Lock()

    def work() -> None:
        while len(errors) < _MOST_ERRORS:
            try:
                number, waits = waiting.popleft()
            except IndexError:
                return
            try:
                header = cache.store(cases[number], dtypes, waits=waits)
            except InvalidInput as error:
                errors[number] = error
                continue
            except BaseException:
                waiting.clear()
                raise
            if header is None:
                waiting.append((number, True))
            else:
                forms[number] = _form(header, cases[number], cache)
                with counting:
                    bar.update()

    threads = min(_usable_cores(), _MOST_THREADS, len(numbers))
    title = f"augd is decoding into {cache.folder.parent}"
    seconds = 0.1 if sys.stderr and sys.stderr.isatty() else 10
    with (
        tqdm(desc=title, total=len(numbers), unit="case", mininterval=seconds) as bar,
        ThreadPoolExecutor(threads) as pool,
    ):
        try:
            for worker in [pool.submit(work) for _ in range(threads)]:
                worker.result()
        finally:
            waiting.clear()
    if errors:
        raise InvalidInput("\n".join(dict.fromkeys(str(errors[number]) for number in sorted(errors))))


def _usable_cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _require_alike(first_of: dict[Form, Case]) -> None:
    *others, (first, case) = first_of.items()
    for form, other in others:
        for key, ours, theirs in zip(case.files, first.channels, form.channels):
            if ours != theirs:
                raise InvalidInput(
                    f"the {key} of {case.name!r} has {ours} channels, and that of {other.name!r} has {theirs}, so they "
                    "cannot share a batch: give all cases the same channels"
                )
        if first.unit != form.unit:
            ours_, theirs_ = (
                "no spacing" if unit is None else f"a spacing in {unit or 'no unit'}"
                for unit in (first.unit, form.unit)
            )
            raise InvalidInput(
                f"{case.name!r} has {ours_}, and {other.name!r} has {theirs_}: calibrate them alike, or give Cases a "
                "`spacing=` for all"
            )


def _require_apart(cases: Sequence[Case], forms: Sequence[Form | None]) -> None:
    pulled = {os.fsdecode(form.other_file): case for form, case in zip(forms, cases) if form and form.other_file}
    for case in cases if pulled else ():
        for path in itertools.chain(*case.files.values()):
            if (other := pulled.get(path, case)) is not case:
                raise InvalidInput(
                    f"{path} and the case {other.name!r} are parts of one series, which would count for each of its "
                    "files: give each series a folder of its own, or list one file of each"
                )
