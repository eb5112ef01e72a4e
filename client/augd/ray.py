"""Use augd inside Ray Data. `Augment` is a callable for `map_batches`."""

import dataclasses
import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from augd_protocol.errors import InvalidInput

from . import Pipeline
from ._for_adapters import AnyArray, cached_property, chosen_server, under_ray

__all__ = ["Augment"]


class Augment:
    """Augments each row of a Ray Data batch as one sample, whose entries are the row's columns.

    Pass the class to `map_batches`, so that Ray keeps actors alive. An instance works too, but Ray then runs tasks, and
    each new worker process has to start a server.

    ```python
    dataset.map_batches(
        augd.ray.Augment,
        fn_constructor_args=[pipeline],
        fn_constructor_kwargs={"key": "id", "epoch": 0},
        batch_size=8,
        num_gpus=1,
        compute=ray.data.ActorPoolStrategy(size=1),
    )
    ```

    Each actor starts a private server on the GPU that Ray gave it, unless the pipeline's `server` or the variable
    `AUGD_SERVER` names another one.

    Args:
        pipeline: The pipeline to run. Its `targets` and `spacing` name columns. Numbers, strings and 1-D arrays pass
            through, and any other array needs a target.
        key: The name of an integer column, or a list of names. A row's draw then depends only on the pipeline's seed
            and those values, so a block that Ray retries gives the same bytes, and rows with equal keys get equal
            draws. With None, every call makes new draws, which do not repeat from run to run even with a seed.
        epoch: A number that goes first in each key. Map the dataset again for each epoch. `key="id", epoch=n` draws as
            `AugmentedDataset(keyed=True)` does after `set_epoch(n)`.

    Examples:
        >>> pipeline = augd.Pipeline([augd.RandomCrop(2)], axes="YX", seed=0)
        >>> augment = augd.ray.Augment(pipeline, key="id")
        >>> batch = {"id": np.array([7, 7, 8]), "image": np.stack([np.arange(100).reshape(10, 10)] * 3)}
        >>> first, second, third = augment(batch)["image"]
        >>> first.shape, np.array_equal(first, second), np.array_equal(first, third)
        ((2, 2), True, False)
    """

    def __init__(self, pipeline: Pipeline, *, key: str | Sequence[str] | None = None, epoch: int | None = None) -> None:
        if not isinstance(pipeline, Pipeline):
            raise InvalidInput(f"Augment needs an augd.Pipeline, not {type(pipeline).__name__}")
        names = [key] if isinstance(key, str) else key
        if names is not None and not (isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names)):
            raise InvalidInput(f"key must be the name of a column, or a list of names, not {key!r}")
        if epoch is not None and not (hasattr(epoch, "__index__") and epoch >= 0):
            raise InvalidInput(f"epoch must be a whole number of 0 or more, not {epoch!r}")
        if epoch is not None and names is None:
            raise InvalidInput("epoch is part of each row's key, so it needs `key`: name a column of row numbers")
        self.pipeline = pipeline
        self.key = tuple(names or ())
        self.epoch = None if epoch is None else operator.index(epoch)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Augments a batch, and returns its columns.

        Shapes may differ from row to row. A column comes back as one array if its rows agree in shape and dtype, and
        otherwise as an array of objects, which is Ray's ragged form.

        Args:
            batch: A dict of columns, which is Ray's default `batch_format`.
        """
        rows = _rows(batch)
        if not rows:
            return dict(batch)
        results = self._for_this_worker().batch(rows, keys=self._keys(batch))
        # A column of Locations is left out.
        kept = {name: column for name, column in batch.items() if all(name in result for result in results)}
        # A column that passes through is left whole: rebuilt from its rows, it could change its type.
        changed = [name for name in kept if any(new[name] is not old[name] for new, old in zip(results, rows))]
        added = dict.fromkeys(name for result in results for name in result if name not in batch)
        return kept | {name: _column([result.get(name) for result in results]) for name in (*changed, *added)}

    def _keys(self, batch: Mapping[str, Any]) -> list[tuple[int, ...]] | None:
        columns = []
        for name in self.key:
            if name not in batch:
                raise InvalidInput(
                    f"key={name!r} is not a column of the batch. Its columns are {', '.join(map(repr, batch))}"
                )
            try:
                columns.append([operator.index(value) for value in batch[name]])
            except TypeError:
                raise InvalidInput(
                    f"the key column {name!r} must hold one integer in every row, and no nulls: "
                    "add a column of row numbers, or of a hash such as zlib.crc32"
                ) from None
        first = () if self.epoch is None else (self.epoch,)
        return [(*first, *key) for key in zip(*columns)] if columns else None

    def _for_this_worker(self) -> Pipeline:
        """Decided at each call, since the object may have been built in the driver, which has other variables."""
        if chosen_server(self.pipeline.server) not in (None, "private"):
            return self.pipeline
        # Ray sets this to the worker's number of CPUs. On a CPU device, every actor's server would take all cores.
        if under_ray() and (cores := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
            os.environ.setdefault("POCL_MAX_PTHREAD_COUNT", cores)
        return self._private

    @cached_property
    def _private(self) -> Pipeline:
        """The user's daemon is passed over, because it may be on another GPU."""
        return dataclasses.replace(self.pipeline, server="private")


def _rows(batch: Mapping[str, Any]) -> list[dict[str, Any]]:
    if not isinstance(batch, Mapping):
        raise InvalidInput(f"Augment needs a dict of columns, not a {type(batch).__name__}: use batch_format='numpy'")
    lengths = {name: len(column) if hasattr(column, "__len__") else None for name, column in batch.items()}
    if None in lengths.values() or len(set(lengths.values())) > 1:
        raise InvalidInput(
            f"all columns must have the same length, not {lengths}: use Augment with map_batches, not map"
        )
    return [dict(zip(batch, map(_unnested, values))) for values in zip(*batch.values())]


def _unnested(value: Any) -> Any:
    """Arrow's lists of lists arrive as 1-D arrays of arrays, which a pipeline would pass through unmoved."""
    if type(value) is dict:
        return {name: _unnested(item) for name, item in value.items()}
    if not (isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 1):
        return value
    parts = [_unnested(part) for part in value]
    if not all(isinstance(part, np.ndarray) and part.dtype.kind in "biuf" for part in parts):
        return value
    return _column(parts) if parts else np.empty(0)


def _column(values: list[Any]) -> AnyArray:
    """One array if the rows agree in shape and dtype, else an array of objects, which is Ray's ragged form."""
    if all(isinstance(value, np.ndarray) for value in values) and len({(v.shape, v.dtype) for v in values}) == 1:
        return np.stack(values)
    column = np.empty(len(values), object)
    for row, value in enumerate(values):
        column[row] = value
    return column
