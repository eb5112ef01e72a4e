"""Turns validated jobs into kernel launches, and the table of records that those read.

It touches no device, and imports only `kernels`.
"""
