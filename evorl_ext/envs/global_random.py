"""Makes repeatable a simulator that draws from numpy's or Python's global generator."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.random import mtrand


class GlobalRandom:
    """One simulator's share of the global generators, which are its own inside `with`.

    So its episodes do not depend on which other simulators step in the same process. Use it within `restored`.
    """

    def __init__(self, seed: int) -> None:
        self._numpy, self._python_seed = np.random.MT19937(seed), seed

    def __enter__(self) -> None:
        mtrand.set_bit_generator(self._numpy)
        random.seed(self._python_seed)  # four times as quick as keeping its whole state

    def __exit__(self, *_: object) -> None:
        self._python_seed = random.getrandbits(64)


@contextmanager
def restored() -> Iterator[None]:
    """The program gets its own global generators back."""
    of_numpy, of_python = mtrand.get_bit_generator(), random.getstate()
    try:
        yield
    finally:
        mtrand.set_bit_generator(of_numpy)
        random.setstate(of_python)
