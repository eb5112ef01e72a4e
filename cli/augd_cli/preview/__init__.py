"""`augd preview`: a file is read (`readers`), given axes (`subject`), augmented (`views`) and drawn (`sheet`)."""

from .command import preview

__all__ = ["preview"]
