"""What every reader is asked, and what it gives back."""

import contextlib
import errno
import math
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy.typing as npt

from augd_protocol.errors import AugdError, InvalidInput, LimitExceeded
from augd_protocol.limits import format_size

from ..._for_adapters import system

Array = npt.NDArray[Any]

UNKNOWN = "?"
SPATIAL = "ZYX"

_METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12, "inch": 0.0254}
_SYMBOLS = {
    **dict.fromkeys(("um", "micron", "micrometer", "micrometre", "\\u00b5m", "\N{GREEK SMALL LETTER MU}m"), "µm"),
    **{"meter": "m", "centimeter": "cm", "millimeter": "mm", "nanometer": "nm", "angstrom": "Å", "picometer": "pm"},
    **{"\\u00c5": "Å", "å": "Å", "inche": "inch", "nanometre": "nm", "millimetre": "mm"},
}
_NOT_IN_THE_EXTRA = {"scipy"}  # nibabel imports it for an Analyze file's .mat
_MOST_LISTED = 8
_NO_DESCRIPTORS = errno.EMFILE, errno.ENFILE


@dataclass
class Stored:
    """An array as its file holds it. Slicing `array` may be what reads it."""

    array: Any
    axes: str  # UNKNOWN stands for each that the file does not name
    spacing: dict[int, float] = field(default_factory=dict)  # by axis number, which --axes does not change
    unit: str = ""
    is_colour: bool = False  # the C axis is red, green and blue
    is_inverted: bool = False  # low values are meant to look white
    upwards: str = ""  # the axes whose indices rise towards the top of a picture
    reads_by_parts: bool = False  # a small part is cheap to read
    affine: Array | None = None  # from the indices along X, Y and Z to right, anterior and superior
    header: Any = None  # a NIfTI's, with both of its forms
    others: list[Path] = field(default_factory=list)  # the files besides the one named that it came from
    either_way: str = ""  # two letters that the format uses for the same axis
    # Any that it names, but that have length 1 and are not in the array. Each has its spacing, or 0.
    flat_axes: dict[str, float] = field(default_factory=dict)
    is_medical: bool = False
    notes: list[str] = field(default_factory=list)
    group: str = ""  # the image's own folder inside a Zarr store
    name: str = ""
    limit: int = 0

    @property
    def usual_unit(self) -> str:
        """The one that its lengths are converted to."""
        return "mm" if self.is_medical else "µm"


@dataclass
class FileToOpen:
    """The preview shows what it can, with notes. For a program, whatever is in doubt is refused."""

    path: Path
    limit: int
    open_files: contextlib.ExitStack
    level: int = 0
    series: int | None = None
    label_of: Stored | None = None
    is_preview: bool = False
    has_ids: bool = False  # so a palette's indices are wanted, and not its colours
    has_one_channel: bool = False  # likewise, unless the palette is grey
    is_spaced: bool = False  # the caller gives the step between slices
    notes: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        name = self.path.absolute().name if self.is_preview else str(self.path)
        return name.encode("utf-8", "replace").decode()

    def option(self, name: str) -> str:
        return f"--{name}" if self.is_preview else f"`{name}=`"

    def admit(self, shape: Sequence[int], itemsize: int) -> None:
        """Call before anything of that size is decoded."""
        admit(self.name, shape, itemsize, self.limit, self.is_preview)

    def no_image(self, reason: str) -> InvalidInput:
        return InvalidInput(f"{self.name} is not an image: {reason}")

    def doubt(self, cause: str, shown: str, fix: str) -> None:
        """`shown` says what the preview does about it, and `fix` what a program must."""
        if not self.is_preview:
            raise InvalidInput(f"{self.name} {cause}: {fix}")
        self.notes.append(cause + shown)

    def pick_series(self, descriptions: Sequence[str], rivals: int | None = None) -> int:
        """`rivals` is how many of them could be meant, which a thumbnail could not."""
        chosen, choices, count = self.series or 0, _numbered(descriptions), len(descriptions)
        if self.label_of is not None:  # It follows its image's series, if it has as many.
            chosen = chosen if chosen < count else 0
            self.notes += [f"holds {count} series, of which {chosen} is outlined"] * (count > 1)
            return chosen
        if chosen >= count:
            raise InvalidInput(f"{self.name} has no series {chosen}. It has {choices}")
        if self.series is None and (count if rivals is None or self.is_preview else rivals) > 1:
            choose = f"with {self.option('series')}: {choices}"
            self.doubt(f"holds {count} series", f", of which 0 is shown. Choose {choose}", f"choose {choose}")
        return chosen

    def pick_level(self, shapes: Sequence[Sequence[int]], axes: str) -> int:
        """A label takes the level that is on its image's grid, whatever its number."""
        if self.label_of is not None:
            grid = grid_of(self.label_of.axes, self.label_of.array.shape)
            fitting = [level for level, shape in enumerate(shapes) if grid_of(axes, shape) == grid]
            return fitting[0] if fitting else min(self.level, len(shapes) - 1)
        choices = _numbered([in_words(shape) for shape in shapes])
        if self.level >= len(shapes):
            raise InvalidInput(f"{self.name} has no level {self.level}. It has {choices}")
        if len(shapes) > 1:
            shown = f"of which {self.level} is shown"
            self.notes.append(f"has {len(shapes)} levels, {shown}. Choose with --level: {choices}")
        return self.level


