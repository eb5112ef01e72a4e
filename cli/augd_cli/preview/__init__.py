"""`augd preview`: what a pipeline does to one of the user's files, as a picture and a report.

The file is opened (`augd.io`), given axes and a label (`subject`), and put in a sample that suits the pipeline's
targets (`roles`, `trial`). A few draws become planes to look at (`views`, `window`, `sheet`), and many are counted
(`survey`). `findings` does these in order.
"""

from .command import preview

__all__ = ["preview"]
