"""Decides which entry of a pipeline's sample each file is, and what stands in for the other entries that it names."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import augd
from augd._for_adapters import every_step
from augd.io._formats.stored import spatial_of

Keys = tuple[Hashable, ...]  # from the top of a sample to one entry

_IMPLIED: dict[Hashable, augd.Target] = {"image": augd.Image()} | dict.fromkeys(("label", "mask", "seg"), augd.Label())
_REGIONS = ("within", "weights", "mask")
_READ_BY_INTENSITY = ("reference", "mask", "label")


@dataclass
class Roles:
    pipeline: augd.Pipeline
    targets: dict[Keys, Any]
    image: Keys
    label: Keys | None
    foregrounds: list[Keys]  # guides to a crop that the label stands in for
    regions: list[Keys]  # masks and maps that are taken to be 1 everywhere
    consulted: list[Keys]  # entries that intensity steps read
    notes: list[str]

    def zoom(self, keys: Keys | None) -> dict[str, float]:
        spatial, zoom = spatial_of(self.pipeline.axes), getattr(self.targets.get(keys or ()), "zoom", 1)
        if isinstance(zoom, Mapping):
            return {axis: zoom.get(axis, 1) for axis in spatial}
        return dict(zip(spatial, zoom if isinstance(zoom, tuple) else [zoom] * len(spatial)))

    @property
    def axes(self) -> str:
        """As the user's program must hold the image."""
        return str(self.targets[self.image].axes or self.pipeline.axes)


def assign(pipeline: augd.Pipeline, has_label: bool, entry: str | None = None) -> Roles:
    steps = list(every_step(pipeline.transforms))
    lone = pipeline.targets if isinstance(pipeline.targets, augd.Target) else None
    declared: dict[Keys, Any] = {("image",): lone} if lone else dict(_flattened(pipeline.targets))
    targets = dict(declared)

    def names(*fields: str) -> list[Hashable]:
        given = [getattr(step, field, None) for step in steps for field in fields]
        return list(dict.fromkeys(name for name in given if name is not None))

    def named(*fields: str) -> list[Keys]:
        return [keys for keys in targets if any(is_named(keys, name) for name in names(*fields))]

    only = [name for listed in names("only") for name in listed]  # type: ignore[attr-defined]
    for name in [*only, *names("foreground", *_REGIONS, *_READ_BY_INTENSITY)]:
        _declare(targets, name, declared, augd.Keep() if name in names("foreground", *_REGIONS) else lone)
    if not any(isinstance(target, augd.Image) for target in targets.values()):
        targets.setdefault(("image",), augd.Image())
    image = _the_image(targets, entry)

    labels = [keys for keys, target in targets.items() if isinstance(target, augd.Label)]
    labels.sort(key=lambda keys: (keys not in named("foreground"), keys in named(*_REGIONS)))
    if has_label and not labels:
        labels = [("outlines",) if any(keys[0] == "label" for keys in targets) else ("label",)]
        targets[labels[0]] = augd.Label()
    label = labels[0] if has_label else None

    foregrounds = [keys for keys in named("foreground") if not isinstance(targets[keys], augd.Image | augd.Label)]
    regions = [keys for keys in named(*_REGIONS) if keys not in (image, label, *named("foreground"))]
    notes = [f"no file holds {_spelt(keys)!r}, so it is taken to be 1 everywhere" for keys in regions]
    if has_label:
        notes += [f"no file holds {_spelt(keys)!r}, so it is made from the label" for keys in foregrounds]
    elif any(not isinstance(targets[keys], augd.Image) for keys in named("foreground")):
        notes.append("with no --label there is no foreground, so crops are uniform")
    for keys in foregrounds:
        targets[keys] = augd.Keep()
    for keys in named("mask"):
        if isinstance(targets[keys], augd.Keep):
            targets[keys] = augd.Label()
    return Roles(pipeline, targets, image, label, foregrounds, regions, named(*_READ_BY_INTENSITY), notes)


def _flattened(targets: Any, keys: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(targets, Mapping | tuple):
        for key, target in targets.items() if isinstance(targets, Mapping) else enumerate(targets):
            yield from _flattened(target, (*keys, key))
    elif targets is not None:
        yield keys, targets


def nested(entries: Mapping[Keys, Any]) -> dict[Hashable, Any]:
    """A tuple becomes a dict by position, which answers to the same names."""
    top: dict[Hashable, Any] = {}
    for keys, value in entries.items():
        holder = top
        for key in keys[:-1]:
            holder = holder.setdefault(key, {})
        holder[keys[-1]] = value
    return top


def is_named(keys: Keys, name: Hashable) -> bool:
    if isinstance(name, tuple):
        return keys[: len(name)] == name
    return keys[0] == name or (isinstance(name, str) and name in keys)


def _spelt(keys: Keys) -> str:
    return "/".join(map(str, keys))


def _declare(targets: dict[Keys, Any], name: Hashable, declared: dict[Keys, Any], otherwise: Any) -> None:
    """Adds the entry that a step names, where a real sample could hold it without a target of its own."""
    if any(is_named(keys, name) for keys in targets):
        return
    keys = name if isinstance(name, tuple) else (name,)
    implied = [_IMPLIED[key] for key in keys if key in _IMPLIED]
    target = implied[-1] if implied else otherwise
    for holder, covering in declared.items():
        if holder == keys[: len(holder)]:  # A target that is given for a container covers all that it holds.
            targets.pop(holder, None)
            target = covering
    if target is not None:
        targets[keys] = target


def _the_image(targets: dict[Keys, Any], entry: str | None) -> Keys:
    images = [keys for keys, target in targets.items() if isinstance(target, augd.Image)]
    if not images:
        raise augd.InvalidInput("the pipeline's targets hold no Image, so there is no place for the file in a sample")
    if entry is None:
        return min(images, key=lambda keys: not targets[keys].intensity)
    for keys in images:
        if entry in (_spelt(keys), str(keys[-1])):
            return keys
    raise augd.InvalidInput(f"--entry {entry!r} is none of the pipeline's images: {', '.join(map(_spelt, images))}")
