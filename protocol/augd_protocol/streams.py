"""Keeps sockets and shared memory off the descriptors of the standard streams."""

import os


def fill_closed() -> None:
    """Opens /dev/null on any of descriptors 0 to 2 that is closed.

    The next socket or file would take that number, a stray print would write into it, and a child process would lose
    it to its own streams.
    """
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
