"""The logging controller, as a density of actions given the state. It says where a policy leaves the data."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evorl_ext.buffers.batch import Batch
from evorl_ext.buffers.offline import OfflineBuffer
from evorl_ext.networks.mlp import MLP
from evorl_ext.networks.network import Network, Variables
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.networks.trunk import Trunk
from evorl_ext.spaces import ObsSpec
from evorl_ext.workflows.ope.fitting import fitted
from evorl_ext.workflows.ope.split import Fold

_GAUSSIANS, _LEAST_STD = 4, 0.01
# The log's own first percentile would cut the ends off a uniform spread, so the line is drawn a little below it.
_PERCENTILE, _MARGIN = 1, 3.0


class Support(NamedTuple):
    variables: Variables
    least: jax.Array  # the log-density below which an action is outside the data


@dataclass(frozen=True)
class Behavior:
    """A mixture of Gaussians, or softmaxes. `units` standardises observations, which a run need not."""

    spec: ObsSpec
    action_dim: int
    softmaxes: Softmaxes | None
    width: int

    @cached_property
    def network(self) -> Network:
        outputs = self.softmaxes.size if self.softmaxes else _GAUSSIANS * (1 + 2 * self.action_dim)
        trunk = Trunk(self.spec) if self.spec.needs_encoding else None
        return Network(MLP((self.width, self.width), outputs), (self.spec.size,), True, trunk)

    def fit(self, key: jax.Array, table: OfflineBuffer, units: Scaling, fold: Fold, updates: int) -> Support:
        def loss(variables: Variables, _: jax.Array, batch: Batch) -> tuple[jax.Array, Variables]:
            return -self.log_density(variables, units, batch.obs, batch.action).mean(), {}

        first, key = jax.random.split(key)
        variables = fitted(key, loss, self.network.init(first), table, jnp.asarray(fold.fitted), updates)
        held = table.at(jnp.asarray(fold.checked))
        usual = self.log_density(variables, units, held.obs, held.action)
        return Support(variables, jnp.percentile(usual, _PERCENTILE) - _MARGIN)

    def is_outside(self, support: Support, units: Scaling, obs: jax.Array, action: jax.Array) -> jax.Array:
        return ~(self.log_density(support.variables, units, obs, action) >= support.least)

    def log_density(self, variables: Variables, units: Scaling, obs: jax.Array, action: jax.Array) -> jax.Array:
        outputs = self.network.apply(variables, units.to_agent(obs))
        if own := self.softmaxes:
            return own.taken(own.log_probs(outputs, obs), action)
        weights, mean, std = self._mixture(outputs)
        each = -0.5 * ((action[:, None] - mean) / std) ** 2 - jnp.log(std * math.sqrt(2 * math.pi))
        return jax.nn.logsumexp(weights + each.sum(axis=-1), axis=-1)

    def sample(self, key: jax.Array, support: Support, units: Scaling, obs: jax.Array) -> jax.Array:
        outputs = self.network.apply(support.variables, units.to_agent(obs))
        if own := self.softmaxes:
            return own.best(outputs + jax.random.gumbel(key, outputs.shape), obs).reshape(len(obs), -1).astype("f")
        (weights, mean, std), (choice, noise) = self._mixture(outputs), jax.random.split(key)
        drawn = mean + std * jax.random.normal(noise, mean.shape)
        return jnp.clip(drawn[jnp.arange(len(obs)), jax.random.categorical(choice, weights)], -1, 1)

    def _mixture(self, outputs: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        parts = outputs.reshape(len(outputs), _GAUSSIANS, -1)
        mean, raw = jnp.split(parts[..., 1:], 2, axis=-1)
        apart = jnp.linspace(-0.5, 0.5, _GAUSSIANS)[:, None]
        return jax.nn.log_softmax(parts[..., 0]), mean + apart, _LEAST_STD + jax.nn.sigmoid(raw)
