"""Divides a Compose into groups that augd can do, and says what it decided."""

import copy
import inspect
import itertools
import math
from collections.abc import Iterator
from typing import Any

from monai.transforms.compose import Compose
from monai.transforms.traits import RandomizableTrait
from monai.transforms.transform import Transform

from augd_protocol.errors import InvalidInput

from . import _crop_rules, _intensity_rules, _normalizing, _spatial_rules  # noqa: F401  they fill RULES
from ._compose import ConvertedCompose
from ._group import ConvertedAugmentd, log
from ._rules import RULES, NoMatch, require
from ._transform import Augmentd

_LAZY = "lazy resampling interpolates and pads differently; pass lazy=False to have it converted"


def convert(compose: Compose) -> Compose:
    """Returns a copy of a MONAI `Compose` in which augd does the work of the transforms that it supports.

    Each group of neighbouring supported transforms becomes one `Augmentd`. Copies of MONAI's own transforms still draw
    the parameters, so every argument keeps MONAI's meaning and units, and each transform still resamples on its own.
    A crop with `num_samples` starts a new group, because what precedes it is done once for all of its patches. The copy
    starts from the random state of the original, and shares none with it. Positions, such as the `cache_n_trans` of a
    `CacheNTransDataset`, still count the original's transforms.

    The other transforms are only copied. So is everything before the first random transform, because `CacheDataset`
    caches that. The logger `augd.monai` warns of each transform that was not converted and of each difference in the
    results. At the level `INFO` it also says what was replaced.

    Args:
        compose: A `Compose` of dictionary transforms. It is not changed.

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
    cached = len(list(itertools.takewhile(_is_cached, result.transforms)))
    return ConvertedCompose.like(result) if _regroup(result, cached) else result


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
        log.info(
            "Left %s in MONAI: CacheDataset caches what comes before the first random transform.", _names(transforms)
        )
    waiting: list[tuple[Any, list[str]]] = []
    for transform in compose.transforms[cached:]:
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
    compose.transforms = (*transforms, *_replaced(waiting))
    return True


def _check_settings(compose: Compose) -> None:
    require(type(compose) is Compose, "it is a subclass of Compose, which may run its transforms in another way")
    require(not compose.lazy, _LAZY)
    require(compose.map_items and not compose.unpack_items, "augd needs map_items=True and unpack_items=False")


def _differences(transform: Any) -> list[str]:
    kind = type(transform)
    if kind not in RULES:
        parent = next((each.__name__ for each in kind.__mro__ if each in RULES), None)
        raise NoMatch(f"a subclass of {parent} may behave differently" if parent else "augd has no equivalent of it")
    require(not getattr(transform, "lazy", False), _LAZY)
    require(len(set(transform.keys)) == len(transform.keys), "its keys name the same entry twice")
    return list(RULES[kind].check(transform) or ())


def _left(transform: Any, reason: str) -> Any:
    if isinstance(transform, Augmentd | ConvertedCompose):
        return transform
    if isinstance(transform, Compose):
        _regroup(transform, 0)
    else:
        log.warning("Left %s in MONAI: %s.", _names([transform]), reason)
    return transform


def _replaced(waiting: list[tuple[Any, list[str]]]) -> list[Any]:
    transforms = [transform for transform, _ in waiting]
    if all(math.isinf(RULES[type(transform)].pays_from(transform)) for transform in transforms):
        if transforms:
            log.warning(
                "Left %s in MONAI: so little work takes less time than a round trip to the server.", _names(transforms)
            )
        return transforms
    log.info(
        "Replaced %s with one Augmentd, which computes in float32 and leaves NaN and infinity out of statistics.",
        _names(transforms),
    )
    for transform, differences in waiting:
        for difference in differences:
            log.warning("%s differs once converted: %s.", _names([transform]), difference)
    return [ConvertedAugmentd(transforms)]


def _names(transforms: list[Any]) -> str:
    return ", ".join(getattr(each, "__name__", type(each).__name__) for each in transforms)
