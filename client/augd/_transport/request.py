"""A request: several jobs that travel together, where their arrays lie, and when it may be sent again.

The server is a pure function, so whatever a lost server had not answered is sent again. But a request may itself be
what kills the server. So after a loss it is marked to run alone, and the server says when it starts such a request.
A server that is lost after that died under it. Once may be chance, and after twice the request is given up.

A lost server may not be dead, and may still write where it was told to. So a request that is sent again never names the
same memory for its outputs: it has a new region, and no output has a place.
"""

import enum
import itertools
import time
from collections.abc import Iterator
from typing import Generic, TypeVar

from augd_protocol import codec, messages, plan
from augd_protocol.errors import BY_NAME, AugdError
from augd_protocol.layout import Extent, lay_out

from .memory import Bytes

_SLICE = 0.05
_LONGEST_BACKOFF = 2.0


class Lost(Exception):
    """The server went away. Whatever it had not answered can be sent again."""


class Unreachable(Lost):
    """Nothing took the connection."""


class TimedOut(Exception):
    pass


def error_in(reply: messages.Failed) -> AugdError:
    return BY_NAME.get(reply.error, AugdError)(reply.message)


class Deadline:
    """Waits are cut into short slices, and no gap between two counts for more than two slices.

    A longer gap is not the server's doing: the job was suspended, or we were reading an array from a slow disk.
    """

    def __init__(self, seconds: float) -> None:
        self.left = seconds
        self._last_look = time.monotonic()
        self._backoff = _SLICE

    def next_wait(self) -> float:
        """How long to wait before asking again. 0 means that time is up."""
        now = time.monotonic()
        self.left -= min(now - self._last_look, 2 * _SLICE)
        self._last_look = now
        return max(min(self.left, _SLICE), 0)

    def pause(self, longest: float = _SLICE) -> bool:
        """Sleeps before another try, or says that there is no time for one."""
        wait = self.next_wait()
        time.sleep(min(wait, longest))
        return wait > 0

    def back_off(self) -> bool:
        """As `pause`, but for longer each time. The last tries come closer again, so that no time goes unused."""
        slices = max(1, int(min(self._backoff, self.left / 2) / _SLICE))
        self._backoff = min(1.5 * self._backoff, _LONGEST_BACKOFF)
        return all(self.pause() for _ in range(slices))


Owner = TypeVar("Owner")


class State(enum.Enum):
    FIRST_TRY = enum.auto()
    SUSPECTED = enum.auto()
    RUNNING_ALONE = enum.auto()
    CRASHED_ONCE = enum.auto()
    RUNNING_AGAIN = enum.auto()
    CRASHED_TWICE = enum.auto()


# fmt: off
_TRANSITIONS = {
    # From this state:    the server starts it,  the server is lost
    State.FIRST_TRY:      (State.FIRST_TRY,      State.SUSPECTED),
    State.SUSPECTED:      (State.RUNNING_ALONE,  State.SUSPECTED),
    State.RUNNING_ALONE:  (State.RUNNING_ALONE,  State.CRASHED_ONCE),
    State.CRASHED_ONCE:   (State.RUNNING_AGAIN,  State.CRASHED_ONCE),
    State.RUNNING_AGAIN:  (State.RUNNING_AGAIN,  State.CRASHED_TWICE),
}
# fmt: on


class PendingRequest(Generic[Owner]):
    """`owners` has whatever the caller keeps with each job."""

    def __init__(self, jobs: list[plan.Job], owners: list[Owner], state: State = State.FIRST_TRY) -> None:
        self.jobs = jobs
        self.owners = owners
        self.state = state
        self.layout = lay_out(jobs)
        self.deadline: Deadline | None = None  # which starts when it is first sent
        self.misses = 0  # how often the server did not know its handles
        # As it was last staged:
        self.id = 0
        self.slot = 0
        self.placed_jobs, self.placed_layout = jobs, self.layout
        self.header = b""
        self.region: Bytes | None = None  # None while its arrays travel in frames
        self.frames: list[Bytes] = []

    @property
    def was_lost(self) -> bool:
        return self.state is not State.FIRST_TRY

    def halves(self) -> list["PendingRequest[Owner]"]:
        """Neither answers for a crash under the whole, but their outputs too must lie in new memory."""
        half, state = len(self.jobs) // 2, State.SUSPECTED if self.was_lost else State.FIRST_TRY
        return [PendingRequest(self.jobs[part], self.owners[part], state) for part in (slice(half), slice(half, None))]

    def on_started(self) -> None:
        self.state, _ = _TRANSITIONS[self.state]

    def on_lost(self) -> None:
        _, self.state = _TRANSITIONS[self.state]
        self.region, self.frames = None, []

    def outputs(self, frames: list[Bytes]) -> Iterator[Bytes]:
        """One for each that has no place. In a region, these belong to the slot's next request too."""
        if self.region is not None:
            return buffers_in(self.region, self.placed_layout.outputs)
        codec.check_frames([frame.size for frame in frames], self.placed_layout.outputs)
        return iter(frames)


def buffers_in(memory: Bytes, extents: list[Extent]) -> Iterator[Bytes]:
    return map(memory.__getitem__, itertools.starmap(slice, extents))
