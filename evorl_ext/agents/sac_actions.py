"""What the outputs of SAC's actor and critics mean: for amounts, for one choice, and for any other action.

All three classes have the same methods, so that `SAC.update` never asks which kind of action it has.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.networks.distributions import tanh_gaussian
from evorl_ext.networks.heads import Backup, CategoricalHead, ScalarHead
from evorl_ext.networks.mixed import MixedActions
from evorl_ext.networks.softmaxes import Softmaxes, entropy

Head = CategoricalHead | ScalarHead
Critics = Callable[[Any], jax.Array]  # their outputs for the batch's observations, with some candidates
Target = tuple[jax.Array, dict[str, jax.Array]]


def sample(outputs: jax.Array, noise: jax.Array, least_std: Any = None) -> tuple[jax.Array, jax.Array]:
    """An action and its log-density, from the actor's means and raw log stds."""
    mean, raw = jnp.split(outputs, 2, axis=-1)
    log_std = -10 + 6 * (1 + jnp.tanh(raw))
    if least_std is not None:
        log_std = jnp.maximum(log_std, jnp.log(least_std))
    return tanh_gaussian(mean, log_std, noise)


def choose(softmaxes: Softmaxes, logits: jax.Array, obs: jax.Array, noise: jax.Array, floor: Any) -> jax.Array:
    """The Gaussian noise, which may be held, becomes Gumbel noise. Logits end up at most 1 / `floor` apart."""
    gumbel = -jnp.log(-jax.scipy.special.log_ndtr(noise))
    spread = jnp.ptp(logits, axis=-1, keepdims=True)
    return softmaxes.best(logits / jnp.maximum(1, floor * spread) + gumbel, obs)


@dataclass(frozen=True)
class OneSample:
    """Continuous: the critics are given an action, and one sample stands for the policy."""

    size: int  # of the noise
    heads = 1  # the actions that a critic has outputs for

    @property
    def actor_outputs(self) -> dict[int, str]:
        """Their number, and what they mean."""
        return {2 * self.size: "the actions' means and then their raw log stds"}

    @property
    def critic_inputs(self) -> tuple[int, ...]:
        """The widths of those that follow the observation."""
        return (self.size,)

    def for_critics(self, action: jax.Array) -> tuple[jax.Array, ...]:
        return (action,)

    def explore(self, outputs: jax.Array, obs: jax.Array, noise: jax.Array, floor: Any) -> jax.Array:
        """An action for gathering data, whose noise has a std of at least `floor`."""
        return sample(outputs, noise, floor)[0]

    def candidates(self, outputs: jax.Array, obs: jax.Array, noise: jax.Array) -> tuple[Any, jax.Array]:
        """The actions that stand for the policy, and their log-densities."""
        return sample(outputs, noise)

    def taken(self, outputs: jax.Array, action: jax.Array) -> jax.Array:
        """The critics' outputs for `action`."""
        return outputs

    def q(self, head: Head, critics: Critics, candidates: Any, twin_q: Any) -> jax.Array:
        """The value of each candidate, by both critics."""
        return head.q(critics(candidates)).min(axis=0)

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
    critic_inputs = ()

    @property
    def size(self) -> int:
        return self.softmax.size

    @property
    def heads(self) -> int:
        return self.size

    @property
    def actor_outputs(self) -> dict[int, str]:
        return {self.size: "a logit per action"}

    def for_critics(self, action: Any) -> tuple[jax.Array, ...]:
        return ()

    def explore(self, outputs: jax.Array, obs: jax.Array, noise: jax.Array, floor: Any) -> jax.Array:
        return choose(self.softmax, outputs, obs, noise, floor)

    def candidates(self, outputs: jax.Array, obs: jax.Array, noise: jax.Array) -> tuple[Any, jax.Array]:
        return None, self.softmax.log_probs(outputs, obs)

    def taken(self, outputs: jax.Array, action: jax.Array) -> jax.Array:
        by_action, chosen = jnp.split(outputs, self.size, axis=-1), self.softmax.one_hot(action)
        return jnp.asarray(sum(part * chosen[:, i, None] for i, part in enumerate(by_action)))

    def q(self, head: Head, critics: Critics, candidates: Any, twin_q: Any) -> jax.Array:
        outputs = critics(candidates)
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


class Drawn(NamedTuple):
    """A candidate of `Factored`, and the probability of every option."""

    action: jax.Array
    probs: jax.Array


