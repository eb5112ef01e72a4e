"""Applies one transform to each of several arrays, all with the same random numbers."""

import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.random import RandomState

from augd_protocol.errors import InvalidInput, LimitExceeded

from .._for_adapters import AnyArray
from . import _arguments
from ._base import BaseTransform, BuiltIn, Identity, Portable, Resampling, is_branch, is_from_augmend, random_state
from ._resampling import DrawnWarp, resample

_spare = threading.local()


class TransformTree(Portable):
    """Applies one transform to each of several arrays, with the same random numbers, so that they stay aligned.

    `Augmend.add` makes one from a list, so you seldom need this class yourself.

    Args:
        tree: A list of transforms, one for each array. Lists may be nested.

    Examples:
        >>> from augd import augmend
        >>> image, label = augmend.TransformTree([augmend.Flip(), augmend.Flip()])([np.arange(4), np.arange(4)])
        >>> np.array_equal(image, label)
        True
    """

    def __init__(self, tree: Any) -> None:
        self.tree = tree if is_branch(tree) else (tree,)
        _require_transforms(self.tree)

    def __call__(self, x: Any, rng: Any = None) -> Any:
        """Returns the transformed arrays, nested as the tree is.

        Args:
            x: The arrays, nested as the tree is.
            rng: A `numpy.random.RandomState`. None means NumPy's global generator.
        """
        seed = int(random_state(rng).randint(2**31 - 1))
        return _shaped_like(self.tree, iter(_apply_each(_leaves(self.tree, x), seed)))

    def __repr__(self) -> str:
        return repr(self.tree[0] if len(self.tree) == 1 else self.tree)


def _require_transforms(tree: Any) -> None:
    if is_branch(tree):
        for item in tree:
            _require_transforms(item)
    elif is_from_augmend(tree):
        raise InvalidInput(f"{tree!r} is built on a class imported from augmend itself: import it from augd.augmend")
    elif not isinstance(tree, BaseTransform):
        raise InvalidInput(
            f"{tree!r} is not a transform of augd.augmend: pass an instance, such as Flip(), "
            "or wrap a function in Lambda"
        )


def _leaves(tree: Any, x: Any) -> list[tuple[Any, Any]]:
    """Each transform with its array."""
    if not is_branch(tree) and not is_branch(x):
        return [(tree, x)]
    if not (is_branch(tree) and is_branch(x) and len(tree) == len(x)):
        given = f"{len(x)} items" if is_branch(x) else "one array"
        raise InvalidInput(
            f"{tree!r} was given {given}: list one transform for each array, with Identity() to skip one"
        )
    return [leaf for leaves in map(_leaves, tree, x) for leaf in leaves]


def _shaped_like(tree: Any, results: Iterator[Any]) -> Any:
    items = [_shaped_like(item, results) if is_branch(item) else next(results) for item in tree]
    return items if isinstance(tree, list) else tuple(items)


def _apply_each(leaves: list[tuple[Any, Any]], seed: int) -> list[Any]:
    """Warps go first, all at once. They change no array, and a later transform might."""
    results = [x for _, x in leaves]
    warps: list[int] = []
    others: list[int] = []
    for number, (transform, x) in enumerate(leaves):
        is_warp = isinstance(transform, Resampling) and type(transform).__call__ is BuiltIn.__call__
        if is_warp and type(x) is np.ndarray and all(_changes_nothing(leaves[other][0]) for other in others):
            warps.append(number)
        elif type(transform) is not Identity:
            others.append(number)
    if warps:
        try:
            for number, result in zip(warps, resample(_draw_warps([leaves[number] for number in warps], seed))):
                results[number] = result
        except (InvalidInput, LimitExceeded):
            # One by one, an error names its transform, and arrays that pass a limit only together do not.
            others = sorted(others + warps)
    for number in others:
        transform, x = leaves[number]
        results[number] = transform(x, rng=_seeded(seed) if _changes_nothing(transform) else RandomState(seed))
    return results


def _changes_nothing(transform: Any) -> bool:
    """Whether it runs none of the user's code, which could write to an array or keep the generator."""
    is_ours = isinstance(transform, BuiltIn) and type(transform).__call__ is BuiltIn.__call__
    return is_ours and not any(map(callable, transform._default_kwargs.values()))


def _draw_warps(leaves: list[tuple[Resampling, AnyArray]], seed: int) -> list[DrawnWarp]:
    warps: list[DrawnWarp] = []
    last = leaves[0][0]
    for transform, array in leaves:
        arguments = transform._default_kwargs
        if warps and array.shape == warps[-1].arrays[0].shape and transform._draws_like(last):
            warps[-1].arrays.append(array)
            warps[-1].interpolations.append(_arguments.interpolation(arguments["order"]))
        else:
            axes = _arguments.axes_of(arguments["axis"], array.shape)
            warps.append(transform._warp_of(array, _seeded(seed), axes, arguments))
        last = transform
    return warps


def _seeded(seed: int) -> RandomState:
    """As `RandomState(seed)`, until this thread's next call. Making a new one takes twenty times as long."""
    if not hasattr(_spare, "generator"):
        _spare.generator = RandomState()
    generator: RandomState = _spare.generator
    generator.seed(seed)
    return generator
