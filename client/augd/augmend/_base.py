"""What all transforms share, and the ways of combining them."""

import pickle
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import Any, SupportsIndex

import numpy as np
from numpy.random import RandomState

from augd_protocol.errors import InvalidInput
from augd_protocol.plan import Border

from .. import Transform
from .._for_adapters import AnyArray, hydra
from . import _arguments
from ._axes import NamedAxes, named_axes
from ._resampling import DrawnWarp, resample

_in_cloudpickle = ContextVar("in_cloudpickle", default=False)


def random_state(rng: Any) -> RandomState:
    if rng is None or rng is np.random:
        return np.random.mtrand._rand
    if not isinstance(rng, RandomState):
        raise InvalidInput(f"rng must be a numpy.random.RandomState or None, not {rng!r}")
    return rng


def is_branch(value: object) -> bool:
    return isinstance(value, (tuple, list)) or hydra.is_list(value)


def is_from_augmend(value: object) -> bool:
    """Such a transform would run in the worker, and may open OpenCL there."""
    return any(kind.__module__.partition(".")[0] == "augmend" for kind in type(value).__mro__)


class Portable:
    """Pickles through cloudpickle, so that the lambdas it holds reach a spawned worker."""

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # One pickler takes the whole graph: a transform's function is often a method of that same transform.
        if _in_cloudpickle.get():
            return super().__reduce_ex__(protocol)
        import cloudpickle

        token = _in_cloudpickle.set(True)
        try:
            return pickle.loads, (cloudpickle.dumps(self),)
        finally:
            _in_cloudpickle.reset(token)


class BaseTransform(Portable):
    """A transform of one array, and the base class for your own, which run in your process.

    `a + b` applies two transforms one after the other, and `a | b` picks one of them at random.

    Args:
        default_kwargs: The keyword arguments for `transform_func`. A call can override them.
        transform_func: It is called as `transform_func(x, rng=rng, **kwargs)`, and returns the new array.

    Examples:
        >>> from augd import augmend
        >>> class Offset(augmend.BaseTransform):
        ...     def __init__(self, by=1):
        ...         super().__init__({"by": by}, lambda x, rng, by: x + by)
        >>> Offset(10)(np.arange(3)), Offset(10)(np.arange(3), by=5)
        (array([10, 11, 12]), array([5, 6, 7]))
    """

    def __init__(self, default_kwargs: Mapping[str, Any], transform_func: Callable[..., Any]) -> None:
        if not callable(transform_func):
            raise InvalidInput(f"{type(self).__name__} needs a function of (x, rng), not {transform_func!r}")
        self._default_kwargs = default_kwargs
        self._transform_func = transform_func

    def __call__(self, x: Any, rng: Any = None, **kwargs: Any) -> Any:
        """Returns the transformed array.

        Args:
            x: The array.
            rng: A `numpy.random.RandomState`. None means NumPy's global generator.
            **kwargs: Arguments that replace the transform's own for this call.
        """
        return self._transform_func(x, rng=np.random if rng is None else rng, **{**self._default_kwargs, **kwargs})

    def __add__(self, other: "BaseTransform") -> "ConcatenateTransform":
        return ConcatenateTransform([self, other])

    def __or__(self, other: "BaseTransform") -> "ChoiceTransform":
        options = (side.transforms if isinstance(side, ChoiceTransform) else [side] for side in (self, other))
        return ChoiceTransform(option for side in options for option in side)

    def __repr__(self) -> str:
        return type(self).__name__


class BuiltIn(BaseTransform):
    """Holds only its arguments. They are checked when it is built, as far as they can be without an array."""

    def __init__(self, **arguments: Any) -> None:
        self._default_kwargs = arguments
        try:
            self._check_all(arguments)
        except InvalidInput as error:
            raise self._named(error) from None

    def __call__(self, x: Any, rng: Any = None, **kwargs: Any) -> Any:
        """Returns the transformed array.

        Args:
            x: The array.
            rng: A `numpy.random.RandomState`. None means NumPy's global generator.
            **kwargs: Arguments that replace the transform's own for this call.
        """
        arguments = {**self._default_kwargs, **kwargs}
        try:
            if kwargs:
                self._check_all(arguments)
            if isinstance(x, Mapping):
                raise InvalidInput("it takes an array, not a mapping: pass a list of arrays, or use augd.Pipeline")
            array = np.asanyarray(x)
            return self._apply(
                array, random_state(rng), _arguments.axes_of(arguments.get("axis"), array.shape), arguments
            )
        except InvalidInput as error:
            raise self._named(error) from None

    def _check(self, arguments: dict[str, Any]) -> None:
        """Checks the arguments other than `axis`, `order` and `mode`."""

    def _apply(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: dict[str, Any]) -> AnyArray:
        raise NotImplementedError

    def _check_all(self, arguments: dict[str, Any]) -> None:
        if unknown := arguments.keys() - self._default_kwargs.keys() - {"use_gpu", "workers"}:
            raise InvalidInput(f"there is no argument {min(unknown)!r}: it takes {', '.join(self._default_kwargs)}")
        if arguments.get("axis") is not None:
            _arguments.listed_axes(arguments["axis"])
        _arguments.interpolation(arguments.get("order", 0))
        _arguments.border(arguments.get("mode", "constant"))
        self._check(arguments)

    def _named(self, error: InvalidInput) -> InvalidInput:
        return InvalidInput(f"{type(self).__name__}: {error}")


