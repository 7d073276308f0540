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
from evorl_ext.networks.network import Network, Variables, WithStats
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
        return Network(MLP((self.width, self.width), outputs), (self.spec.size,), tuned=True, trunk=trunk)

    def fit(self, key: jax.Array, table: OfflineBuffer, units: Scaling, fold: Fold, updates: int) -> Support:
        def loss(variables: Variables, _: jax.Array, batch: Batch) -> WithStats:
            return -self.log_density(variables, units, batch.obs, batch.action).mean(), {}

        init_key, key = jax.random.split(key)
        variables = fitted(key, loss, self.network.init(init_key), table, jnp.asarray(fold.fitted), updates)
        held_out = table.at(jnp.asarray(fold.checked))
        usual = self.log_density(variables, units, held_out.obs, held_out.action)
        return Support(variables, jnp.percentile(usual, _PERCENTILE) - _MARGIN)

    def is_outside(self, support: Support, units: Scaling, obs: jax.Array, action: jax.Array) -> jax.Array:
        return ~(self.log_density(support.variables, units, obs, action) >= support.least)

    def log_density(self, variables: Variables, units: Scaling, obs: jax.Array, action: jax.Array) -> jax.Array:
        outputs = self.network.apply(variables, units.to_agent(obs))
        if self.softmaxes:
            return self.softmaxes.log_prob(outputs, obs, action)
        weights, mean, std = self._mixture(outputs)
        log_probs = -0.5 * ((action[:, None] - mean) / std) ** 2 - jnp.log(std * math.sqrt(2 * math.pi))
        return jax.nn.logsumexp(weights + log_probs.sum(axis=-1), axis=-1)

    def sample(self, key: jax.Array, support: Support, units: Scaling, obs: jax.Array) -> jax.Array:
        outputs = self.network.apply(support.variables, units.to_agent(obs))
        if self.softmaxes:
            action = self.softmaxes.best(outputs + jax.random.gumbel(key, outputs.shape), obs)
            return action.reshape(len(obs), -1).astype(jnp.float32)
        weights, mean, std = self._mixture(outputs)
        choice_key, noise_key = jax.random.split(key)
        drawn = mean + std * jax.random.normal(noise_key, mean.shape)
        return jnp.clip(drawn[jnp.arange(len(obs)), jax.random.categorical(choice_key, weights)], -1, 1)

    def _mixture(self, outputs: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The Gaussians' log-weights, means and stds. The means start apart, so that they learn different modes."""
        parts = outputs.reshape(len(outputs), _GAUSSIANS, -1)
        mean, raw = jnp.split(parts[..., 1:], 2, axis=-1)
        apart = jnp.linspace(-0.5, 0.5, _GAUSSIANS)[:, None]
        return jax.nn.log_softmax(parts[..., 0]), mean + apart, _LEAST_STD + jax.nn.sigmoid(raw)
