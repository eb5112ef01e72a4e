"""Augmend and Choice, which hold steps and a stream of random numbers."""

import itertools
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.random import RandomState

from augd_protocol.errors import InvalidInput

from .._for_adapters import digest, process_place, rank_name
from . import _arguments
from ._base import BaseTransform, Portable, is_branch, is_from_augmend, random_state
from ._tree import TransformTree

# Process-wide, because a pool can hand one worker a fresh copy of the same generator with every task.
_inherited_calls = itertools.count()


class _Steps(Portable):
    def __init__(self, rng: Any) -> None:
        self._transforms: list[Callable[..., Any]] = []
        self._adopt(rng)

    def __call__(self, x: Any, rng: Any = None) -> Any:
        """Augments one array, or nested lists of arrays, and returns them in the same form.

        Args:
            x: The array or arrays.
            rng: A `numpy.random.RandomState` for this call and later ones. None keeps the present generator.
        """
        if rng is not None:
            self._adopt(rng)
        result = self._run(x if is_branch(x) else (x,), self._stream() if rng is None else random_state(rng))
        is_lone = not is_branch(x) and is_branch(result) and len(result) == 1 and not is_branch(result[0])
        return result[0] if is_lone else result

    def __len__(self) -> int:
        return len(self._transforms)

    def _run(self, x: Any, rng: RandomState) -> Any:
        raise NotImplementedError

    def _append(self, transform: Any) -> None:
        is_tree = not callable(transform) or isinstance(transform, BaseTransform | type) or is_from_augmend(transform)
        self._transforms.append(TransformTree(transform) if is_tree else transform)

    def _adopt(self, rng: Any) -> None:
        # NumPy's global generator is looked up on each call: a pickled copy would be the same in every worker.
        self._rng = None if random_state(rng) is random_state(None) else rng
        self._pid = os.getpid()

    def _stream(self) -> RandomState:
        """A generator that came from another process is also in this one's siblings, so it only seeds a new one."""
        rng = random_state(self._rng)
        if self._pid == os.getpid() or (self._rng is None and _loader_seeded_numpy()):
            return rng
        entropy = digest(rank_name(), process_place(), int(rng.randint(2**31 - 1)), next(_inherited_calls))
        return RandomState(np.random.PCG64(entropy))


def _loader_seeded_numpy() -> bool:
    loading = sys.modules.get("torch.utils.data")
    return loading is not None and loading.get_worker_info() is not None


