"""The policy: what is scored, saved and exported."""

import functools
import operator
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np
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

    def __call__(self, obs: ArrayLike, carry: Tree = ()) -> tuple[jax.Array, Tree]:
        """The action and the next carry. A policy with no memory also takes a batch."""
        return self._act(self._numbers(obs), carry)

    def _numbers(self, obs: Any) -> Any:
        """What can be traced. Values that are known must be finite."""
        if isinstance(obs, tuple) and obs and isinstance(obs[-1], Mapping):
            raise InputError("This is all that Gymnasium's reset or step returned. Give only its first part, obs.")
        if isinstance(obs, Mapping):
            if self.obs_keys is None:
                raise InputError(
                    f"This policy was trained on plain vectors of size {self.actor.obs_dim}, not on a dict."
                )
            parts = zip(self.obs_keys, obs_entries(obs, self.obs_keys), strict=True)
            return {index: _finite(part, f"The observation's '{key}'") for index, (key, part) in enumerate(parts)}
        return _finite(obs, "The observation")

    @jax.jit
    def _act(self, obs: Any, carry: Tree) -> tuple[jax.Array, Tree]:
        action, carry = self.actor(self.params, self.scaling.to_agent(self._checked(obs)), carry)
        return self.scaling.to_env(action), carry

    def _checked(self, obs: Any) -> jax.Array:
        """The observation as float32. A wrong size would otherwise broadcast silently."""
        size = self.actor.obs_dim
        if isinstance(obs, Mapping):
            obs = jnp.concatenate([jnp.ravel(jnp.asarray(obs[index])) for index in sorted(obs)])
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


def _finite(obs: Any, what: str) -> Any:
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(obs)):
        return obs
    try:
        with np.errstate(over="ignore"):
            values = np.asarray(obs, np.float32)
    except (TypeError, ValueError):
        values = None
    if values is None or obs is None or isinstance(obs, str):
        raise InputError(f"{what} must be an array, a list or a Series of numbers, not {reprlib.repr(obs)}.")
    if not np.isfinite(values).all():
        at = np.argwhere(~np.isfinite(np.atleast_1d(values)))[0].tolist()
        raise InputError(f"{what} is {np.atleast_1d(values)[tuple(at)]} at {at}. A policy needs finite numbers.")
    return obs if isinstance(obs, jax.Array) else values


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
