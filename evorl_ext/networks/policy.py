"""The policy: what is scored, saved and exported."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from evorl_ext.errors import InputError
from evorl_ext.networks.network import Network
from evorl_ext.networks.normalize import Scaling
from evorl_ext.trees import Tree


class Actor(Protocol):
    """The part of a policy that is code: it maps standardised observations to actions in [-1, 1], or to a choice."""

    batched: ClassVar[bool]  # whether it takes observations with leading axes

    @property
    def obs_dim(self) -> int: ...

    def reset(self, params: Tree, key: jax.Array, /) -> Tree: ...

    def __call__(self, params: Tree, obs: jax.Array, carry: Tree, /) -> tuple[jax.Array, Tree]: ...


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)  # hashed by identity, so that `jax.jit(policy)` works
class Policy:
    """Takes a raw observation, and gives an action in the environment's units.

    `carry = policy.reset(key)` starts an episode, and `action, carry = policy(obs, carry)` acts.
    It is a pytree, and works under `jit`, `vmap` and `grad`.
    """

    actor: Actor = field(metadata={"static": True})
    params: Tree = field(repr=False)
    scaling: Scaling
    obs_keys: tuple[str, ...] | None = field(default=None, metadata={"static": True})  # of a dict observation

    def reset(self, key: jax.Array) -> Tree:
        """The carry that starts an episode."""
        return self.actor.reset(self.params, key)

    @jax.jit
    def __call__(self, obs: ArrayLike, carry: Tree = ()) -> tuple[jax.Array, Tree]:
        """The action and the next carry. A policy with no memory also takes a batch."""
        action, carry = self.actor(self.params, self.scaling.to_agent(self._checked(obs)), carry)
        return self.scaling.to_env(action), carry

    def _checked(self, obs: Any) -> jax.Array:
        """The observation as float32. A wrong size would otherwise broadcast silently."""
        size = self.actor.obs_dim
        if isinstance(obs, Mapping):
            if self.obs_keys is None:
                raise InputError(f"This policy was trained on plain vectors of size {size}, not on a dict.")
            obs = jnp.concatenate([jnp.ravel(jnp.asarray(part)) for part in obs_entries(obs, self.obs_keys)])
        obs = jnp.asarray(obs, jnp.float32)
        if self.actor.batched:
            if obs.shape[-1:] != (size,):
                raise InputError(f"This policy takes observations of size {size}, but got shape {obs.shape}.")
            return obs
        if obs.size != size:
            raise InputError(
                f"This policy takes one observation of size {size}, but got shape {obs.shape}. "
                "Leave out hidden entries, and use jax.vmap for a batch."
            )
        return obs.ravel()


def obs_entries(obs: Any, keys: Sequence[str]) -> list[Any]:
    """A dict observation's arrays, in order. A key may be a path: `arm/angles`."""
    try:
        return [functools.reduce(operator.getitem, key.split("/"), obs) for key in keys]
    except KeyError as missing:
        raise InputError(f"The observation has no {missing}; it needs {', '.join(keys)}.") from None


@dataclass(frozen=True)
class FeedForward:
    """Acts with a network's first outputs. Its parameters are that network's variables."""

    network: Network
    action_dim: int
    batched: ClassVar[bool] = True

    @property
    def obs_dim(self) -> int:
        return self.network.inputs[0]

    def reset(self, params: Tree, key: jax.Array) -> tuple[()]:
        return ()

    def __call__(self, params: Tree, obs: jax.Array, carry: Tree) -> tuple[jax.Array, Tree]:
        with jax.default_matmul_precision("highest"):  # so that an accelerator acts as a CPU does
            return self.squash(self.network.apply(params, obs)), carry

    def squash(self, outputs: jax.Array) -> jax.Array:
        """A second tanh would keep actions within 0.76 of the bounds."""
        squashed = self.network.tanh_factor is not None and outputs.shape[-1] == self.action_dim
        return outputs if squashed else jnp.tanh(outputs[..., : self.action_dim])
