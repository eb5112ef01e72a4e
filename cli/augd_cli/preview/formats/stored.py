"""What every reader is asked, and what it gives back."""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
import numpy.typing as npt

from augd_protocol.errors import AugdError, InvalidInput, LimitExceeded
from augd_protocol.limits import format_size

Array = npt.NDArray[Any]

UNKNOWN = "?"
SPATIAL = "ZYX"

_METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "nm": 1e-9, "Å": 1e-10, "pm": 1e-12}
_SYMBOLS = {
    **dict.fromkeys(("um", "micron", "microns", "micrometer", "\\u00b5m", "\N{GREEK SMALL LETTER MU}m"), "µm"),
    **{"meter": "m", "centimeter": "cm", "millimeter": "mm", "nanometer": "nm", "angstrom": "Å", "picometer": "pm"},
}
_NOT_IN_THE_EXTRA = {"scipy"}  # nibabel imports it for an Analyze file's .mat
_MOST_LISTED = 8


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
    notes: list[str] = field(default_factory=list)
    group: str = ""  # the image's own folder inside a Zarr store
    name: str = ""
    limit: int = 0


@dataclass
class FileToOpen:
    path: Path
    limit: int
    open_files: contextlib.ExitStack
    level: int = 0
    series: int | None = None
    label_of: Stored | None = None

    @property
    def name(self) -> str:
        return click.format_filename(self.path.absolute(), shorten=True)

    def admit(self, shape: Sequence[int], itemsize: int) -> None:
        """Call before anything of that size is decoded."""
        admit(self.name, shape, itemsize, self.limit)

    def no_image(self, reason: str) -> InvalidInput:
        return InvalidInput(f"{self.name} is not an image: {reason}")

    def pick_series(self, descriptions: Sequence[str], notes: list[str]) -> int:
        chosen, choices = self.series or 0, _numbered(descriptions)
        if self.label_of is not None:  # It follows its image's series, if it has as many.
            chosen = chosen if chosen < len(descriptions) else 0
            notes += [f"holds {len(descriptions)} series, of which {chosen} is outlined"] * (len(descriptions) > 1)
            return chosen
        if chosen >= len(descriptions):
            raise InvalidInput(f"{self.name} has no series {chosen}. It has {choices}")
        if len(descriptions) > 1 and self.series is None:
            notes.append(f"holds {len(descriptions)} series, of which 0 is shown. Choose with --series: {choices}")
        return chosen

    def pick_level(self, shapes: Sequence[Sequence[int]], axes: str, notes: list[str]) -> int:
        """A label takes the level that is on its image's grid, whatever its number."""
        if self.label_of is not None:
            grid = grid_of(self.label_of.axes, self.label_of.array.shape)
            fitting = [level for level, shape in enumerate(shapes) if grid_of(axes, shape) == grid]
            return fitting[0] if fitting else min(self.level, len(shapes) - 1)
        choices = _numbered([in_words(shape) for shape in shapes])
        if self.level >= len(shapes):
            raise InvalidInput(f"{self.name} has no level {self.level}. It has {choices}")
        if len(shapes) > 1:
            notes.append(f"has {len(shapes)} levels, of which {self.level} is shown. Choose with --level: {choices}")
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


def admit(name: str, shape: Sequence[int], itemsize: int, limit: int) -> None:
    lengths = tuple(map(int, shape))
    if (size := math.prod(lengths) * itemsize) > limit:
        raise LimitExceeded(
            f"reading shape {lengths} from {name} would take {format_size(size)}, past the limit of "
            f"{format_size(limit)}. Raise it with --max-image, or preview a part"
        )


def missing_library(error: ModuleNotFoundError) -> click.ClickException:
    name = (error.name or "a library").partition(".")[0]
    package = name if name in _NOT_IN_THE_EXTRA else '"augd[preview]"'
    return click.ClickException(f"preview needs {name}, which is missing. Install it with: pip install {package}")


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Each library has its own ways to fail on a damaged file. They all become one error that names the file."""
    try:
        yield
    except (AugdError, click.ClickException):
        raise
    except ModuleNotFoundError as error:
        raise missing_library(error) from None
    except (PermissionError, FileNotFoundError) as error:
        raise InvalidInput(f"cannot read {name}: {error}") from None
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise InvalidInput(f"cannot read {name}, which may be damaged or truncated: {cause}") from None


def in_one_unit(lengths: Mapping[str, tuple[float, str]]) -> tuple[dict[str, float], str]:
    """In the unit of the first. A length that cannot be converted to it is left out, and so unknown."""
    units = {axis: _SYMBOLS.get(unit.lower(), unit) for axis, (_, unit) in lengths.items()}
    common = next(iter(units.values()), "")
    sizes = {}
    for axis, (size, _) in lengths.items():
        if units[axis] == common:
            sizes[axis] = size
        elif units[axis] in _METRES and common in _METRES:
            sizes[axis] = size * _METRES[units[axis]] / _METRES[common]
    return sizes, common
