"""Actions that are chosen without looking, other than at which are legal."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.spaces import Actions, Box, bounds, nearest_member


@dataclass(frozen=True)
class Blind:
    """Its actions are in the environment's units and shape."""

    actions: Actions
    mask: Softmaxes | None = None

    def random(self, key: jax.Array, obs: jax.Array) -> jax.Array:
        if isinstance(own := self.actions, Box):
            return nearest_member(own, jax.random.uniform(key, own.shape, jnp.float32, own.low, own.high), jnp)
        if self.mask is None:
            return jax.random.randint(key, own.shape, 0, np.reshape(own.counts, own.shape), jnp.int32) + own.start
        return self.mask.best(jax.random.uniform(key, (own.size,)), obs).reshape(own.shape) + own.start

    def steady(self, action: jax.Array, obs: jax.Array) -> jax.Array:
        """`action`, or where that is illegal, the first that is not."""
        if self.mask is None or isinstance(own := self.actions, Box):
            return action
        return self.mask.best(self.mask.one_hot(jnp.ravel(action - own.start)), obs).reshape(own.shape) + own.start

    def constants(self, shares: np.ndarray) -> np.ndarray:
        """An action for each of those shares of its range."""
        low, high = bounds(self.actions)
        actions = (low + shares[:, None] * (high - low)).astype(np.float32)
        if not isinstance(self.actions, Box):
            actions = np.unique(np.round(actions), axis=0).astype(np.int32)
            return actions.reshape(-1, *self.actions.shape)
        return nearest_member(self.actions, actions.reshape(-1, *self.actions.shape))
