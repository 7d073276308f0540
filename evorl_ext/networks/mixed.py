"""Actions that have amounts and then choices. Like an amount, a choice lies in [-1, 1], in even steps."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.networks.softmaxes import Softmaxes


@dataclass(frozen=True)
class MixedActions:
    """An actor's outputs begin with the amounts' means, and end with the choices' logits."""

    amounts: int
    softmaxes: Softmaxes

    @classmethod
    def of(cls, action_dim: int, choices: tuple[int, ...]) -> "MixedActions | None":
        return cls(action_dim - len(choices), Softmaxes(choices)) if choices else None

    def logits(self, outputs: jax.Array) -> jax.Array:
        return outputs[..., outputs.shape[-1] - self.softmaxes.size :]

    def joined(self, amounts: jax.Array, options: jax.Array) -> jax.Array:
        """`options` count from 0, as `Softmaxes.best` gives them."""
        options = options.reshape(*amounts.shape[:-1], -1).astype(jnp.float32)
        return jnp.concatenate([amounts, options * self._spacing - 1], axis=-1)

    def apart(self, action: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The reverse of `joined`, with the nearest options."""
        return action[..., : self.amounts], jnp.round((action[..., self.amounts :] + 1) / self._spacing)

    def best(self, outputs: jax.Array, obs: jax.Array) -> jax.Array:
        return self.joined(jnp.tanh(outputs[..., : self.amounts]), self.softmaxes.best(self.logits(outputs), obs))

    @property
    def _spacing(self) -> np.ndarray:
        return 2 / np.maximum(np.array(self.softmaxes.counts, np.float32) - 1, 1)
