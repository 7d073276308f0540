"""A recent round's checkpoint, held in memory for when the next round fails or must be given up.

A round writes over the state that it starts from, so nothing can be saved while one is under way.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

from evorl_ext.storage.shards import Rows
from evorl_ext.trees import Tree

_MOST_COST = 0.01  # of the run's time
_WORTH_KEEPING = 1.0  # seconds of work


class Unwritten(NamedTuple):
    round: int
    trees: dict[str, Tree]
    about: dict[str, Any]
    rows: dict[str, Rows] | None


class Spare:
    def __init__(self) -> None:
        self.checkpoint: Unwritten | None = None
        self._costs: list[float] = []  # in seconds, of the last two
        self._taken = time.perf_counter()

    @property
    def due(self) -> bool:
        """The first also compiles, so its cost says nothing."""
        wait = min(self._costs) / _MOST_COST if len(self._costs) > 1 else 0.0
        return time.perf_counter() - self._taken >= max(wait, _WORTH_KEEPING)

    def renew(self, copy_state: Callable[[], Unwritten]) -> None:
        self.checkpoint, start = None, time.perf_counter()  # so that two are never held at once
        self.checkpoint = copy_state()
        self._taken = time.perf_counter()
        self._costs = [*self._costs[-1:], self._taken - start]
