"""The devices that run kernels, and their memory. It imports only `kernels`.

`interface` says what a device is, and `opencl` and `native` are the two kinds. Only `selection` knows both.
"""
