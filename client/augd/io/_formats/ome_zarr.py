"""OME-Zarr images and labels, and plain Zarr arrays, through zarr. Nothing is read here but metadata."""

import math
from typing import Any

import zarr
from zarr.storage import LocalStore, ZipStore

from augd_protocol.errors import InvalidInput

from .stored import SPATIAL, UNKNOWN, FileToOpen, Stored, in_one_unit

_LETTERS = {"time": "T", "channel": "C"}
_RGB = ["FF0000", "00FF00", "0000FF"]


def read(request: FileToOpen) -> Stored:
    path = request.path
    store = LocalStore(path, read_only=True) if path.is_dir() else ZipStore(path, mode="r")
    root = zarr.open(store, mode="r")
    request.open_files.callback(store.close)
    stored = _plain(root, request) if isinstance(root, zarr.Array) else _multiscale(root, request)
    request.admit(stored.array.chunks, stored.array.dtype.itemsize)
    return stored


def _plain(array: Any, request: FileToOpen) -> Stored:
    request.pick_series(["an array"])
    request.pick_level([array.shape], "")
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS") or ()
    axes = _letters([{"name": name} for name in names]) if len(names) == array.ndim else UNKNOWN * array.ndim
    return Stored(array, axes, reads_by_parts=True)


def _metadata(group: Any) -> Any:
    """Version 0.5 keeps under one key what 0.4 has at the top."""
    return group.attrs.get("ome", group.attrs)


def _images(group: Any) -> list[str]:
    """The paths of the images in a group, which may be one itself, a plate, a well, a list of labels or a series."""
    metadata = _metadata(group)
    if "multiscales" in metadata:
        return [""]
    if "plate" in metadata:
        wells = [well["path"] for well in metadata["plate"]["wells"]]
        return [f"{well}/{image}" for well in wells if well in group for image in _images(group[well])]
    if "well" in metadata:
        return [image["path"] for image in metadata["well"]["images"]]
    if "labels" in metadata:
        return list(metadata["labels"])
    names = [name for name, member in group.groups() if "multiscales" in _metadata(member)]
    return sorted(names, key=lambda name: (len(name), name))


def _multiscale(root: Any, request: FileToOpen) -> Stored:
    if not (paths := _images(root)):
        arrays = sorted(root.array_keys())
        advice = f". Name one of its arrays, such as {request.path / arrays[0]}" if arrays else ""
        raise request.no_image(f"it is a Zarr group with no OME-Zarr metadata{advice}")
    path = paths[request.pick_series(paths)]
    group = root[path] if path else root
    metadata = _metadata(group)
    pyramid = metadata["multiscales"][0]
    described = _axes(pyramid)
    axes, levels = _letters(described), [group[dataset["path"]] for dataset in pyramid["datasets"]]
    if any(level.ndim != len(axes) for level in levels):
        raise InvalidInput(f"{request.name} names {len(axes)} axes for an array of shape {levels[0].shape}")
    level = request.pick_level([each.shape for each in levels], axes)
    steps = list(pyramid["datasets"][level].get("coordinateTransformations", ()))
    further = pyramid.get("coordinateTransformations", [])
    if "coordinateSystems" not in pyramid:
        steps += further
    elif not any(axis.get("unit") for axis in described):  # they may be calibrated only in a further system
        for step in [each for each in further if "scale" in each][:1]:
            steps, described = [*steps, step], _axes_of_output(pyramid, step)
    scales = [part["scale"] for step in steps for part in step.get("transformations", [step]) if "scale" in part]
    sizes, unit = in_one_unit(
        {
            axis: (math.prod(float(scale[number]) for scale in scales), described[number].get("unit") or "")
            for number, axis in reversed(list(enumerate(axes)))
            if scales and axis in SPATIAL
        }
    )
    if request.label_of is None and "labels" in group and (labels := _images(group["labels"])):
        request.notes.append(
            f"holds the labels {', '.join(labels)}; --label takes one by its name, such as {labels[0]}"
        )
    colours = [str(channel.get("color")).upper() for channel in metadata.get("omero", {}).get("channels", ())]
    is_colour = colours == _RGB and "C" in axes and levels[level].dtype == "uint8"
    spacing = {axes.index(axis): size for axis, size in sizes.items()}
    return Stored(levels[level], axes, spacing, unit, is_colour, reads_by_parts=True, group=path)


def _axes(pyramid: Any) -> list[dict[str, Any]]:
    """Before version 0.4 an axis was only a name, and before 0.3 there were always five."""
    if "coordinateSystems" in pyramid:
        return _axes_of_output(pyramid, pyramid["datasets"][0]["coordinateTransformations"][0])
    return [{"name": axis} if isinstance(axis, str) else axis for axis in pyramid.get("axes", "tczyx")]


def _axes_of_output(pyramid: Any, step: Any) -> list[dict[str, Any]]:
    """From version 0.6, axes belong to the coordinate systems that transformations lead to."""
    systems, output = {each["name"]: each["axes"] for each in pyramid["coordinateSystems"]}, step.get("output")
    name = output.get("name") if isinstance(output, dict) else output
    return list(systems[name] if name else next(iter(systems.values())))


def _letters(described: list[dict[str, Any]]) -> str:
    letters = []
    for axis in described:
        name = str(axis.get("name")).lower()
        usual = name.upper() if name in ("t", "c", "z", "y", "x") else _LETTERS.get(name, UNKNOWN)
        letters.append(_LETTERS.get(axis.get("type", ""), usual))
    in_space = [number for number, axis in enumerate(described) if axis.get("type") == "space"]
    if any(letters[number] == UNKNOWN for number in in_space):
        for number, letter in zip(reversed(in_space), "XYZ"):
            letters[number] = letter
    if letters.count(UNKNOWN) == 1 and in_space:  # The format allows one axis of a type of its own.
        letters[letters.index(UNKNOWN)] = "N"
    return "".join(letters)
