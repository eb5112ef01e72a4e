"""The `augd` command. It is the one package that imports both the client and the server."""

from .commands import main

__all__ = ["main"]
