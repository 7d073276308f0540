"""SAC's temperature, which is learned as its logarithm unless the user fixes it."""

import math
from typing import Any

import jax
import jax.numpy as jnp

from evorl_ext.agents.hyperparams import given_or, is_given
from evorl_ext.agents.optim import Learner, Optimizer, Step

INITIAL_LOG_ALPHA = math.log(0.01)


def learns_alpha(learn_alpha: Any, log_alpha: Any) -> Any:
    return given_or(learn_alpha, jnp.logical_not(is_given(log_alpha)))


def first_log_alpha(hyperparams: Any) -> Learner:
    given = given_or(hyperparams.log_alpha, INITIAL_LOG_ALPHA)
    first = jnp.where(given_or(hyperparams.learn_alpha, False), given, INITIAL_LOG_ALPHA)
    return Optimizer().init({"params": first.astype(jnp.float32)})


def next_log_alpha(log_alpha: Learner, excess_entropy: jax.Array, lr: jax.Array, hyperparams: Any) -> Learner:
    step = Step(lr * learns_alpha(hyperparams.learn_alpha, hyperparams.log_alpha))
    return Optimizer().minimize(lambda own: (jnp.exp(own["params"]) * excess_entropy, {}), log_alpha, step)[0]