class Resampling(BuiltIn):
    """A warp. What it draws depends only on the array's shape, and on the arguments other than `order`."""

    def _draw(self, named: NamedAxes, rng: RandomState, arguments: Mapping[str, Any]) -> tuple[Transform, Border]:
        raise NotImplementedError

    def _apply(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: dict[str, Any]) -> AnyArray:
        return resample([self._warp_of(array, rng, axes, arguments)])[0]

    def _warp_of(self, array: AnyArray, rng: RandomState, axes: list[int], arguments: Mapping[str, Any]) -> DrawnWarp:
        named = named_axes(array.shape, tuple(axes))
        step, border = self._draw(named, rng, arguments)
        return DrawnWarp(named, step, border, [array], [_arguments.interpolation(arguments["order"])])

    def _draws_like(self, other: "Resampling") -> bool:
        """A cubic warp reads a larger box, and so rounds its positions differently."""
        ours, theirs = self._default_kwargs, other._default_kwargs
        if type(self) is not type(other) or (ours["order"] == 3) != (theirs["order"] == 3):
            return False
        for name, value in ours.items():
            if not (name == "order" or value is theirs[name] or np.array_equal(value, theirs[name])):
                return False
        return True


class Identity(BaseTransform):
    """Returns its array unchanged. Use it for the label when the image has an intensity transform.

    Examples:
        >>> from augd import augmend
        >>> aug = augmend.Augmend([augmend.IntensityScaleShift(scale=2, shift=0), augmend.Identity()])
        >>> [array.tolist() for array in aug([np.array([1.0, 2.0]), np.array([1, 2])])]
        [[2.0, 4.0], [1, 2]]
    """

    def __init__(self) -> None:
        pass

    def __call__(self, x: Any, rng: Any = None, **kwargs: Any) -> Any:
        """Returns `x` itself.

        Args:
            x: The array.
            rng: Ignored.
            **kwargs: Ignored.
        """
        return x


class Lambda(BaseTransform):
    """Runs a function of yours in your process. It may change the array's shape and dtype.

    Args:
        func: It is called as `func(x, rng=rng)`. A lambda reaches spawned workers too. None changes nothing.

    Examples:
        >>> from augd import augmend
        >>> augmend.Lambda(lambda x, rng: x[::2])(np.arange(6))
        array([0, 2, 4])
    """

    def __init__(self, func: Callable[..., Any] | None = None) -> None:
        super().__init__({}, Identity() if func is None else func)


class _Combination(BaseTransform):
    def __init__(self, transforms: Iterable[Callable[..., Any]]) -> None:
        self.transforms = tuple(transforms)
        if not all(callable(item) and not isinstance(item, type) for item in self.transforms):
            raise InvalidInput(f"{type(self).__name__} combines transforms such as Flip(), not {self.transforms!r}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.transforms!r}"


class ConcatenateTransform(_Combination):
    """Applies several transforms to one array, in order. `a + b` makes one.

    Args:
        transforms: The transforms.

    Examples:
        >>> from augd import augmend
        >>> double, increase = augmend.Lambda(lambda x, rng: 2 * x), augmend.Lambda(lambda x, rng: x + 1)
        >>> augmend.ConcatenateTransform([double, increase])(np.arange(3))
        array([1, 3, 5])
    """

    def __call__(self, x: Any, rng: Any = None) -> Any:  # type: ignore[override]
        """Returns the transformed array.

        Args:
            x: The array.
            rng: A `numpy.random.RandomState`. None means NumPy's global generator.
        """
        for transform in self.transforms:
            x = transform(x, rng)
        return x


class ChoiceTransform(_Combination):
    """Applies one of several transforms to one array, chosen at random. `a | b` makes one.

    Args:
        transforms: The transforms to choose from.
        weights: One number for each transform, in proportion to its probability. None makes them equally likely.

    Examples:
        >>> from augd import augmend
        >>> double = augmend.Lambda(lambda x, rng: 2 * x)
        >>> augmend.ChoiceTransform([augmend.Flip(), double], weights=[0, 1])(np.arange(3))
        array([0, 2, 4])
    """

    def __init__(self, transforms: Iterable[Callable[..., Any]], weights: Any = None) -> None:
        super().__init__(transforms)
        self.weights = _arguments.chances(weights, len(self.transforms))

    def __call__(self, x: Any, rng: Any = None) -> Any:  # type: ignore[override]
        """Returns the transformed array.

        Args:
            x: The array.
            rng: A `numpy.random.RandomState`. None means NumPy's global generator.
        """
        rng = random_state(rng)
        return self.transforms[rng.choice(len(self.transforms), p=self.weights)](x, rng)
