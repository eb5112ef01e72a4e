"""Has the reference show a class's fields as its arguments, as it would under `@dataclass`."""

from typing import Any

import griffe


class Configurations(griffe.Extension):
    def on_class_instance(self, *, cls: griffe.Class, **_: Any) -> None:
        for decorator in cls.decorators:
            if decorator.callable_path == "augd._declaring.configuration":
                decorator.value = griffe.ExprName("dataclasses.dataclass")
