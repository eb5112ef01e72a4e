"""Finds each case's files: in folders, by their names, or in a list that the user gives."""

import collections
import os
import re
import unicodedata
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from augd_protocol.errors import InvalidInput

from ._formats import holds_only_voxels, stem_of

# What people and their systems keep beside images. Any other file is a case, and is refused if it is no image.
_BESIDE_IMAGES = re.compile(
    r"^(\.|~\$|@eaDir$|__MACOSX$|__pycache__$|(readme|licen[cs]e)$)|~$|"
    r"\.(json|txt|md|[ct]sv|xlsx?|xml|ya?ml|toml|html?|pdf|log|ini|db|py|ipynb|pkl|bvals?|bvecs?|mat|zone\.identifier)$",
    re.IGNORECASE,
)
_CHANNEL = re.compile(r"(.+)_(\d{4})")
_ROLE = re.compile(r"[-_. ](images?|imgs?|raw|seg|segmentations?|masks?|labels?|gt)$", re.IGNORECASE)
_MOST_CHANNELS = 16  # more files than this in a row are numbered cases
_MOST_LISTED = 5


class Case(NamedTuple):
    name: str
    files: dict[Hashable, tuple[str, ...]]  # absolute paths, one for each file of an entry
    values: dict[Hashable, Any]  # the entries that are no files


_Named = Sequence[tuple[str, tuple[str, ...]]]  # names as written, each with its files
_ByName = dict[str, list[tuple[str, tuple[str, ...]]]]  # the same, by their folded names


def find_cases(files: Any, cache: Path) -> list[Case]:
    if isinstance(files, Mapping) and files and all(map(_is_path, files.values())):
        return _in_folders({key: Path(os.path.abspath(os.path.expanduser(each))) for key, each in files.items()}, cache)
    listed = list(files) if isinstance(files, Iterable) and not (isinstance(files, Mapping) or _is_path(files)) else []
    if not listed or not all(isinstance(each, Mapping) for each in listed):
        raise InvalidInput(
            "Cases takes folders, as {'image': folder, 'label': folder}, or a list with a dict of paths for each case"
        )
    return _as_listed(listed)


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _in_folders(folders: dict[Hashable, Path], cache: Path) -> list[Case]:
    if len(set(folders.values())) < len(folders):
        raise InvalidInput("Cases needs a folder of its own for each entry: list each case's paths in a dict instead")
    plain = [
        [(stem_of(os.path.basename(path)), (path,)) for path in _images_in(each, cache)] for each in folders.values()
    ]
    chosen = list(map(_folded, plain))
    if len(plain) == 1 or any(each.keys() != chosen[0].keys() for each in chosen):
        chosen = _best_matching([_readings(*each, len(plain) == 1) for each in zip(plain, folders.values())])
    every = {name: named for by_name in chosen[::-1] for name, named in by_name.items()}
    for by_name in chosen:
        if twins := next((named for named in by_name.values() if len(named) > 1), None):
            raise InvalidInput(f"{twins[0][1][0]} and {twins[1][1][0]} name the same case: remove or rename one")
    lacks = [
        f"{folder} has no {key} for {_some([os.path.basename(every[name][0][1][0]) for name in missing])}"
        for (key, folder), by_name in zip(folders.items(), chosen)
        if (missing := sorted(every.keys() - by_name))
    ]
    if lacks:
        raise InvalidInput(f"{'; and '.join(lacks)}. Give the files of a case the same name, or list the cases")
    return [
        Case(every[name][0][0], {key: by_name[name][0][1] for key, by_name in zip(folders, chosen)}, {})
        for name in sorted(every)
    ]


def _best_matching(readings: list[list[_ByName]]) -> list[_ByName]:
    """One of each folder's."""
    first, *others = readings

    def best_for(own: _ByName) -> list[_ByName]:
        return [own, *(max(ways, key=lambda theirs: len(own.keys() & theirs)) for ways in others)]

    return max(map(best_for, first), key=lambda each: sum(len(each[0].keys() & theirs) for theirs in each[1:]))


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {rest} more" if rest > 0 else "")


