"""Divides a Compose into groups that augd can do, and says what it decided."""

import copy
import inspect
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import Any

from monai.apps.detection.transforms.dictionary import ClipBoxToImaged
from monai.transforms.compose import Compose, OneOf, RandomOrder, SomeOf
from monai.transforms.traits import RandomizableTrait
from monai.transforms.transform import Transform

from augd_protocol.errors import InvalidInput

from . import _box_rules, _field_rules, _kspace_rules, _normalizing, _resizing_rules  # noqa: F401  they fill RULES
from ._compose import ConvertedCompose
from ._group import ConvertedAugmentd, log
from ._rules import RULES, NoMatch, require
from ._transform import Augmentd

_LAZY = "lazy resampling interpolates and pads differently; pass lazy=False to have it converted"
_CHOOSERS = (OneOf, SomeOf, RandomOrder)
# MONAI's transforms that do next to no work, or that only it can do.
_QUICK = re.compile(
    r"(Ensure\w+|To(Tensor|Numpy|Device|MetaTensor)|FromMetaTensor|CastToType|(Copy|Select|Delete|Concat)Items|Identity"
    r"|SqueezeDim|AsChannelLast|Transpose|SpatialCrop|(Load|Save)Image|ApplyPending)d?"
)
_COUNTERPARTS = {
    "Affine": "Affine",
    "BiasField": "BiasField",
    "ClipIntensityPercentiles": "Rescale",
    "GaussianSharpen": "Sharpen",
    "GibbsNoise": "Gibbs",
    "GridDistortion": "Elastic",
    "KSpaceSpikeNoise": "Spike",
    "MapLabelValue": "Relabel",
    "MaskIntensity": "ZeroWhere",
    "MedianSmooth": "Median",
    "Rotate": "Rotate",
    "SimulateLowResolution": "LowResolution",
    "ThresholdIntensity": "Clip",
    "Zoom": "Scale",
}


def convert(compose: Compose, *, prefix: bool = False) -> Compose:
    """Returns a copy of a MONAI `Compose` in which augd does the work of the transforms that it supports.

    Each group of neighbouring supported transforms becomes one `Augmentd`. Copies of MONAI's own transforms still draw
    the parameters, so every argument keeps MONAI's meaning and units, and each transform still resamples on its own.
    A crop with `num_samples` starts a new group, because what precedes it is done once for all of its patches. The copy
    starts from the random state of the original, and shares none with it. Positions, such as the `cache_n_trans` of a
    `CacheNTransDataset`, still count the original's transforms.

    The other transforms are only copied. The logger `augd.monai` warns of each of those that may take time. At the
    level `INFO` it also says what was replaced, and how the results differ.

    Args:
        compose: A `Compose` of dictionary transforms. It is not changed.
        prefix: Whether to convert what comes before the first random transform too, such as `Spacingd`. Use it for
            validation and for datasets with no cache. By default that stays in MONAI, because `CacheDataset` caches it.

    Returns:
        A new `Compose`, to use in place of the original.

    Examples:
        >>> import monai.transforms as mt
        >>> import torch
        >>> theirs = mt.Compose([mt.RandFlipd("image", prob=0.5), mt.RandRotated("image", range_x=0.3, prob=1)])
        >>> ours = augd.monai.convert(theirs)
        >>> ours.transforms
        (Augmentd(RandFlipd, RandRotated),)
        >>> sample = {"image": torch.rand(1, 128, 128)}
        >>> torch.allclose(ours(sample)["image"], theirs(sample)["image"], atol=1e-4)
        True
    """
    if not isinstance(compose, Compose):
        raise InvalidInput(
            f"convert takes a monai.transforms.Compose, not a {type(compose).__name__}: put your transforms in one"
        )
    result = copy.deepcopy(compose, {id(each): each for each in _not_to_copy(compose, set())})
    cached = (
        0 if prefix or isinstance(result, _CHOOSERS) else len(list(itertools.takewhile(_is_cached, result.transforms)))
    )
    return ConvertedCompose.like(result) if _regroup(result, cached) and type(result) is Compose else result


