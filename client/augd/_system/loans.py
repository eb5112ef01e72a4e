"""Memory that its owner lends to another process by name, which costs far less than passing a descriptor."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

FREE, SENT, RECEIVED = range(3)


class Lendable:
    """A byte past the memory's end says how its loan stands. Each system says how it is borrowed."""

    def __init__(self, pages: npt.NDArray[np.uint8], size: int) -> None:
        self.memory, self._state = pages[:size], pages[size : size + 1]
        self._loan: Callable[[], Loan | None] = lambda: None

    def is_free(self) -> bool:
        return self._loan() is None and bool(self._state[0] == FREE)

    def lend(self) -> "Loan":
        _on_their_way.difference_update([each for each in list(_on_their_way) if each._state[0] != SENT])
        loan = Loan(self)
        self._loan = weakref.ref(loan)
        return loan

    def _borrowing(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """The function that the borrower calls, and its arguments."""
        raise NotImplementedError


_on_their_way: set[Lendable] = set()  # whose names must last until their borrowers have opened them


class Loan:
    """Pickle it once. It lasts while this object does, and then until the borrower lets go."""

    def __init__(self, lent: Lendable) -> None:
        self._lent = lent

    def __reduce__(self) -> tuple[Any, ...]:
        self._lent._state[0] = SENT
        _on_their_way.add(self._lent)
        return self._lent._borrowing()
