"""A request on one device, from upload to download, in turns."""

import itertools
import operator
import time
from collections.abc import Iterator

import numpy as np

from augd_protocol import plan
from augd_protocol.errors import AugdError
from augd_protocol.layout import aligned

from ..device.backend import Backend
from ..device.interface import Arguments, Buffer, Bytes, Event, OutOfMemory
from ..device.pool import Arena
from ..device.transfer import Channel, Piece
from ..lowering.launches import Launch, lower, lower_gather, slabs
from .mapping import Mapping
from .placement import Copied, Placement
from .request import Request

_cost_of = operator.attrgetter("cost")


class Attempt:
    """Its arena holds the payload, unless that is used in place, then scratch, then the table."""

    def __init__(self, request: Request, backend: Backend) -> None:
        self.request = request
        self.backend = backend
        self.client = request.client
        self.alone = request.message.alone
        self.retries = 0
        self.arena: Arena | None = None
        self.borrowed: list[Arena] = []  # shared arrays that the device keeps
        self.error: AugdError | None = None
        self.frames: list[Bytes] = []
        self.seconds = {"upload": 0.0, "kernel": 0.0, "download": 0.0}

        jobs, layout = request.message.jobs, request.layout
        self._layout = layout
        self._payload = request.payload
        self._placement = placement = Placement(jobs, layout, request.payload, request.shared, backend)
        self._lowered = lower(jobs, placement.arrays, placement.scratch_bytes, backend.profile, backend.own_threads)
        self._gathers: dict[int, Launch] = {}
        for copied in placement.copied_in:
            if copied.may_be_kept and copied.steps:
                self._gathers[copied.offset] = self._gather(copied, copied.steps)
        self._scratch_start = layout.total_bytes if placement.payload_in_arena else 0
        self._table_start = aligned(self._scratch_start + self._lowered.scratch_bytes)
        self.memory = self._table_start + len(self._lowered.table.data)
        self._slabs: Iterator[Launch] = iter(())
        self._next: Launch | None = None

    @property
    def cancelled(self) -> bool:
        return self.request.cancelled

    @property
    def cost(self) -> float:
        """Its work in voxels sampled, where copying four bytes counts as one."""
        return sum(map(_cost_of, self._lowered.launches)) + self.memory / 4

    def start_over(self) -> None:
        self._next = None

    def run_turn(self, channel: Channel) -> bool:
        """Does one turn's work, and says whether the request is finished."""
        arena, backend = self.arena, self.backend
        assert arena is not None
        if arena.buffer is None:
            backend.allocate(arena)
        began = time.perf_counter()
        if self._next is None:
            self._upload(channel, arena)
            self._slabs = itertools.chain.from_iterable(map(self._in_slabs, self._lowered.launches))
            self._next = next(self._slabs, None)
            began = self._charge("upload", began)
        cost = self._compute(channel, arena)
        backend.pace.record(cost, time.perf_counter() - began)
        began = self._charge("kernel", began)
        if self._next is not None:
            return False
        if self._placement.copied_out or self._placement.payload_in_arena or not backend.direct:
            channel.download(arena, self._outputs())
            self._charge("download", began)
        return True

    def _upload(self, channel: Channel, arena: Arena) -> None:
        pieces, on_device = self._payload_inputs(), []
        for copied in self._placement.copied_in:
            if copied.may_be_kept and not self.retries and (kept := self._kept(channel, copied)):
                on_device.append((copied, kept))
            else:
                pieces.append(Piece(self._scratch_start + copied.offset, copied.view()))
        pieces.append(Piece(self._table_start, np.frombuffer(self._lowered.table.data, np.uint8)))
        channel.upload(arena, pieces)
        for copied, kept in on_device:
            if gather := self._gathers.get(copied.offset):
                for slab in self._in_slabs(gather):
                    self._launch(channel, slab, kept.buffer, arena)
            else:
                target, source = self._scratch_start + copied.offset, copied.place.offset - copied.whole[0]
                channel.queue.copy(arena.buffer, target, kept.buffer, source, copied.size)
        if on_device and not self._lowered.launches:
            channel.queue.finish()  # nothing else would wait for them

    def _gather(self, copied: Copied, steps: tuple[int, ...]) -> Launch:
        first = (copied.place.offset - copied.whole[0]) // plan.ITEMSIZE[copied.copy.dtype]
        return lower_gather(copied.copy, first, steps, self._lowered.table, self.backend.profile)

    def _kept(self, channel: Channel, copied: Copied) -> Arena | None:
        start, stop = copied.whole
        kept = self.backend.pool.borrow((copied.mapping.contents, start, stop), stop - start, copied.size)
        if kept is None:
            return None
        self.borrowed.append(kept)
        if not kept.filled:
            try:
                self.backend.allocate(kept)
            except OutOfMemory:
                return None  # the request can do without
            channel.upload(kept, [Piece(0, copied.mapping.memory[start:stop])])
            channel.settle()
            kept.filled = True
        return kept

    def _compute(self, channel: Channel, arena: Arena) -> float:
        """Returns the cost of what it ran."""
        backend, exchange = self.backend, arena.buffer
        if self._placement.by_address:
            exchange = backend.whole_memory
        elif not self._placement.payload_in_arena and isinstance(self._payload, Mapping):
            exchange = self._payload.buffer(backend.device)
        spent, event = 0.0, None
        while self._next is not None and spent < backend.pace.turn_cost:
            event = self._launch(channel, self._next, exchange, arena)
            spent += self._next.cost
            self._next = next(self._slabs, None)
        if event is not None:
            channel.queue.wait(event)
        return spent

    def _in_slabs(self, launch: Launch) -> Iterator[Launch]:
        return slabs(launch, self.backend.profile.group, lambda: self.backend.pace.turn_cost)

    def _launch(self, channel: Channel, slab: Launch, exchange: Buffer, arena: Arena) -> Event:
        arguments = Arguments(
            exchange, arena.buffer, self._scratch_start, self._table_start, slab.directory, slab.first_unit
        )
        return channel.queue.launch(slab.kernel, arguments, slab.units, slab.records, slab.cost)

    def _payload_inputs(self) -> list[Piece]:
        if not self._placement.payload_in_arena:
            return []
        if isinstance(self._payload, Mapping):
            return [Piece(0, self._payload.memory[: self._layout.input_bytes])]
        return [Piece(start, frame) for (start, _), frame in zip(self._layout.inputs, self._payload)]

    def _outputs(self) -> list[Piece]:
        placed = [Piece(self._scratch_start + copied.offset, copied.view()) for copied in self._placement.copied_out]
        if not self._placement.payload_in_arena:
            return placed
        if isinstance(self._payload, Mapping):
            memory = self._payload.memory
            return [*(Piece(start, memory[start:stop]) for start, stop in self._layout.outputs), *placed]
        self.frames = [np.empty(stop - start, np.uint8) for start, stop in self._layout.outputs]
        return [*(Piece(start, frame) for (start, _), frame in zip(self._layout.outputs, self.frames)), *placed]

    def _charge(self, phase: str, since: float) -> float:
        now = time.perf_counter()
        self.seconds[phase] += now - since
        return now
