"""The messages. Each is one msgpack header, which raw array frames may follow."""

from typing import Annotated, Any

from msgspec import Meta

from .limits import Limits
from .plan import Job, Tagged

# The protocol grows by features, which `welcome` lists, and not by versions: the first release refuses any other.
VERSION = 1
# What a server that lists no features can do. Each is a kind of stage or of operation.
FIRST_FEATURES = frozenset(
    {"warp", "pointwise", "filter", "coarsen", "statistics", "turn", "relabel"}
    | {"linear", "contrast", "gamma", "standardize", "restore", "window", "noise", "shot", "bias", "erase", "mask"}
)

# The side socket beside an ipc address takes a memfd with one byte, its slot, and answers with a token.
TOKEN_BYTES = 16
REFUSED_TOKEN = bytes(TOKEN_BYTES)
REGION_SLOTS = 2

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


class Run(Message, frozen=True):
    """Arrays are in the shared `region` if one is named, and otherwise in one frame for each input."""

    jobs: Annotated[list[Job], Meta(min_length=1)]
    region: Annotated[bytes, Meta(min_length=TOKEN_BYTES, max_length=TOKEN_BYTES)] | None = None
    alone: bool = False


class Reply(Message, frozen=True, forbid_unknown_fields=False):
    """Later servers may add fields to replies."""


class Welcome(Reply, frozen=True):
    version: int
    limits: Limits
    features: frozenset[str] = FIRST_FEATURES


class Report(Reply, frozen=True):
    status: dict[str, Any]


class Started(Reply, frozen=True):
    """A request marked `alone` is about to run. If the server dies before Done, it was running."""


class Resend(Reply, frozen=True):
    """The request met a full queue and was dropped. There is room for it now."""


class Done(Reply, frozen=True):
    seconds: dict[str, float]


class Failed(Reply, frozen=True):
    error: str
    message: str


AnyRequest = Hello | Status | Run
AnyReply = Welcome | Report | Started | Resend | Done | Failed