@dataclass(frozen=True)
class Factored:
    """Several choices, or amounts and choices: the critics are given one sample, whose choices are one-hot.

    No gradient passes through a drawn choice. So the critics also value each of its options, with the rest of the
    sample held, as in COMA (Foerster et al. 2018). The cost grows with the sum of the options, and not their product.
    """

    softmaxes: Softmaxes
    mixed: MixedActions | None = None
    heads = 1

    @property
    def amounts(self) -> int:
        return self.mixed.amounts if self.mixed else 0

    @property
    def size(self) -> int:
        return self.amounts + self.softmaxes.size

    @property
    def actor_outputs(self) -> dict[int, str]:
        first = "the amounts' means, their raw log stds, and then " if self.mixed else ""
        return {self.amounts + self.size: f"{first}a logit per option"}

    @property
    def critic_inputs(self) -> tuple[int, ...]:
        return (self.size,)

    def for_critics(self, action: jax.Array | Drawn) -> tuple[jax.Array, ...]:
        action = action.action if isinstance(action, Drawn) else action
        if self.mixed is None:
            return (self.softmaxes.one_hot(action),)
        amounts, options = self.mixed.apart(action)
        return (jnp.concatenate([amounts, self.softmaxes.one_hot(options)], axis=-1),)

    def explore(self, outputs: jax.Array, obs: jax.Array, noise: jax.Array, floor: Any) -> jax.Array:
        options = choose(self.softmaxes, self._logits(outputs), obs, noise[..., self.amounts :], floor)
        if self.mixed is None:
            return options
        return self.mixed.joined(
            sample(outputs[..., : 2 * self.amounts], noise[..., : self.amounts], floor)[0], options
        )

    def candidates(self, outputs: jax.Array, obs: jax.Array, noise: jax.Array) -> tuple[Any, jax.Array]:
        """The choices' share of the log-density is its exact mean."""
        log_probs = self.softmaxes.log_probs(self._logits(outputs), obs)
        action = choose(self.softmaxes, log_probs, obs, noise[..., self.amounts :], 0.0)
        log_prob = -entropy(log_probs)
        if self.mixed:
            amounts, of_amounts = sample(outputs[..., : 2 * self.amounts], noise[..., : self.amounts])
            action, log_prob = self.mixed.joined(amounts, action), log_prob + of_amounts
        return Drawn(action, jnp.exp(log_probs)), log_prob

    def taken(self, outputs: jax.Array, action: jax.Array) -> jax.Array:
        return outputs

    def q(self, head: Head, critics: Critics, candidates: Drawn, twin_q: Any) -> jax.Array:
        """The sample's value. Its gradient for a choice is that of the mean over that choice's options."""
        held = jax.lax.stop_gradient(candidates.action)

        def value(action: jax.Array) -> jax.Array:
            return head.q(critics(action)).min(axis=0)

        def with_option(change: tuple[jax.Array, jax.Array]) -> jax.Array:
            place, entry = change
            return value(jnp.where(jnp.arange(held.shape[-1]) == place, entry, held))

        by_option = jax.lax.stop_gradient(jax.lax.map(with_option, self._options()).T)
        change = candidates.probs - jax.lax.stop_gradient(candidates.probs)
        return value(candidates.action) + jnp.sum(change * by_option, axis=-1)

    def target(self, head: Head, outputs: jax.Array, backup: Backup, log_prob: jax.Array, twin_q: Any) -> Target:
        return head.target(outputs, backup)

    def default_entropy(self, obs: jax.Array | None, hyperparams: Any) -> jax.Array:
        most = np.log(self.softmaxes.counts).sum() if obs is None else self.softmaxes.most_entropy(obs).mean()
        of_choices = hyperparams.entropy_share * most
        return of_choices + OneSample(self.amounts).default_entropy(obs, hyperparams)

    def _logits(self, outputs: jax.Array) -> jax.Array:
        return outputs[..., 2 * self.amounts :]

    def _options(self) -> tuple[np.ndarray, np.ndarray]:
        """Each one's place in an action, and its entry there."""
        counts = self.softmaxes.counts
        entries = [np.linspace(-1, 1, n, dtype="f") if self.mixed else np.arange(n, dtype="i") for n in counts]
        return self.amounts + np.repeat(np.arange(len(counts)), counts), np.concatenate(entries)
