"""Branches and loops that skip work on a CPU, and have a fixed length on an accelerator.

There, each turn of a loop whose end depends on the data is a round trip to the host. The form is chosen as a program
is lowered, so one that is exported from a CPU gets the right one too.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp

from evorl_ext.trees import select

T = TypeVar("T")
_STRETCH = 1000  # steps that an accelerator takes before it asks whether to go on


def when(condition: Any, change: Callable[[T], T], value: T) -> T:
    """`change(value)` if `condition`, else `value`. It has no reverse-mode gradient."""
    once = jax.jit(change)  # both forms share its trace

    def looped(condition: jax.Array, value: T) -> T:
        # Under `vmap`, `lax.cond` always runs both branches. This runs only when some lane needs it.
        def run_and_stop(carry: tuple[jax.Array, T]) -> tuple[jax.Array, T]:
            return jnp.zeros((), bool), once(carry[1])

        return jax.lax.while_loop(lambda carry: carry[0], run_and_stop, (condition, value))[1]

    def selected(condition: jax.Array, value: T) -> T:
        return select(condition, once(value), value)

    return jax.lax.platform_dependent(jnp.asarray(condition, bool), value, cpu=looped, default=selected)


def until_done(going: Callable[[T], jax.Array], step: Callable[[T], T], start: T, most: int) -> T:
    """Steps while `going`, which ends within `most` steps. A step after that must change nothing that is read."""
    once = jax.jit(step)

    def stretch(carry: T) -> T:
        return jax.lax.fori_loop(0, min(most, _STRETCH), lambda _, state: once(state), carry)

    def unless_done(_: int, carry: T) -> T:
        return jax.lax.cond(_in_any_lane(going(carry)), stretch, lambda same: same, carry)

    def fixed(start: T) -> T:
        if most <= _STRETCH:
            return stretch(start)
        return jax.lax.fori_loop(0, math.ceil(most / _STRETCH), unless_done, start)

    return jax.lax.platform_dependent(start, cpu=lambda start: jax.lax.while_loop(going, once, start), default=fixed)


@jax.custom_batching.custom_vmap
def _in_any_lane(flag: jax.Array) -> jax.Array:
    """Under `vmap` it is one flag for all lanes, so a `cond` on it still skips a branch."""
    return flag


@_in_any_lane.def_vmap
def _over_lanes(size: int, is_batched: list[bool], flags: jax.Array) -> tuple[jax.Array, bool]:
    return _in_any_lane(flags.any()), False
