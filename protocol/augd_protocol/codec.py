"""Messages to and from bytes. Whatever `decode_request` returns is safe to run."""

from collections.abc import Sequence

import msgspec

from . import layout, messages, system
from .errors import InvalidInput, LimitExceeded, ServerUnavailable
from .limits import Limits, format_size
from .validation import Signatures, validate

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError, TypeError, OverflowError, ValueError)
_requests: msgspec.msgpack.Decoder[messages.AnyRequest] = msgspec.msgpack.Decoder(messages.AnyRequest)
_replies: msgspec.msgpack.Decoder[messages.AnyReply] = msgspec.msgpack.Decoder(messages.AnyReply)


class _Identified(msgspec.Struct):
    id: messages.RequestId


def encode(message: messages.Message) -> bytes:
    return msgspec.msgpack.encode(message)


def decode_request(header: bytes | memoryview, limits: Limits, operations: Signatures) -> messages.AnyRequest:
    limits.check("max_header", len(header), "the request's header")
    try:
        request = _requests.decode(header)
    except _UNREADABLE as error:
        _check_nesting(header, limits)
        raise InvalidInput(f"unreadable request: {str(error)[:200]!r}") from None
    if isinstance(request, messages.Submit):
        # Its schema admits no unknown field, and so bounds its nesting.
        for job in request.jobs:
            validate(job, operations)
    elif isinstance(request, messages.Hello):
        _check_nesting(header, limits)
        if request.version != messages.VERSION:
            raise ServerUnavailable(
                f"the client speaks augd protocol {request.version} and the server speaks {messages.VERSION}: "
                "install the same release at both ends, and restart your daemon"
            )
    return request


def decode_reply(header: bytes) -> messages.AnyReply:
    try:
        return _replies.decode(header)
    except _UNREADABLE as error:
        raise ServerUnavailable(
            f"the reply is not augd protocol {messages.VERSION} ({str(error)[:200]!r}): check the address, "
            "and that client and server are the same release"
        ) from None


def request_id(header: bytes | memoryview) -> int:
    """The id under which to refuse a header, or 0 if it has none."""
    try:
        return msgspec.msgpack.decode(header, type=_Identified).id
    except _UNREADABLE:
        return 0


def check_frames(sizes: Sequence[int], extents: Sequence[layout.Extent]) -> None:
    if list(sizes) != [stop - start for start, stop in extents]:
        raise InvalidInput("the frames do not match the plan: send one frame for each array, of its exact size")


def check_fits_in_frames(arrays: layout.Layout) -> None:
    if arrays.total_bytes > system.LARGEST_FRAME:
        largest = max(stop - start for start, stop in (*arrays.inputs, *arrays.outputs))
        if largest > system.LARGEST_FRAME:
            raise LimitExceeded(
                f"an array of {format_size(largest)} would have to go through a socket, which on this system takes "
                f"less than {format_size(system.LARGEST_FRAME + 1)} at a time: crop it first, or use a smaller dtype"
            )


def _check_nesting(header: bytes | memoryview, limits: Limits) -> None:
    try:
        level = [msgspec.msgpack.decode(header)]
    except RecursionError:
        limits.check("max_nesting", limits.max_nesting + 1, "the least that the header nests")
        return
    except _UNREADABLE:
        return
    depth = 0
    while containers := [value for value in level if isinstance(value, list | dict)]:
        depth += 1
        level = [item for value in containers for item in (value if isinstance(value, list) else value.values())]
    limits.check("max_nesting", depth, "the header's nesting")
