"""The kernels, in OpenCL C, and what Python needs to know of them. It imports nothing else of the server's.

`records` and `operations` read their tables out of the C files of the same names, so that the two cannot disagree.
"""
