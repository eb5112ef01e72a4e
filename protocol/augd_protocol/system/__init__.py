"""What both ends need of the operating system: a folder for a user's servers that nobody else can tamper with.

`posix` and `windows` offer the same names. Beside them, `memfd` makes Linux's shared memory and `pages` maps it.
`win32` wraps the calls that Python lacks on Windows, and `endpoint_file` stands there in place of a Unix socket.
"""

import sys

if sys.platform == "win32":
    from .windows import *
else:
    from .posix import *
