"""Hydra's lists and dicts, which are OmegaConf's. They are only looked for once the user has imported it.

`instantiate` puts what it builds into such containers, which would take a transform apart and refuse its annotations.
"""

import functools
import sys
from typing import Any

MODULE = "omegaconf"


def is_list(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(MODULE), "ListConfig", ()))


def plain_lists(value: Any) -> Any:
    return list(map(plain_lists, value)) if is_list(value) else value


@functools.cache
def keep_whole(base: type) -> None:
    """Has OmegaConf hold instances of `base` as it holds any object, and not take them apart as dataclasses."""
    utilities: Any = sys.modules[f"{MODULE}._utils"]
    is_dataclass = utilities.is_dataclass
    utilities.is_dataclass = lambda value: not isinstance(value, base) and is_dataclass(value)