def _numbered(descriptions: Sequence[str]) -> str:
    listed = "; ".join(f"{number} ({text})" for number, text in enumerate(descriptions[:_MOST_LISTED]))
    return listed + (f"; and so on to {len(descriptions) - 1}" if len(descriptions) > _MOST_LISTED else "")


def in_words(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def spatial_of(axes: str) -> str:
    return "".join(axis for axis in axes if axis in SPATIAL)


def grid_of(axes: str, shape: Sequence[int]) -> dict[str, int]:
    return dict.fromkeys(SPATIAL, 1) | {axis: int(length) for axis, length in zip(axes, shape) if axis in SPATIAL}


def admit(name: str, shape: Sequence[int], itemsize: int, limit: int, is_preview: bool) -> None:
    lengths = tuple(map(int, shape))
    if (size := math.prod(lengths) * itemsize) > limit:
        fix = "--max-image, or preview a part" if is_preview else "`max_bytes=`"
        raise LimitExceeded(
            f"reading shape {lengths} from {name} would take {format_size(size)}, past the limit of "
            f"{format_size(limit)}. Raise it with {fix}"
        )


def missing_library(error: ModuleNotFoundError, is_preview: bool) -> AugdError:
    name = (error.name or "a library").partition(".")[0]
    needer, extra = ("preview", "preview") if is_preview else ("augd.io", "io")
    package = name if name in _NOT_IN_THE_EXTRA else f'"augd[{extra}]"'
    return AugdError(f"{needer} needs {name}, which is missing. Install it with: pip install {package}")


_filters = [threading.RLock()]  # warnings' filters are the process's, and `Cases` reads in threads
system.on_fork(after_in_child=lambda: _filters.__setitem__(0, threading.RLock()))


@contextlib.contextmanager
def complaints(category: type[Warning]) -> Iterator[list[str]]:
    """Gives what a library has warned of, once the block ends."""
    found: list[str] = []
    with _filters[0], warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield found
    found += dict.fromkeys(str(each.message) for each in caught if each.category is category)


@contextlib.contextmanager
def reading(name: str, is_preview: bool = False) -> Iterator[None]:
    """Each library has its own ways to fail on a damaged file. They all become one error that names the file."""
    try:
        yield
    except (AugdError, MemoryError):
        raise
    except ModuleNotFoundError as error:
        raise missing_library(error, is_preview) from None
    except Exception as error:
        if isinstance(error, PermissionError | FileNotFoundError) or getattr(error, "errno", None) in _NO_DESCRIPTORS:
            raise InvalidInput(f"cannot read {name}: {error}") from None
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise InvalidInput(f"cannot read {name}, which may be damaged or truncated: {cause}") from None


def per_unit(unit: str, wanted: str) -> float | None:
    return _METRES[unit] / _METRES[wanted] if unit in _METRES else None


def in_one_unit(lengths: Mapping[str, tuple[float, str]]) -> tuple[dict[str, float], str]:
    """In the unit of the first. A length that cannot be converted to it is left out, and so unknown."""
    units = {axis: _SYMBOLS.get(unit.lower().removesuffix("s"), unit) for axis, (_, unit) in lengths.items()}
    common = next(iter(units.values()), "")
    sizes = {}
    for axis, (size, _) in lengths.items():
        if units[axis] == common:
            sizes[axis] = size
        elif units[axis] in _METRES and common in _METRES:
            sizes[axis] = size * _METRES[units[axis]] / _METRES[common]
    return sizes, common
