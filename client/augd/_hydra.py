"""Hydra's lists and dicts, which are OmegaConf's. They are only looked for once the user has imported it.

`instantiate` puts what it builds into such containers, and they take every dataclass apart into a dict of its fields.
Transforms and targets are dataclasses, so they must survive that, and be put together again.
"""

import dataclasses
import sys
from typing import Any

from augd_protocol.errors import InvalidInput

MODULE = "omegaconf"

_allowed: set[type] = set()


def is_list(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(MODULE), "ListConfig", ()))


def is_dict(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get(MODULE), "DictConfig", ()))


def plain_lists(value: Any) -> Any:
    return list(map(plain_lists, value)) if is_list(value) else value


def allow_taking_apart(kind: type) -> None:
    """OmegaConf refuses annotations such as `float | Sequence[float]`. Fields and signatures keep their types."""
    for base in kind.__mro__:
        if base not in _allowed and base.__module__.startswith("augd."):
            base.__annotations__ = dict.fromkeys(base.__annotations__, Any)
            _allowed.add(base)


def put_together(value: Any, base: type) -> Any:
    """The instance of `base` that OmegaConf made this dict of, or else the dict."""
    kind: Any = sys.modules[MODULE].OmegaConf.get_type(value)
    if base not in getattr(kind, "__mro__", ()):
        return value
    constructed_by = next(each for each in kind.__mro__ if "__init__" in vars(each))
    if "__dataclass_fields__" not in vars(constructed_by):
        raise InvalidInput(
            f"Hydra has dropped the arguments of {kind.__name__}, which has an __init__ of its own: "
            "add `_convert_: all` to the pipeline's config"
        )
    return kind(**{field.name: value[field.name] for field in dataclasses.fields(kind) if field.init})
