"""Runs accepted requests on the device, with clients taking turns.

It knows no socket, and imports `lowering`, `device` and `kernels`.
"""
