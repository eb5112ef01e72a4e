"""The messages. Each is one msgpack header, which raw array frames may follow."""

from typing import Annotated, Any

from msgspec import Meta

from . import system
from .limits import Limits
from .plan import TOKEN_BYTES as TOKEN_BYTES
from .plan import Job, Tagged, Token

VERSION = 1
# `welcome` lists features, which are what differs between systems. With this one, arrays may have a place.
PLACES = "places"

# The side socket beside an ipc address takes memory with one byte, its slot, and answers with a token.
REFUSED_TOKEN = bytes(TOKEN_BYTES)
REGION_SLOTS = 2
# With PLACES, it takes these bytes too, each followed by 16 more. The first two come with memory, and get a handle.
SHARE_TO_READ = 0x80  # then a random name that stands for the memory's contents, which never change
SHARE_TO_WRITE = 0x81  # then any 16 bytes
RELEASE = 0x82  # then a handle
MAX_HANDLES = system.MOST_HANDLES  # that one side socket holds at a time
# It takes this byte and any 16 more from the server's owner, and answers with a token.
STOP = 0x83
# A server that cannot see this connection end lists IDENTIFYING. It then takes this byte and the client's routing id.
IDENTIFYING, IDENTIFY = "identify", 0x84

RequestId = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Message(Tagged, frozen=True):
    """A reply repeats the id of its request."""

    id: RequestId


class Hello(Message, frozen=True, forbid_unknown_fields=False):
    """Opens a connection. Every version can read this much of it, and so can report a mismatch."""

    version: int
    owner: Annotated[int, Meta(ge=1, lt=2**31)] | None = None


class Status(Message, frozen=True):
    pass


class Submit(Message, frozen=True, tag="run"):
    """Arrays are in the shared `region` if one is named, and otherwise in one frame for each input."""

    jobs: Annotated[list[Job], Meta(min_length=1)]
    region: Token | None = None
    alone: bool = False


class Reply(Message, frozen=True, forbid_unknown_fields=False):
    """Later servers may add fields to replies."""


class Welcome(Reply, frozen=True):
    version: int
    limits: Limits
    features: frozenset[str] = frozenset()
    release: str | None = None


class Report(Reply, frozen=True):
    status: dict[str, Any]


class Started(Reply, frozen=True):
    """A request marked `alone` is about to run. If the server dies before Done, it was running."""


class Resend(Reply, frozen=True):
    """The request met a full queue and was dropped. There is room for it now."""


class Missing(Reply, frozen=True):
    """The request was dropped, as it names handles that this connection does not hold. Pass the memory again."""

    handles: list[bytes]


class Done(Reply, frozen=True):
    seconds: dict[str, float]
    warning: str | None = None  # about the server's devices, for the user to read


class Failed(Reply, frozen=True):
    error: str
    message: str


AnyRequest = Hello | Status | Submit
AnyReply = Welcome | Report | Started | Resend | Missing | Done | Failed
