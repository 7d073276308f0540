"""A user's own modules, optimisers, fitness functions and data, which other processes import by name."""

from dataclasses import dataclass
from typing import Any, Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from evorl_ext.agents import Agent, Hyperparams, Needs, hyperparam


class Actor(nn.Module):
    action_dim: int = 1
    width: int = 8
    activation: Any = nn.relu

    @nn.compact
    def __call__(self, obs):
        return nn.Dense(self.action_dim)(self.activation(nn.Dense(self.width)(obs)))


class Stateful(nn.Module):
    """Has batch statistics and dropout."""

    outputs: int = 1

    @nn.compact
    def __call__(self, x, train):
        x = nn.Dropout(0.5)(nn.BatchNorm()(nn.Dense(8)(x), use_running_average=not train), deterministic=not train)
        return nn.Dense(self.outputs)(nn.relu(x))


class Critic(nn.Module):
    """Takes its inputs apart, and gives one number a row."""

    @nn.compact
    def __call__(self, obs, action):
        return nn.Dense(1)(nn.tanh(nn.Dense(8)(obs) * nn.Dense(8)(action)))[:, 0]


def clipped_sgd(lr):
    return optax.chain(optax.clip(1.0), optax.sgd(lr, momentum=0.5))


def near_one(key, policy):
    """Highest for a policy that plays 1."""
    return -jnp.abs(policy(jnp.ones(3), policy.reset(key))[0] - 1).sum()


def near_one_on_the_host(key, policy):
    return -abs(float(np.asarray(policy(np.ones(3), policy.reset(key))[0])[0]) - 1)


def arrays(rows=40):
    rng = np.random.default_rng(0)
    values = {"obs": rng.normal(size=(rows, 3)), "actions": rng.uniform(-2, 2, (rows, 1)), "rewards": np.arange(rows)}
    return values | {"timeouts": np.arange(rows) % 10 == 9}


@dataclass(frozen=True)
class Constant(Agent):
    """A typed agent that is not built in. It plays `aim`, or its negative."""

    needs = Needs("dataset")
    start: float = 0.0

    class Hyperparams(Hyperparams):
        aim: float = hyperparam(0.0, "What it plays.", ge=-1, le=1)
        sign: Literal["plus", "minus"] = "plus"

    def init(self, key, hyperparams):
        return jnp.full(self.action_dim, self.start, jnp.float32), jax.random.key(0)

    def update(self, key, state, batch, hyperparams):
        return (jnp.full_like(state[0], jnp.where(hyperparams.sign == "plus", 1, -1) * hyperparams.aim), state[1]), {}

    def act(self, key, state, obs):
        return jnp.broadcast_to(state[0], (*obs.shape[:-1], self.action_dim))
