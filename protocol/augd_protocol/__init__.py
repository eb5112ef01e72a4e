"""What client and server agree on: plans, messages, their encoding and limits. No sockets, no device.

The wire format is public (docs/protocol.md). These Python names are internal to augd.
"""

RELEASE = "0.2.0"
