"""Lists the devices, and picks the best one that gives known answers. It imports `execution` and what lies below.

A broken driver aborts or hangs where it should report. So `trial` lists and tries OpenCL's devices in child processes,
and the server loads a driver only for one that has passed.
"""
