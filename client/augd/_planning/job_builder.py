"""A job under construction, with the host arrays that go into it."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec

from augd_protocol import plan
from augd_protocol.errors import LimitExceeded

from .._samples import dtypes
from .._samples.dtypes import AnyArray
from .._transport.jobs import BoundJob, LateRows


class HostArray(NamedTuple):
    """(*channels, Z, Y, X) values that are read only when wanted, so that limits are checked first."""

    load: Callable[[], AnyArray]
    dtype: str

    def then(self, change: Callable[[AnyArray], AnyArray], dtype: str | None = None) -> "HostArray":
        return HostArray(lambda: change(self.load()), dtype or self.dtype)


class Input(NamedTuple):
    """A host array as the transport's `Source`."""

    host: HostArray
    sent_as: str

    def write(self, memory: AnyArray) -> None:
        """Converts and reorders on the way."""
        values = self.host.load()
        target = memory.view(dtypes.storage(self.sent_as)).reshape(values.shape)
        dtypes.convert_into(target, self.sent_as, values, self.host.dtype)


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

    def finish(self) -> BoundJob:
        return BoundJob(plan.Job(self.arrays, self.stages), self.inputs, self.late_rows)

    def _declare(self, dtype: str, shape: tuple[int, int, int, int], role: Literal["input", "temporary"]) -> int:
        if len(self.arrays) == plan.MAX_ARRAYS:
            raise LimitExceeded(
                f"the sample needs over {plan.MAX_ARRAYS} arrays on the device, one for each entry at each step, "
                "and that is the most: stack entries as the channels of one array"
            )
        self.arrays.append(plan.Array(dtypes.on_wire(dtype), shape, role))
        return len(self.arrays) - 1
