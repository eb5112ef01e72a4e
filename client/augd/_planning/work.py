"""A job under construction, with the host arrays that go into it."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import msgspec

from augd_protocol import plan
from augd_protocol.errors import LimitExceeded

from .._samples import dtypes
from .._samples.dtypes import AnyArray

_FLOAT_BYTES = 9  # in msgpack


class HostArray(NamedTuple):
    """(*channels, Z, Y, X) values that are read only when wanted, so that limits are checked first."""

    load: Callable[[], AnyArray]
    dtype: str

    def then(self, change: Callable[[AnyArray], AnyArray], dtype: str | None = None) -> "HostArray":
        return HostArray(lambda: change(self.load()), dtype or self.dtype)


class Input(NamedTuple):
    host: HostArray
    sent_as: str

    def write(self, memory: AnyArray) -> None:
        """Fills the bytes of `memory`, converting and reordering on the way."""
        values = self.host.load()
        target = memory.view(dtypes.storage(self.sent_as)).reshape(values.shape)
        dtypes.convert_into(target, self.sent_as, values, self.host.dtype)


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


class Work(NamedTuple):
    """`deliver` is given the bytes of each output, which are only valid until it returns."""

    job: plan.Job
    inputs: list[Input]
    late_rows: LateRows
    deliver: Callable[[list[AnyArray]], None]
    is_part: bool = False  # whether more work follows from its result


class JobBuilder:
    def __init__(self) -> None:
        self.arrays: list[plan.Array] = []
        self.stages: list[plan.Stage] = []
        self.inputs: list[Input] = []
        self.late_rows = LateRows()

    def add_input(self, host: HostArray, dtype: str, shape: tuple[int, int, int, int]) -> int:
        self.inputs.append(Input(host, dtype))
        return self._declare(dtype, shape, "input")

    def add_array(self, dtype: str, shape: tuple[int, int, int, int]) -> int:
        return self._declare(dtype, shape, "temporary")

    def make_output(self, index: int, dtype: str) -> None:
        self.arrays[index] = msgspec.structs.replace(self.arrays[index], dtype=dtypes.on_wire(dtype), role="output")

    def arrays_read(self) -> set[int]:
        return set().union(*map(plan.reads, self.stages))

    def as_work(self, deliver: Callable[[list[AnyArray]], None], is_part: bool = False) -> Work:
        return Work(plan.Job(self.arrays, self.stages), self.inputs, self.late_rows, deliver, is_part)

    def _declare(self, dtype: str, shape: tuple[int, int, int, int], role: Literal["input", "temporary"]) -> int:
        if len(self.arrays) == plan.MAX_ARRAYS:
            raise LimitExceeded(
                f"the sample needs over {plan.MAX_ARRAYS} arrays on the device, one for each entry at each step, "
                "and that is the most: stack entries as the channels of one array"
            )
        self.arrays.append(plan.Array(dtypes.on_wire(dtype), shape, role))
        return len(self.arrays) - 1
