"""A branch that stays one under `vmap`. Its plain form is `lax.cond`."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

T = TypeVar("T")


def when(condition: jax.Array, change: Callable[[T], T], value: T) -> T:
    """`change(value)` if `condition`, else `value`. It has no reverse-mode gradient.

    Under `vmap`, `lax.cond` always runs both branches. A loop of zero or one turns
    runs only when some lane needs it.
    """
    return jax.lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.zeros((), bool), change(carry[1])),
        (jnp.asarray(condition, bool), value),
    )[1]
