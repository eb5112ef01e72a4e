"""The whole preview but for its picture: from the flags to everything that is shown or printed."""

import contextlib
import dataclasses
import warnings
from dataclasses import dataclass
from pathlib import Path

import augd
from augd.io import _formats as formats
from augd.io._formats.stored import FileToOpen
from augd.io._naming import axes_to_suit

from . import views, window
from .choices import Choices
from .roles import Roles, assign
from .subject import Subject, arrange
from .survey import Survey, survey
from .trial import Trial, default_pipeline
from .turning import in_ras


@dataclass
class Findings:
    subject: Subject
    border: str
    views: list[views.View]
    windows: window.Windows
    survey: Survey | None
    notes: list[str]
    warnings: list[str]


def find(choices: Choices) -> Findings:
    with contextlib.ExitStack() as open_files, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        has_label = choices.label is not None
        loaded = None if choices.pipeline is None else augd.Pipeline.load(choices.pipeline)
        roles = None if loaded is None else assign(loaded, has_label, choices.entry)
        subject = open_subject(choices, roles, open_files)
        original = views.original(subject)
        roles = roles or assign(default_pipeline(subject, window.is_ct(original.before)), has_label, choices.entry)
        trial = Trial(subject, roles, choices.seed, choices.server)
        keys = range(choices.first_key, choices.first_key + choices.draws)
        shown = [original, *(views.augmented(trial, key) for key in keys)]
        counted = None if choices.report_draws == 0 else survey(trial, choices.report_draws)
    notes = [*subject.notes, *roles.notes]
    if not has_label and any(isinstance(step, augd.Synthesize) for step in trial.steps):
        notes.append("Synthesize makes its image from a label, and none was given: add --label")
    if any(view.sources is None for view in shown):
        notes.append("a Deform field folds, so there is no grid to draw")
    # The advice on filters is for programs.
    given = [
        str(each.message).partition(" To silence this:")[0] for each in caught if each.category is augd.AugdWarning
    ]
    windows = window.choose(subject, shown, choices.window)
    return Findings(subject, trial.border, shown, windows, counted, notes, list(dict.fromkeys(given)))


def open_subject(choices: Choices, roles: Roles | None, open_files: contextlib.ExitStack) -> Subject:
    request = FileToOpen(choices.file, choices.max_image, open_files, choices.level, choices.series, is_preview=True)
    image, label = formats.read(request), None
    if choices.label is not None:
        path = _label_path(choices.label, request.path / image.group)
        label = formats.read(dataclasses.replace(request, path=path, label_of=image, has_ids=True, notes=[]))
    if choices.axes is None:
        image = dataclasses.replace(image, axes=axes_to_suit(image, roles.axes if roles else None))
        image, label = in_ras(image, label)
    return arrange(image, label, choices.axes, choices.spacing, roles)


def _label_path(given: Path, image: Path) -> Path:
    """An OME-Zarr image holds its own labels, which go by their names."""
    for path in (image / "labels" / given, given):
        if path.exists():
            return path
    raise augd.InvalidInput(f"--label {given} does not exist")
