"""Memory that NumPy can view, and that lasts as long as any view does."""


class OwnedBytes:
    """`np.asarray` of it has it as the base of every view, so it and its `owners` live until the last is dropped."""

    def __init__(self, address: int, size: int, owners: object) -> None:
        self.__array_interface__ = {"version": 3, "data": (address, False), "shape": (size,), "typestr": "|u1"}
        self._owners = owners
