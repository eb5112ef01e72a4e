"""The devices that run kernels, and their memory.

`interface` says what a device is. `opencl` and `native` are the two kinds, and only `choice` knows both.
"""
