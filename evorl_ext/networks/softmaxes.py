"""Discrete actions: a softmax for each choice, side by side in one vector of logits."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.errors import InputError, suggest
from evorl_ext.spaces import ObsSpec, has_no_legal_option

_NEVER = -1e9  # an illegal action's logit. An infinity would turn 0 * log 0 into NaN


@dataclass(frozen=True)
class Softmaxes:
    """An action is an integer from 0, or a vector of them where there are several choices."""

    counts: tuple[int, ...]
    mask_at: int | None = None  # where an observation's flags of the legal actions begin

    @classmethod
    def of(cls, counts: tuple[int, ...], spec: ObsSpec, mask: str | None) -> "Softmaxes | None":
        """None for continuous actions. `mask` names a part of the observation."""
        if mask is None:
            return cls(counts) if counts else None
        if not counts:
            raise InputError("agent.action_mask is for discrete actions, and these are continuous. Unset it.")
        at = next((at for part, at in spec.places().items() if part.name and part.name == mask), None)
        if at is None:
            hint = suggest(mask, spec.names) if spec.names else "It is one array: make it a dict that holds the mask."
            raise InputError(f"agent.action_mask: the observation has no '{mask}'. {hint}")
        if at.stop - at.start != sum(counts):
            raise InputError(
                f"agent.action_mask: '{mask}' has {at.stop - at.start} entries, and needs one for each of the "
                f"{sum(counts)} options."
            )
        return cls(counts, at.start)

    @property
    def size(self) -> int:
        return sum(self.counts)

    def legal(self, obs: Any) -> Any:
        if self.mask_at is None:
            return np.ones((*obs.shape[:-1], self.size), bool)
        return obs[..., self.mask_at : self.mask_at + self.size] > 0

    def stuck(self, obs: Any) -> Any:
        """Whether an observation leaves some choice with no legal option."""
        return has_no_legal_option(self.legal(obs), self.counts)

    def most_entropy(self, obs: jax.Array) -> jax.Array:
        """That of a policy to which all legal actions are alike."""
        legal = [jnp.maximum(flags.sum(axis=-1), 1) for flags in self._by_choice(self.legal(obs))]
        return jnp.log(jnp.stack(legal)).sum(axis=0)

    def masked(self, logits: jax.Array, obs: jax.Array) -> jax.Array:
        return logits if self.mask_at is None else jnp.where(self.legal(obs), logits, _NEVER)

    def log_probs(self, logits: jax.Array, obs: jax.Array) -> jax.Array:
        """Of every option."""
        return jnp.concatenate(
            [jax.nn.log_softmax(part) for part in self._by_choice(self.masked(logits, obs))], axis=-1
        )

    def log_prob(self, logits: jax.Array, obs: jax.Array, action: jax.Array) -> jax.Array:
        """Of one action."""
        return self.taken(self.log_probs(logits, obs), action)

    def sample(self, key: jax.Array, logits: jax.Array, obs: jax.Array) -> jax.Array:
        """A legal action, drawn by the Gumbel-max trick."""
        return self.best(logits + jax.random.gumbel(key, logits.shape, jnp.float32), obs)

    def best(self, scores: jax.Array, obs: jax.Array) -> jax.Array:
        """The legal action with the highest scores."""
        each = [part.argmax(axis=-1).astype(jnp.int32) for part in self._by_choice(self.masked(scores, obs))]
        return each[0] if len(each) == 1 else jnp.stack(each, axis=-1)

    def one_hot(self, action: jax.Array) -> jax.Array:
        """`action` has a last axis with an entry per choice."""
        flags = [action[..., i, None] == jnp.arange(count) for i, count in enumerate(self.counts)]
        return jnp.concatenate(flags, axis=-1, dtype=jnp.float32)

    def taken(self, values: jax.Array, action: jax.Array) -> jax.Array:
        """The sum of the chosen options' values, such as their log-probabilities."""
        return jnp.sum(values * self.one_hot(action), axis=-1)

    def _by_choice(self, values: Any) -> list[Any]:
        return [values[..., end - count : end] for count, end in zip(self.counts, np.cumsum(self.counts), strict=True)]


def entropy(log_probs: jax.Array) -> jax.Array:
    return -jnp.sum(jnp.exp(log_probs) * log_probs, axis=-1)
