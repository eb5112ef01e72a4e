"""Devices that an OpenCL driver offers, which is how augd reaches GPUs.

A broken driver aborts or hangs where it should report. So `trial` lists and tries devices in child processes, and the
server imports `device`, and with it pyopencl, only for one that has passed.
"""
