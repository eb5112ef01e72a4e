"""What a client asked for, whichever device answers it."""

import time
from collections.abc import Hashable
from dataclasses import dataclass, field

from augd_protocol.layout import Layout
from augd_protocol.messages import Submit

from .mapping import Mapping
from .placement import Payload


@dataclass(eq=False, slots=True)
class Request:
    """It holds the client's memory, so that mappings outlast a client that is killed mid-kernel."""

    client: Hashable
    message: Submit
    layout: Layout
    payload: Payload
    shared: dict[bytes, Mapping]
    cancelled: bool = False
    accepted_at: float = field(default_factory=time.perf_counter)
