"""The CPU device: the same kernels, compiled into one library when the package is built, and called through ctypes.

`library` and `build` import only the standard library, since the build runs before augd's dependencies are installed.
"""
