"""Devices that an OpenCL driver offers, which is how augd reaches GPUs.

Importing `device` loads the driver, so that is left until `selection` has tried it in another process.
"""
