"""Files: reading scans with their geometry, writing predictions onto them, and a dataset of cases.

It needs the extra `io`. Each format's library is imported only when a file needs it.
"""

from .._for_adapters import Scan
from ._cases import Cases
from ._reading import read
from ._writing import write

__all__ = ["Cases", "Scan", "read", "write"]

Cases.__module__ = __name__  # which users' pickles then name
