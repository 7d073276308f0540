"""Times a compiled call."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax

_LONG = 5.0  # seconds, beside which a first call's own costs are lost


def seconds_per_call(call: Callable[[], Any], seconds: float) -> float:
    """The median over about so many `seconds`. The first call warms up, and counts only if it is long."""

    def timed() -> float:
        start = time.perf_counter()
        jax.block_until_ready(call())
        return time.perf_counter() - start

    if (first := timed()) > _LONG:
        return first
    times = [timed()]
    while sum(times) < seconds:
        times.append(timed())
    return statistics.median(times)
