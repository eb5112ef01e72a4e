"""Devices that an OpenCL driver offers, which is how augd reaches GPUs. Importing `device` loads the driver."""
