"""Choosing an OpenCL device, compiling for it, and holding and moving its memory."""
