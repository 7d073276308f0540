"""Builds a fitness from the user's own function."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from evorl_ext import plugins
from evorl_ext.errors import InputError
from evorl_ext.networks.policy import Policy


class OwnFitness(NamedTuple):
    function: Callable[[jax.Array, Policy], Any]
    compiles: bool  # else the host calls it, once for each member


def own_fitness(name: str, policy: Callable[[], Policy]) -> OwnFitness:
    """`policy` makes one like those that the function will get, on which it is tried."""
    function = plugins.find(name, "fitness.function")
    try:
        result, compiles = jax.eval_shape(lambda: function(jax.random.key(0), policy())), True
    except Exception:  # code that needs real numbers fails in many ways; a true fault fails again below
        try:
            result, compiles = function(jax.random.key(0), jax.jit(policy)()), False
        except Exception as error:
            raise InputError(f"fitness.function: calling {name} with a key and a policy fails: {error!r}") from error
    if not (isinstance(result, int | float) or getattr(result, "shape", None) == ()):
        raise InputError(f"fitness.function: {name} must return one number, not {result!r}.")
    return OwnFitness(function, compiles)
