"""What NVIDIA's OpenCL does not tell, from its CUDA driver. Asking opens no context."""

import contextlib
import ctypes

from ... import system

_COMPUTE_MODE, _PCI_BUS = 20, 33  # from cuda.h
_SHARED_MODE = 0


def exclusive_buses() -> set[int]:
    """The PCI buses of the cards that admit only one process, or none."""
    buses = set()
    with contextlib.suppress(OSError):
        cuda, count = ctypes.CDLL(system.CUDA_LIBRARY), ctypes.c_int()
        cuda.cuInit(0)
        cuda.cuDeviceGetCount(ctypes.byref(count))
        for number in range(count.value):
            card, mode, bus = ctypes.c_int(), ctypes.c_int(_SHARED_MODE), ctypes.c_int()
            cuda.cuDeviceGet(ctypes.byref(card), number)
            cuda.cuDeviceGetAttribute(ctypes.byref(mode), _COMPUTE_MODE, card)
            cuda.cuDeviceGetAttribute(ctypes.byref(bus), _PCI_BUS, card)
            if mode.value != _SHARED_MODE:
                buses.add(bus.value)
    return buses
