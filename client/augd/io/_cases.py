"""`Cases`: folders of scans as a dataset."""

import copy
import dataclasses
import operator
import os
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any, Self

from augd_protocol import RELEASE
from augd_protocol.errors import InvalidInput

from .. import Pipeline
from .._for_adapters import parse_axes, spatial_axes
from ._cache import Cache, default_folder
from ._decoding import Decoder
from ._filling import fill
from ._fingerprint import fingerprint
from ._matching import Case, find_cases
from ._reading import MOST_BYTES

_ADDED = ("spacing", "foreground", "name")


class Cases:
    """A map-style dataset of scans, each of which is decoded only once. It needs no torch.

    Building it decodes whatever is not yet in the cache, in parallel, and refuses any case that is wrong. From then on
    a pipeline reads only its patch from the cache. A changed file or `prepare` is noticed. Your files are only read,
    several processes may share a cache, and you can delete it at any time.

    A sample is a dict with an array for each key, `"name"`, and `"spacing"`, which is all ones if no file states it.
    With a label it also has `"foreground"`, the label's `Locations`, for `RandomCrop`. The keys `"label"`, `"mask"` and
    `"seg"` are labels, as are those that `prepare` declares so. A label of one channel has no C.

    Index it with a slice or a list to get a `Cases` of some of the cases. Those count cases, whatever `repeat` is.

    Args:
        files: A dict of folders, such as `{"image": folder, "label": folder}`, whose files are matched by name. Or a
            list with a dict of paths for each case, in which a list of paths stacks channels, `"name"` is the name,
            and anything but a path passes through.
        axes: The axes of each image, such as `"CZYX"`, as for `read`.
        prepare: A pipeline that each case passes through once, such as a `Resample` and a `Normalize`. It has each
            file's own spacing.
        cache: The folder for the decoded cases. By default it is augd's in your system's folder for caches, from which
            whatever has not been used for 30 days is dropped.
        repeat: How many times an epoch holds each case.
        stored_axes: As for `read`, for all files. A label may lack its C.
        spacing: As for `read`, for all files.
        max_bytes: The largest file to decode.

    Raises:
        InvalidInput: A file has no partner or cannot be read, a label is on another grid, or the cases differ in their
            channels or units.
        LimitExceeded: A file is larger than `max_bytes`, or the cache's disk is full.

    Examples:
        >>> from pathlib import Path
        >>> for folder in ("images", "labels"):
        ...     Path(folder).mkdir()
        ...     for name in "abc":
        ...         np.save(f"{folder}/{name}.npy", np.eye(40, dtype=np.uint8))
        >>> cases = augd.io.Cases({"image": "images", "label": "labels"}, axes="CYX", cache="cache", repeat=10)
        >>> training, validation = cases[1:], cases[:1]
        >>> len(training), training.names, validation.files[0]["image"].name
        (20, ['b', 'c'], 'a.npy')
        >>> aug = augd.Pipeline([augd.RandomCrop(8, foreground="foreground")], axes="CYX", spacing="spacing")
        >>> aug(training[0])["image"].shape
        (1, 8, 8)
        >>> next(validation.scans())
        {'image': <Scan CYX (1, 40, 40) uint8, spacing unknown>, 'label': <Scan YX (40, 40) ...>, 'name': 'a'}
    """

    def __init__(
        self,
        files: Any,
        *,
        axes: str,
        prepare: Pipeline | None = None,
        cache: str | os.PathLike[str] | None = None,
        repeat: int = 1,
        stored_axes: str | None = None,
        spacing: Any = None,
        max_bytes: int = MOST_BYTES,
    ) -> None:
        axes = parse_axes(axes)
        for name, number in {"repeat": repeat, "max_bytes": max_bytes}.items():
            if isinstance(number, bool) or not hasattr(number, "__index__") or number < 1:
                raise InvalidInput(f"{name} must be a whole number of 1 or more, not {number!r}")
        if prepare is not None and not (isinstance(prepare, Pipeline) and prepare.axes == axes):
            raise InvalidInput(f"prepare must be an augd.Pipeline with axes={axes!r}, not {prepare!r}")
        top = default_folder() if cache is None else Path(os.path.abspath(os.path.expanduser(cache)))
        self._cases = find_cases(files, top)
        for key in filter(_ADDED.__contains__, (*self._cases[0].files, *self._cases[0].values)):
            raise InvalidInput(f"Cases adds {key!r} to each sample itself: give that entry another key")
        self._repeat = operator.index(repeat)
        self._decoder = Decoder(axes, prepare, stored_axes and parse_axes(stored_axes), spacing, max_bytes)
        for case in self._cases:
            self._decoder.refuse_what_would_stay(case)
        self._cache = Cache(top, _settings(self._decoder), self._decoder)
        self._dtypes = fill(self._cache, self._cases)

    @property
    def names(self) -> list[str]:
        """The name of each case."""
        return [case.name for case in self._cases]

    @property
    def files(self) -> list[dict[Hashable, Any]]:
        """The paths of each case, as the argument `files` may list them."""
        return [
            {key: Path(paths[0]) if len(paths) == 1 else list(map(Path, paths)) for key, paths in case.files.items()}
            for case in self._cases
        ]

    def scans(self) -> Iterator[dict[Hashable, Any]]:
        """Reads each case from its files again, without `prepare`, for `augd.torch.predict` and `write`.

        Yields:
            For each case, a dict with a `Scan` for each key, and `"name"`.
        """
        for case in self._cases:
            yield {**self._decoder.scans_of(case), "name": case.name}

    def __len__(self) -> int:
        return len(self._cases) * self._repeat

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._with(self._cases[index])
        if isinstance(index, list | range) or getattr(index, "shape", None):
            if "bool" in str(getattr(index, "dtype", "")) or any(each is True or each is False for each in index):
                raise InvalidInput("Cases takes the numbers of cases, not a mask: pass np.flatnonzero(mask)")
            return self._with([self._cases[each] for each in index])
        case = self._cases[range(len(self))[index] % len(self._cases)]
        decoded = self._cache.load(case, self._dtypes)
        spacing = decoded.spacing or (1.0,) * len(spatial_axes(self._decoder.axes))
        sample = {**decoded.arrays, **copy.deepcopy(case.values), "name": case.name, "spacing": spacing}
        return sample if decoded.foreground is None else sample | {"foreground": decoded.foreground}

    def __repr__(self) -> str:
        return (
            f"<{len(self._cases)} Cases{f', {self._repeat} times each' * (self._repeat > 1)}, in {self._cache.folder}>"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Plain data, which later releases must open."""
        arguments = {field.name: getattr(self._decoder, field.name) for field in dataclasses.fields(self._decoder)}
        folder = self._cache.folder
        cache = {"top": str(folder.parent), "settings": self._cache.settings, "release": RELEASE}
        return {
            "cases": list(map(tuple, self._cases)),
            "repeat": self._repeat,
            "dtypes": self._dtypes,
            "decoder": arguments,
            **cache,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._cases, self._repeat, self._dtypes = (
            list(map(Case._make, state["cases"])),
            state["repeat"],
            state["dtypes"],
        )
        self._decoder = Decoder(**state["decoder"])
        # A spawned worker's functions may fingerprint otherwise than its parent's did.
        settings = state["settings"] if state["release"] == RELEASE else _settings(self._decoder)
        self._cache = Cache(Path(state["top"]), settings, self._decoder)

    def _with(self, cases: list[Case]) -> Self:
        part = object.__new__(type(self))
        vars(part).update(vars(self), _cases=cases)
        return part


def _settings(decoder: Decoder) -> str:
    prepare = decoder.prepare
    steps = prepare and [prepare.transforms, prepare.targets, prepare.spacing, prepare.border, prepare.seed]
    return fingerprint([RELEASE, decoder.axes, decoder.stored_axes, decoder.spacing, steps])
