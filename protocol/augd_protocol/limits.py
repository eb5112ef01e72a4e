"""The server's limits. It publishes them in the handshake, so that clients refuse before they send."""

from collections.abc import Sequence

from msgspec import Struct

from .errors import LimitExceeded
from .layout import Layout
from .plan import Job

MIB = 2**20
GIB = 2**30
MAX_IN_FLIGHT = 4  # requests that one connection may have unanswered or unread


class Limits(Struct, frozen=True):
    max_request: int = 4 * GIB
    max_output: int = 4 * GIB
    max_header: int = 16 * MIB
    max_nesting: int = 16
    max_stages: int = 4096
    max_queued: int = 8 * GIB
    max_connections: int = 1024
    memory: int = 4 * GIB

    @property
    def most_sockets(self) -> int:
        """Twice the connections, so that a client just past that limit lasts long enough to be told so."""
        return 2 * self.max_connections + 8

    def check(self, name: str, amount: int, what: str) -> None:
        """Refuses `amount` if it is past the limit called `name`."""
        limit = getattr(self, name)
        if amount > limit:
            show = str if name in _COUNTS else format_size
            raise LimitExceeded(
                f"{what} is {show(amount)}, past the server's limit of {show(limit)}. Raise it with "
                f"`augd serve --{name.replace('_', '-')}`, or for a private server with AUGD_{name.upper()}, set "
                "before the program starts"
            )

    def check_request(self, jobs: Sequence[Job], layout: Layout) -> None:
        stages = 0
        for job in jobs:
            # An empty job counts as one, or a header full of them would keep the server from answering others.
            stages += len(job.stages) or 1
        _, _, input_bytes, total_bytes, placed_input_bytes, placed_output_bytes = layout
        inputs, outputs = input_bytes + placed_input_bytes, total_bytes - input_bytes + placed_output_bytes
        if stages > self.max_stages or inputs > self.max_request or outputs > self.max_output:
            self.check("max_stages", stages, "the request's number of stages")
            self.check("max_request", inputs, "the request's input")
            self.check("max_output", outputs, "the request's output")


_COUNTS = {"max_nesting", "max_stages", "max_connections"}


def format_size(size: float) -> str:
    for unit, scale in (("GiB", GIB), ("MiB", MIB), ("KiB", 1024)):
        if size >= scale:
            return f"{size / scale:.4g} {unit}"
    return f"{size:.0f} B"
