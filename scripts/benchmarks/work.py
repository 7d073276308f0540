"""What a contender offers to be timed."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Work:
    once: Callable[[], float]  # does some work, and says how much
    learn: Callable[[int], Iterator[Any]] | None = None  # from a seed's first state: the members' returns, by round
    facts: dict[str, Any] = field(default_factory=dict)


def seconds_to(score: float, rounds: Iterator[Any], limit: float) -> float | None:
    """Until the best quarter of the members average `score`; the best alone may be lucky. None is over `limit`."""
    start = time.perf_counter()
    for returns in rounds:
        ranked = np.sort(-np.ravel(returns))  # NaN comes last
        if (seconds := time.perf_counter() - start) > limit:
            break
        if -ranked[: -(-len(ranked) // 4)].mean() >= score:
            return seconds
    return None
