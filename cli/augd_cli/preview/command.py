"""The flags of `augd preview`. Its libraries are imported only once it runs, since they are an extra."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from augd_protocol.errors import InvalidInput
from augd_server.settings import parse_size

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_MOST_DRAWS = 16


def _option(name: str, explanation: str, *aliases: str, **details: Any) -> Callable[[Any], Any]:
    variable = "AUGD_" + name.upper().replace("-", "_")
    return click.option(
        f"--{name}", *aliases, envvar=variable, show_envvar=True, show_default=True, help=explanation, **details
    )


def _parse_spacing(text: str) -> tuple[float, ...]:
    try:
        sizes = tuple(map(float, re.split(r"[,x\s]+", text.strip().strip("()[]").lower())))
    except ValueError:
        sizes = ()
    if not (sizes and all(0 < size < math.inf for size in sizes)):
        raise InvalidInput(f"{text!r} is not a voxel size: write positive numbers, such as 2.5,0.8,0.8")
    return sizes


@click.command()
@click.argument("file", type=_FILE)
@_option("output", "The PNG to write.", "-o", type=click.Path(dir_okay=False, path_type=Path), required=True)
@_option("label", "A label on the same grid, drawn as outlines.", type=_FILE)
@_option("pipeline", "A file from Pipeline.save. By default, a mild general one.", type=_FILE)
@_option("axes", "A letter for each of FILE's axes, such as ZYX or YXC.", metavar="LETTERS")
@_option("spacing", "The voxel size, in the order of FILE's spatial axes.", type=_parse_spacing, metavar="N[,N...]")
@_option("draws", "How many augmented versions.", type=click.IntRange(1, _MOST_DRAWS), metavar="N", default=5)
@_option("seed", "Picks other draws. By default, the pipeline's.", type=click.IntRange(0), metavar="N")
@_option("max-image", "The largest array to read, once decoded.", type=parse_size, metavar="SIZE", default="1 GiB")
@_option("server", "By default, your daemon or else a private server.", metavar="ADDRESS")
def preview(
    file: Path,
    output: Path,
    label: Path | None,
    pipeline: Path | None,
    axes: str | None,
    spacing: tuple[float, ...] | None,
    draws: int,
    seed: int | None,
    max_image: int,
    server: str | None,
) -> None:
    """Draw a sheet of augmented versions of a TIFF, NIfTI, PNG, JPEG or .npy file."""
    _check_output(output, [file, label])
    try:
        from . import readers, sheet, subject, views
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"preview needs {error.name}, which is missing. Install it with: pip install 'augd[preview]'"
        ) from None
    import augd

    loaded = None if pipeline is None else augd.Pipeline.load(pipeline)
    image = readers.read(file, max_image)
    ids = None if label is None else readers.read(label, max_image, as_label=True)
    shown = subject.arrange(image, ids, axes, spacing, loaded)
    columns = views.augment(shown, loaded or views.default_pipeline(shown), draws, seed, server)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        sheet.draw(shown, columns).savefig(output, format="png")
    except OSError as error:
        raise InvalidInput(f"cannot write {output}: {error.strerror or error}") from None
    click.echo(shown.summary)
    for note in shown.notes:
        click.echo(f"Note: {note}", err=True)
    click.echo(f"Wrote {click.format_filename(output)}")


def _check_output(output: Path, inputs: list[Path | None]) -> None:
    if output.suffix.lower() != ".png":
        raise InvalidInput(f"the sheet is a PNG: end --output in .png, not {output.name!r}")
    if output.exists() and any(path and output.samefile(path) for path in inputs):
        raise InvalidInput(f"--output would overwrite the input {output}: choose another name")