class Augmend(_Steps):
    """A list of transforms that are applied in order, each with its own probability.

    In a process other than the one that built it, an `Augmend` uses its `rng` only as a seed, and mixes in the worker
    and the rank, so that no two workers make the same draws. Such a run repeats if the loader is seeded too. An `rng`
    that you pass in a call is used as it is.

    Args:
        *transforms: The first transforms, in any form that `add` takes.
        probabilities: One for each of `transforms`. With None, all are always applied.
        rng: A `numpy.random.RandomState`. None means NumPy's global generator, which torch seeds for each
            DataLoader worker.

    Examples:
        >>> from augd import augmend
        >>> aug = augmend.Augmend()
        >>> aug.add([augmend.Elastic(order=1), augmend.Elastic(order=0)], probability=0.9)
        >>> image, label = aug([np.ones((32, 32), np.float32), np.full((32, 32), 7, np.uint8)])
        >>> image.shape, np.unique(label).tolist()
        ((32, 32), [7])
    """

    def __init__(self, *transforms: Any, probabilities: Sequence[float] | None = None, rng: Any = None) -> None:
        super().__init__(rng)
        self._probabilities: list[float] = []
        if probabilities is not None and np.shape(probabilities) != (len(transforms),):
            raise InvalidInput(
                f"probabilities must have one value for each of {len(transforms)} transforms, not {probabilities!r}"
            )
        for number, transform in enumerate(transforms):
            self.add(transform, 1 if probabilities is None else probabilities[number])

    def add(self, transform: Any, probability: float = 1.0) -> None:
        """Appends a transform.

        Args:
            transform: A transform, a list with one transform for each array, or a function of `(arrays, rng)` such as a
                `Choice`.
            probability: The probability that it is applied, from 0 to 1.
        """
        if not (isinstance(probability, numbers.Real) and 0 <= float(probability) <= 1):
            raise InvalidInput(f"probability must be from 0 to 1, not {probability!r}")
        self._append(transform)
        self._probabilities.append(probability)

    def flow(self, iterable: Iterable[Any]) -> Iterator[Any]:
        """Returns an iterator that augments each item when it is asked for.

        Args:
            iterable: Arrays, or lists of arrays.

        Examples:
            >>> from augd import augmend
            >>> aug = augmend.Augmend(augmend.RandomCrop(size=2))
            >>> [patch.shape for patch in aug.flow([np.eye(4), np.eye(5)])]
            [(2, 2), (2, 2)]
        """
        return (self(item) for item in iterable)

    def torch_wrap(self, dataset: Any) -> Any:
        """Returns a torch Dataset of augmented tensors, for a DataLoader with any number of workers.

        The tensors are always copies, even where a transform returns a view.

        Args:
            dataset: A map-style dataset whose items are tensors, NumPy arrays or numbers, or nested lists of them.

        Examples:
            >>> from augd import augmend
            >>> augmend.Augmend(augmend.RandomCrop(size=2)).torch_wrap([np.eye(4)])[0].shape
            torch.Size([2, 2])
        """
        from ._dataset import WrappedDataset

        return WrappedDataset(self, dataset)

    def tf_map(self, *args: Any) -> NoReturn:
        """Raises `InvalidInput`, because augd does not support this method of augmend's.

        Args:
            *args: Ignored.

        Examples:
            >>> augd.augmend.Augmend().tf_map()
            Traceback (most recent call last):
            augd.InvalidInput: tf_map is not supported: call the Augmend inside tf.numpy_function, or use `flow`
        """
        raise InvalidInput("tf_map is not supported: call the Augmend inside tf.numpy_function, or use `flow`")

    def __repr__(self) -> str:
        steps = enumerate(zip(self._probabilities, self._transforms), 1)
        return "\n".join(f"{number} (p={chance:.2f}): {step!r}" for number, (chance, step) in steps)

    def _run(self, x: Any, rng: RandomState) -> Any:
        for chance, step in zip(self._probabilities, self._transforms):
            if rng.random_sample() < chance:
                x = step(x, rng=rng)
        return x


class Choice(_Steps):
    """Applies one of its transforms, chosen at random. Unlike `ChoiceTransform`, it takes several arrays.

    Args:
        *transforms: The transforms to choose from, in any form that `Augmend.add` takes.
        weights: One number for each transform, in proportion to its probability. None makes them equally likely.

    Examples:
        >>> from augd import augmend
        >>> aug = augmend.Augmend()
        >>> aug.add(augmend.Choice([augmend.Flip(), augmend.Flip()], [augmend.Rotate(), augmend.Rotate()]))
        >>> first, second = aug([np.eye(8), np.eye(8)])
        >>> np.array_equal(first, second)
        True
    """

    def __init__(self, *transforms: Any, weights: Any = None) -> None:
        super().__init__(None)
        self._weights = None if weights is None else _arguments.chances(weights, len(transforms))
        for transform in transforms:
            self._append(transform)

    def add(self, transform: Any) -> None:
        """Appends a transform that is as likely as each of the others. The `Choice` must have no `weights`.

        Args:
            transform: A transform, in any form that `Augmend.add` takes.
        """
        if self._weights is not None:
            raise InvalidInput("this Choice has weights, so it cannot be added to: pass all transforms to Choice()")
        self._append(transform)

    def __repr__(self) -> str:
        return f"Choice{self._transforms!r}"

    def _run(self, x: Any, rng: RandomState) -> Any:
        chances = _arguments.chances(None, len(self)) if self._weights is None else self._weights
        return self._transforms[rng.choice(len(self), p=chances)](x, rng=rng)
