"""What the transport is handed: a job, and where the bytes of its inputs come from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from augd_protocol.plan import Job

Bytes = npt.NDArray[np.uint8]
Features = Mapping[str, str]  # what a server must advertise, each with the name of a step that needs it

_FLOAT_BYTES = 9  # in msgpack


class Source(Protocol):
    def write(self, memory: Bytes) -> None:
        """Fills `memory` with one input. It is called once limits are checked, and again if the job is resent."""


class LateRows:
    """Rows of numbers that stay empty until the server's limit on a header is known to have room for them."""

    def __init__(self) -> None:
        self.header_bytes = 0
        self._waiting: list[tuple[list[list[float]], Callable[[], Iterable[list[float]]]]] = []

    def add(self, numbers: int, make: Callable[[], Iterable[list[float]]]) -> list[list[float]]:
        rows: list[list[float]] = []
        self.header_bytes += _FLOAT_BYTES * numbers
        self._waiting.append((rows, make))
        return rows

    def write(self) -> None:
        while self._waiting:
            rows, make = self._waiting.pop()
            rows += make()


class BoundJob(NamedTuple):
    """One sample's plan, with a source for each of its inputs, in their order."""

    plan: Job
    inputs: Sequence[Source]
    late_rows: LateRows
