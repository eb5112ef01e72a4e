"""One accepted request, from upload to download, in turns."""

import time
from collections.abc import Hashable, Iterator

import numpy as np

from augd_protocol.errors import AugdError
from augd_protocol.layout import Extent, Layout, aligned
from augd_protocol.messages import Run

from .device.backend import Backend
from .device.interface import Arguments, Buffer, Bytes
from .device.pool import Arena
from .device.transfer import Channel, Piece
from .lowering.program import Launch, lower, slabs
from .regions import Region


class Task:
    """Its arena holds inputs and outputs, then scratch, then the table.

    On the CPU, kernels use a client's region in place of the first part. The task holds that region, so the
    mapping outlasts a client that is killed mid-kernel.
    """

    def __init__(
        self, client: Hashable, request: Run, layout: Layout, data: Region | list[Bytes], backend: Backend
    ) -> None:
        self.client = client
        self.request_id = request.id
        self.samples = len(request.jobs)
        self.alone = request.alone
        self.cancelled = False
        self.retries = 0
        self.arena: Arena | None = None
        self.error: AugdError | None = None
        self.frames: list[Bytes] = []
        self.accepted_at = time.perf_counter()
        self.seconds = {"upload": 0.0, "kernel": 0.0, "download": 0.0}

        self._backend = backend
        self._layout = layout
        self._data = data
        self._in_place = backend.direct and isinstance(data, Region)
        self._program = lower(request.jobs, layout, backend.profile)
        self._scratch_start = 0 if self._in_place else layout.total_bytes
        self._table_start = aligned(self._scratch_start + self._program.scratch_bytes)
        self.memory = self._table_start + len(self._program.table)
        self._slabs: Iterator[Launch] = iter(())
        self._next: Launch | None = None

    def start_over(self) -> None:
        self._next = None

    def run_turn(self, channel: Channel) -> bool:
        """Does one turn's work, and says whether the task is finished."""
        arena = self.arena
        assert arena is not None
        if arena.buffer is None:
            arena.buffer, arena.host = self._backend.allocate(arena.size)
        began = time.perf_counter()
        if self._next is None:
            channel.upload(arena, self._inputs())
            group, pace = self._backend.profile.group, self._backend.pace
            self._slabs = (slab for launch in self._program.launches for slab in slabs(launch, group, pace))
            self._next = next(self._slabs, None)
            began = self._charge("upload", began)
        cost = self._compute(channel, arena.buffer)
        self._backend.pace.record(cost, time.perf_counter() - began)
        began = self._charge("kernel", began)
        if self._next is not None:
            return False
        channel.download(arena, self._outputs())
        self._charge("download", began)
        return True

    def _compute(self, channel: Channel, arena: Buffer) -> float:
        """Returns the cost of what it ran."""
        backend, exchange = self._backend, arena
        if self._in_place and isinstance(self._data, Region):
            exchange = self._data.buffer(backend.device)
        spent, event = 0.0, None
        while self._next is not None and spent < backend.pace.turn_cost:
            slab = self._next
            arguments = Arguments(
                exchange, arena, self._scratch_start, self._table_start, slab.directory, slab.first_unit
            )
            event = channel.queue.launch(slab.kernel, arguments, slab.units, slab.records, slab.cost)
            spent += slab.cost
            self._next = next(self._slabs, None)
        if event is not None:
            channel.queue.wait(event)
        return spent

    def _inputs(self) -> list[Piece]:
        table = Piece(self._table_start, np.frombuffer(self._program.table, np.uint8))
        if isinstance(self._data, Region):
            return [*self._in_region(self._data, [Extent(0, self._layout.input_bytes)]), table]
        return [
            *(Piece(extent.start, frame) for extent, frame in zip(self._layout.inputs, self._data)),
            table,
        ]

    def _outputs(self) -> list[Piece]:
        if isinstance(self._data, Region):
            return self._in_region(self._data, self._layout.outputs)
        self.frames = [np.empty(stop - start, np.uint8) for start, stop in self._layout.outputs]
        return [Piece(extent.start, frame) for extent, frame in zip(self._layout.outputs, self.frames)]

    def _in_region(self, region: Region, extents: list[Extent]) -> list[Piece]:
        return [] if self._in_place else [Piece(start, region.memory[start:stop]) for start, stop in extents]

    def _charge(self, phase: str, since: float) -> float:
        now = time.perf_counter()
        self.seconds[phase] += now - since
        return now
