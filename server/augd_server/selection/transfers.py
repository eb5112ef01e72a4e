"""Checks each way in which bytes reach a device, move on it and come back."""

import numpy as np

from augd_protocol.errors import DeviceError
from augd_protocol.layout import aligned

from ..device import transfer
from ..device.backend import Backend
from ..device.interface import Arguments
from ..device.transfer import Channel, Piece
from ..lowering.launches import lower_gather
from ..lowering.table import IN_SCRATCH, Placed, Table
from .rehearsal import dirty_arena


def check_copies(backend: Backend, channel: Channel) -> None:
    """Of more than a staging buffer holds, between offsets that all differ."""
    sent = np.arange(transfer.STAGING_BYTES // 4 + 99, dtype=np.uint32).view(np.uint8)
    source, target = (dirty_arena(backend, channel, sent.size + 1024) for _ in range(2))
    channel.upload(source, [Piece(256, sent)])
    channel.queue.copy(target.buffer, 512, source.buffer, 260, sent.size - 4)
    channel.queue.finish()
    uploaded, copied = np.zeros_like(sent), np.zeros_like(sent[8:])
    channel.download(source, [Piece(256, uploaded)])
    channel.download(target, [Piece(516, copied)])
    for arena in (source, target):
        backend.pool.give_back(arena)
    if not (np.array_equal(uploaded, sent) and np.array_equal(copied, sent[8:])):
        raise DeviceError(f"{backend.info.name} gave a wrong result for a copy")


def check_gather(backend: Backend, channel: Channel) -> None:
    whole = np.arange(870, dtype=np.uint16).reshape(1, 5, 6, 29)
    view = whole.swapaxes(1, 2)[:, 1:, :, ::-1]
    first, steps = int(view.flat[0]), tuple(stride // view.itemsize for stride in view.strides)
    table, result = Table(), np.zeros(view.shape, view.dtype)
    launch = lower_gather(Placed(IN_SCRATCH, "uint16", view.shape), first, steps, table, backend.profile)
    table_start = aligned(view.nbytes)
    source, target = (dirty_arena(backend, channel, size) for size in (whole.nbytes, table_start + len(table.data)))
    channel.upload(source, [Piece(0, whole)])
    channel.upload(target, [Piece(table_start, np.frombuffer(table.data, np.uint8))])
    arguments = Arguments(source.buffer, target.buffer, 0, table_start, launch.directory, 0)
    channel.queue.wait(channel.queue.launch("gather", arguments, launch.units, 1, launch.cost))
    channel.download(target, [Piece(0, result)])
    for arena in (source, target):
        backend.pool.give_back(arena)
    if not np.array_equal(result, view):
        raise DeviceError(f"{backend.info.name} gave a wrong result for a view of a shared array")