def _images_in(folder: Path, cache: Path) -> list[str]:
    try:
        names = sorted(name for name in os.listdir(folder) if not _BESIDE_IMAGES.search(name))
    except OSError as error:
        raise InvalidInput(f"Cases cannot list the folder {folder}: {error.strerror}. Check the path") from None
    own = cache.relative_to(folder).parts[:1] if cache.is_relative_to(folder) else ()
    if cache == folder:
        raise InvalidInput(f"the cache would lie among the files of {folder}: give it a folder of its own")
    paths = [
        os.path.join(folder, name)
        for name in names
        if name not in own
        and not (name.lower().endswith((".img", ".rec", ".brik")) and holds_only_voxels(folder / name))
    ]
    if not paths:
        raise InvalidInput(f"the folder {folder} holds no images: check the path")
    return paths


def _readings(plain: _Named, folder: Path, is_alone: bool) -> list[_ByName]:
    """The ways in which its names can be meant, the plainest first."""
    by_channel = _by_channel(plain)
    if is_alone and by_channel:
        counts = {len(files) for _, files in by_channel}
        if len(by_channel) == 1 and 1 < max(counts) <= _MOST_CHANNELS:
            raise InvalidInput(
                f"the files in {folder} may be {max(counts)} cases, or the channels of one: list the cases, as "
                "[{'image': path}, ...] or as [{'image': [path, ...]}]"
            )
        return [_folded(by_channel if max(counts) <= _MOST_CHANNELS else plain)]
    ways = [plain, by_channel] if by_channel else [plain]
    ways += [
        [(_ROLE.sub("", name), files) for name, files in way]
        for way in ways
        if any(_ROLE.search(name) for name, _ in way)
    ]
    return list(map(_folded, ways))


def _by_channel(named: _Named) -> _Named:
    """nnU-Net numbers a case's files from _0000. Empty unless every name is of that form, with no number left out."""
    groups = collections.defaultdict(list)
    for name, (path,) in named:
        if not (found := _CHANNEL.fullmatch(name)):
            return []
        groups[_fold(found[1])].append((int(found[2]), found[1], path))
    for group in groups.values():
        group.sort()
    gaps = [group for group in groups.values() if [number for number, _, _ in group] != list(range(len(group)))]
    if gaps and len(gaps) < len(groups) and max(number for group in gaps for number, _, _ in group) < _MOST_CHANNELS:
        numbers = ", ".join(f"_{number:04}" for number, _, _ in gaps[0])
        raise InvalidInput(f"{gaps[0][0][2]} has the channels {numbers}: add the missing file, or list the cases")
    return [] if gaps else [(group[0][1], tuple(path for _, _, path in group)) for group in groups.values()]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _folded(named: _Named) -> _ByName:
    by_name: _ByName = {}
    for name, files in named:
        by_name.setdefault(_fold(name), []).append((name, files))
    return by_name


def _as_listed(listed: list[Mapping[Hashable, Any]]) -> list[Case]:
    cases: list[Case] = []
    for number, entries in enumerate(listed):
        files, values = {}, {}
        for key, value in entries.items():
            paths = value if isinstance(value, list | tuple) and value else [value]
            if key != "name" and all(map(_is_path, paths)):
                files[key] = tuple(os.path.abspath(os.path.expanduser(path)) for path in paths)
            else:
                values[key] = value
        if not files or files.keys() != (cases[0].files if cases else files).keys():
            raise InvalidInput(
                f"case {number} has files for {list(files)}: give every case at least one path, and paths under the "
                "same keys as the first"
            )
        files = {key: files[key] for key in cases[0].files} if cases else files
        cases.append(Case(values.pop("name", None), files, values))
    stems = [_stem(next(iter(case.files.values()))) for case in cases]
    names = list(map(os.path.basename, stems))
    if len(set(names)) < len(set(stems)):  # as where each case has a folder
        top = os.path.commonpath(list(map(os.path.dirname, stems)))
        names = [Path(stem).relative_to(top).as_posix() for stem in stems]
    return [case._replace(name=name) if case.name is None else case for case, name in zip(cases, names)]


def _stem(paths: tuple[str, ...]) -> str:
    folder, name = os.path.split(paths[0])
    return os.path.join(folder, stem_of(name).removesuffix("_0000") if len(paths) > 1 else stem_of(name))
