"""Caps the bytes that accepted requests hold in the server, and makes the rest wait their turn."""

import time
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from .peers import Peer

_INVITATION_LASTS = 5.0


class Ticket(NamedTuple):
    peer: Peer
    request_id: int
    size: int


class Admission:
    """A request that does not fit is dropped and keeps only a ticket. When its turn comes, room is held for
    it and its client is asked to send it again."""

    def __init__(self, capacity: int) -> None:
        self.queued_bytes = 0
        self._capacity = capacity
        self._parked: deque[Ticket] = deque()
        self._invited: dict[Ticket, float] = {}

    @property
    def parked(self) -> int:
        return len(self._parked)

    def parked_by(self, peer: Peer) -> int:
        return sum(ticket.peer is peer for ticket in self._parked) if self._parked else 0

    def admit(self, ticket: Ticket) -> bool:
        if self._invited and self._invited.pop(ticket, None) is not None:
            return True
        if self._parked or self.queued_bytes + ticket.size > self._capacity:
            self._parked.append(ticket)
            return False
        self.queued_bytes += ticket.size
        return True

    def release(self, size: int) -> None:
        self.queued_bytes -= size

    def invitations(self) -> Iterator[Ticket]:
        if not (self._parked or self._invited):
            return
        now = time.monotonic()
        for ticket, expiry in list(self._invited.items()):
            if expiry < now or not ticket.peer.open:
                del self._invited[ticket]
                self.queued_bytes -= ticket.size
        while self._parked and self.queued_bytes + self._parked[0].size <= self._capacity:
            ticket = self._parked.popleft()
            if ticket.peer.open and ticket not in self._invited:
                self._invited[ticket] = now + _INVITATION_LASTS
                self.queued_bytes += ticket.size
                yield ticket
