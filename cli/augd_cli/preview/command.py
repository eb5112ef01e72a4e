"""The flags of `augd preview`, and what it prints. Its libraries are an extra, and are imported only once it runs."""

import sys
import textwrap
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from augd_protocol.errors import InvalidInput
from augd_server.settings import parse_size

from .choices import Choices, parse_spacing, parse_window

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_INDEX: dict[str, Any] = {"type": click.IntRange(0), "metavar": "N"}
_MOST_DRAWS = 16
_MOST_IDS = 40
_WIDTH = 120


def _option(name: str, explanation: str, *aliases: str, **details: Any) -> Callable[[Any], Any]:
    variable = "AUGD_" + name.upper().replace("-", "_")
    return click.option(
        f"--{name}", *aliases, envvar=variable, show_envvar=True, show_default=True, help=explanation, **details
    )


@click.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@_option("output", "The PNG to write.", "-o", type=click.Path(dir_okay=False, path_type=Path), required=True)
@_option("label", "A label on the same grid, or the name of one in an OME-Zarr.", type=click.Path(path_type=Path))
@_option("pipeline", "A file from Pipeline.save. By default, a mild general one.", type=_FILE)
@_option("entry", "Which of the pipeline's images FILE is. By default, the first.", metavar="KEY")
@_option("axes", "A letter for each of FILE's axes, such as ZYX or YXC.", metavar="LETTERS")
@_option("spacing", "The voxel size, in the order of FILE's spatial axes.", type=parse_spacing, metavar="N[,N...]")
@_option("level", "The level of a pyramid, where 0 is the finest.", **_INDEX, default=0)
@_option("series", "Which series of a TIFF, OME-Zarr or DICOM folder. By default, 0.", **_INDEX)
@_option(
    "window", "Black and white, as values (-160,240) or percentiles (p1,p99).", type=parse_window, metavar="LOW,HIGH"
)
@_option("draws", "How many augmented versions.", type=click.IntRange(1, _MOST_DRAWS), metavar="N", default=5)
@_option("first-key", "The key of the first draw on the sheet.", **_INDEX, default=0)
@_option("report-draws", "How many draws the report counts. By default 200, or fewer if they are large.", **_INDEX)
@_option("seed", "Picks other draws. By default, the pipeline's.", **_INDEX)
@_option("max-image", "The most to load of a file, once decoded.", type=parse_size, metavar="SIZE", default="1 GiB")
@_option("server", "By default, your daemon or else a private server.", metavar="ADDRESS")
def preview(output: Path, **flags: Any) -> None:
    """Show what a pipeline does to an image, and report its fill and foreground.

    FILE is a TIFF, OME-Zarr, NIfTI, MRC, PNG, JPEG or .npy file, a DICOM series (its folder, or one of its files), or
    anything else that nibabel or tifffile opens.
    """
    choices = Choices(**flags)
    _check_output(output, [choices.file, choices.label])
    from augd.io._formats.stored import missing_library

    from .findings import find
    from .survey import report

    try:
        from . import sheet
    except ModuleNotFoundError as error:
        raise missing_library(error, is_preview=True) from None

    found = find(choices)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(found, output)
    except OSError as error:
        raise InvalidInput(f"cannot write {output}: {error.strerror or error}") from None
    for line in (found.subject.summary, *found.windows.lines):
        _say(line)
    for line in report(found.survey, _MOST_IDS) if found.survey else ():
        _say(textwrap.fill(line, _WIDTH, subsequent_indent="    "))
    for note in found.notes:
        _say(f"Note: {note}", err=True)
    for warning in found.warnings:
        _say(f"Warning: {warning}", err=True)
    _say(f"Wrote {click.format_filename(output)}")


def _say(line: str, *, err: bool = False) -> None:
    """A file's name may hold letters that the stream's encoding lacks, as cp1252 does on Windows."""
    encoding = getattr(sys.stderr if err else sys.stdout, "encoding", None) or "utf-8"
    click.echo(line.encode(encoding, "backslashreplace").decode(encoding), err=err)


def _check_output(output: Path, inputs: list[Path | None]) -> None:
    if output.suffix.lower() != ".png":
        raise InvalidInput(f"the sheet is a PNG: end --output in .png, not {output.name!r}")
    if output.exists() and any(path and path.exists() and output.samefile(path) for path in inputs):
        raise InvalidInput(f"--output would overwrite the input {output}: choose another name")