def _not_to_copy(value: Any, seen: set[int]) -> Iterator[Any]:
    """The program's own methods, whose objects may be its whole dataset, and what cannot be copied, such as a file."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Transform | RandomizableTrait | list | tuple):
        for part in value if isinstance(value, list | tuple) else vars(value).values():
            yield from _not_to_copy(part, seen)
    elif inspect.ismethod(value):
        if not isinstance(value.__self__, Transform):
            yield value
    else:
        try:
            copy.deepcopy(value)
        except Exception:  # pickling raises errors of many kinds
            yield value


def _is_cached(transform: Any) -> bool:
    return isinstance(transform, Transform) and not isinstance(transform, RandomizableTrait)


def _regroup(compose: Compose, cached: int) -> bool:
    """Changes the Compose, unless its settings rule that out."""
    try:
        _check_settings(compose)
    except NoMatch as reason:
        log.warning("Left all of %s in MONAI: %s.", type(compose).__name__, reason)
        return False
    transforms: list[Any] = list(compose.transforms[:cached])
    if transforms:
        log.info("Left %s in MONAI: CacheDataset caches them. Without a cache, pass prefix=True.", _names(transforms))
    if isinstance(compose, _CHOOSERS):  # each of whose transforms must keep its place
        compose.transforms = tuple(each for transform in compose.transforms for each in _grouped([transform]))
    else:
        compose.transforms = (*transforms, *_grouped(compose.transforms[cached:]))
    return True


def _grouped(listed: Sequence[Any]) -> list[Any]:
    transforms: list[Any] = []
    waiting: list[tuple[Any, list[str]]] = []
    for transform in listed:
        try:
            differences = _differences(transform)
        except (NoMatch, InvalidInput) as reason:
            transforms += [*_replaced(waiting), _left(transform, str(reason))]
            waiting = []
            continue
        # A crop looks at its input's values, and what comes before it is done once for all its patches.
        if RULES[type(transform)].patches:
            transforms, waiting = transforms + _replaced(waiting), []
        waiting.append((transform, differences))
    return transforms + _replaced(waiting)


def _check_settings(compose: Compose) -> None:
    require(
        type(compose) in (Compose, *_CHOOSERS),
        "it is a subclass of Compose, which may run its transforms in another way",
    )
    require(not compose.lazy, _LAZY)
    require(compose.map_items and not compose.unpack_items, "augd needs map_items=True and unpack_items=False")


def _differences(transform: Any) -> list[str]:
    kind = type(transform)
    if kind not in RULES:
        parent = next((each.__name__ for each in kind.__mro__ if each in RULES), None)
        raise NoMatch(f"a subclass of {parent} may behave differently" if parent else _no_rule(kind.__name__))
    require(not getattr(transform, "lazy", False), _LAZY)
    require(len(set(transform.keys)) == len(transform.keys), "its keys name the same entry twice")
    return list(RULES[kind].check(transform) or ())


def _no_rule(name: str) -> str:
    if f"{name}d" in (each.__name__ for each in RULES):
        return f"convert takes its dictionary form, {name}d"
    own = _COUNTERPARTS.get(name.removeprefix("Rand").removesuffix("d"))
    return "convert has no rule for it" + (f", though an Augmentd can run augd.{own}" if own else "")


def _left(transform: Any, reason: str) -> Any:
    if isinstance(transform, Augmentd | ConvertedCompose):
        return transform
    if isinstance(transform, Compose):
        _regroup(transform, 0)
    else:
        level = logging.INFO if _QUICK.fullmatch(type(transform).__name__) else logging.WARNING
        log.log(level, "Left %s in MONAI: %s.", _names([transform]), reason)
    return transform


def _replaced(waiting: list[tuple[Any, list[str]]]) -> list[Any]:
    transforms = [transform for transform, _ in waiting]
    if all(isinstance(each, ClipBoxToImaged) for each in transforms):  # which changes no image
        return transforms
    log.info(
        "Replaced %s with one Augmentd, which computes in float32 and leaves NaN and infinity out of statistics.",
        _names(transforms),
    )
    for transform, differences in waiting:
        for difference in differences:
            log.info("%s differs once converted: %s.", _names([transform]), difference)
    return [ConvertedAugmentd(transforms)]


def _names(transforms: list[Any]) -> str:
    return ", ".join(getattr(each, "__name__", type(each).__name__) for each in transforms)
