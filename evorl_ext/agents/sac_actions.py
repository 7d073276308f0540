"""What the outputs of SAC's actor and critics mean, for continuous and for discrete actions.

Both classes have the same methods, so that `SAC.update` never asks which kind of action it has.
"""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from evorl_ext.networks.distributions import tanh_gaussian
from evorl_ext.networks.heads import Backup, CategoricalHead, ScalarHead
from evorl_ext.networks.softmaxes import Softmaxes

Head = CategoricalHead | ScalarHead
Target = tuple[jax.Array, dict[str, jax.Array]]


def sample(outputs: jax.Array, noise: jax.Array, least_std: Any = None) -> tuple[jax.Array, jax.Array]:
    """An action and its log-density, from the actor's means and raw log stds."""
    mean, raw = jnp.split(outputs, 2, axis=-1)
    log_std = -10 + 6 * (1 + jnp.tanh(raw))
    if least_std is not None:
        log_std = jnp.maximum(log_std, jnp.log(least_std))
    return tanh_gaussian(mean, log_std, noise)


@dataclass(frozen=True)
class OneSample:
    """Continuous: the critics are given an action, and one sample stands for the policy."""

    size: int  # of the noise

    def explore(self, outputs: jax.Array, obs: jax.Array, noise: jax.Array, floor: Any) -> jax.Array:
        """An action for gathering data, whose noise has a std of at least `floor`."""
        return sample(outputs, noise, floor)[0]

    def candidates(self, outputs: jax.Array, obs: jax.Array, noise: jax.Array) -> tuple[Any, jax.Array]:
        """The actions that stand for the policy, and their log-densities."""
        return sample(outputs, noise)

    def taken(self, outputs: jax.Array, action: jax.Array) -> jax.Array:
        """The critics' outputs for `action`."""
        return outputs

    def q(self, head: Head, outputs: jax.Array, twin_q: Any) -> jax.Array:
        """The value of each candidate, by both critics."""
        return head.q(outputs).min(axis=0)

    def target(self, head: Head, outputs: jax.Array, backup: Backup, log_prob: jax.Array, twin_q: Any) -> Target:
        """What the critics learn, from the target critics' `outputs` for the next candidates."""
        return head.target(outputs, backup)

    def default_entropy(self, obs: jax.Array | None, hyperparams: Any) -> jax.Array:
        """The entropy to aim for where `target_entropy` is unset."""
        return self.size * 0.5 * jnp.log(2 * math.pi * math.e * jnp.maximum(hyperparams.target_sigma, 1e-6) ** 2)


@dataclass(frozen=True)
class EveryAction:
    """Discrete: the critics give outputs for every action, so expectations over the policy are exact."""

    softmax: Softmaxes

    @property
    def size(self) -> int:
        return self.softmax.size

    def explore(self, outputs: jax.Array, obs: jax.Array, noise: jax.Array, floor: Any) -> jax.Array:
        """The Gaussian noise, which may be held, becomes Gumbel noise. Logits end up at most 1 / `floor` apart."""
        gumbel = -jnp.log(-jax.scipy.special.log_ndtr(noise))
        spread = jnp.ptp(outputs, axis=-1, keepdims=True)
        return self.softmax.best(outputs / jnp.maximum(1, floor * spread) + gumbel, obs)

    def candidates(self, outputs: jax.Array, obs: jax.Array, noise: jax.Array) -> tuple[Any, jax.Array]:
        return None, self.softmax.log_probs(outputs, obs)

    def taken(self, outputs: jax.Array, action: jax.Array) -> jax.Array:
        by_action, chosen = jnp.split(outputs, self.size, axis=-1), self.softmax.one_hot(action)
        return jnp.asarray(sum(part * chosen[:, i, None] for i, part in enumerate(by_action)))

    def q(self, head: Head, outputs: jax.Array, twin_q: Any) -> jax.Array:
        both = head.q(outputs.reshape(*outputs.shape[:2], self.size, -1))
        return jnp.where(twin_q == "mean", both.mean(axis=0), both.min(axis=0))

    def target(self, head: Head, outputs: jax.Array, backup: Backup, log_prob: jax.Array, twin_q: Any) -> Target:
        """The mixture of each next action's own target."""
        reward, discount = jnp.repeat(backup.reward, self.size), jnp.repeat(backup.discount, self.size)
        backup = Backup(reward, discount, backup.alpha_log_prob.ravel())
        by_action, _ = head.target(outputs.reshape(len(outputs), log_prob.size, -1), backup, twin_q == "mean")
        target = jnp.sum(by_action.reshape(*log_prob.shape, -1) * jnp.exp(log_prob)[..., None], axis=1)
        return target, head.metrics(target)

    def default_entropy(self, obs: jax.Array | None, hyperparams: Any) -> jax.Array:
        legal = self.size if obs is None else jnp.maximum(self.softmax.legal(obs).sum(axis=-1), 1)
        return hyperparams.entropy_share * jnp.log(legal).mean()
