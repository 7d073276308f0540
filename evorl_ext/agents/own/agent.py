"""Fills in what a user's agent need not write, and saves it as a policy."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from evorl_ext.agents.base import Hyperparams, Metrics
from evorl_ext.agents.own.config import OwnConfig, own_config
from evorl_ext.data.batch import Batch
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Scaling, to_bounds
from evorl_ext.networks.policy import checked_obs
from evorl_ext.threefry import ordinary
from evorl_ext.trees import Tree, is_key, leaf_name
from evorl_ext.validation import validate

_RECORDED = ("round", "seconds", "member", "fitness", "parent", "diverged", "fitness_steps", "hyperparams")


@dataclass(frozen=True, eq=False)
class OwnAgent:
    config: OwnConfig
    obs_dim: int
    action_dim: int
    own: Any
    n_step: int = 1

    def init(self, key: jax.Array, hyperparams: Hyperparams) -> Tree:
        # A Python number is weakly typed, and a loop's state must keep its types.
        return jax.tree.map(lambda x: jnp.asarray(x, jnp.asarray(x).dtype), self.own.init(ordinary(key), hyperparams))

    def update(self, key: jax.Array, state: Tree, batch: Batch, hyperparams: Hyperparams) -> tuple[Tree, Metrics]:
        result = self.own.update(ordinary(key), state, batch, hyperparams)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise InputError(f"{self.config.name}.update must return the new state and a dict of metrics.")
        for name, value in result[1].items():
            if name in _RECORDED or jnp.ndim(value):
                raise InputError(
                    f"{self.config.name}.update: the metric '{name}' must be a scalar, "
                    f"and have none of the names {', '.join(_RECORDED)}."
                )
        return result[0], {name: jnp.asarray(value, jnp.float32) for name, value in result[1].items()}

    def act(self, key: jax.Array, state: Tree, obs: jax.Array) -> jax.Array:
        return self._each(self.own.act, key, state, obs)

    def explore(self, key: jax.Array, state: Tree, carry: Tree, obs: jax.Array) -> tuple[jax.Array, Tree]:
        return self._each(self.own.explore, key, state, obs), carry

    def init_carry(self, num_envs: int) -> Tree:
        return ()

    def observe(self, state: Tree, carry: Tree, *_: Any) -> tuple[Tree, Tree]:
        return state, carry

    @cached_property
    def template(self) -> Tree:
        return jax.eval_shape(lambda values: self.init(jax.random.key(0), values), self.config.hyperparams(1))

    def _each(self, function: Any, key: jax.Array, state: Tree, obs: jax.Array) -> jax.Array:
        """The user's function sees one observation."""
        if obs.ndim > 1:
            return jax.vmap(lambda k, o: self._each(function, k, state, o))(jax.random.split(key, len(obs)), obs)
        action = function(ordinary(key), state, obs)
        if jnp.shape(action) != (self.action_dim,):
            raise InputError(f"{self.config.name} must give actions of shape ({self.action_dim},), not {action.shape}.")
        return jnp.clip(action, -1, 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)  # hashed by identity, so that `jax.jit(policy)` works
class OwnPolicy:
    """The agent's `act` with its whole state, as arrays by name. The carry is a random key."""

    agent: OwnAgent = field(metadata={"static": True})
    state: dict[str, Any] = field(repr=False)
    scaling: Scaling
    obs_keys: tuple[str, ...] | None = field(default=None, metadata={"static": True})

    def reset(self, key: jax.Array) -> jax.Array:
        return key

    @jax.jit
    def __call__(self, obs: ArrayLike, carry: jax.Array) -> tuple[jax.Array, jax.Array]:
        def leaf(path: Any, like: Any) -> Any:
            array = self.state[_name(path)] if like.size else jnp.zeros(like.shape, like.dtype)
            return jax.random.wrap_key_data(array) if is_key(like) else array

        scaling, (key, carry) = self.scaling, jax.random.split(carry)
        obs = scaling.to_agent(checked_obs(obs, self.agent.obs_dim, self.obs_keys))
        action = self.agent.act(key, jax.tree.map_with_path(leaf, self.agent.template), obs)
        return to_bounds(action, scaling.action_low, scaling.action_high), carry

    @classmethod
    def of(cls, agent: OwnAgent, state: Tree, scaling: Scaling, obs_keys: tuple[str, ...] | None) -> Self:
        named = {_name(path): leaf for path, leaf in jax.tree.leaves_with_path(state) if leaf.size}
        return cls(agent, named, scaling, obs_keys)

    def to_stored(self) -> tuple[dict[str, Any], Tree]:
        """The structure as JSON values, and the arrays."""
        config = self.agent.config
        structure = {"agent": config.model_dump(mode="json", include={"name", *config.SETTINGS})}
        structure["obs_keys"] = self.obs_keys and list(self.obs_keys)  # type: ignore[assignment]
        return structure, {"state": self.state, "scaling": self.scaling._asdict()}

    @classmethod
    def from_stored(cls, structure: dict[str, Any], arrays: Tree) -> Self:
        scaling, name = Scaling(**arrays["scaling"]), structure["agent"]["name"]
        config = validate(own_config(name), structure["agent"], "agent")
        agent = config.build(np.size(scaling.obs_mean), np.size(scaling.action_low))
        for path, like in jax.tree.leaves_with_path(agent.template):
            stored = arrays["state"].get(_name(path))
            if like.size and (stored is None or not (is_key(like) or stored.shape == like.shape)):
                raise InputError(f"{name} has changed since the run: the saved {_name(path)} does not fit its init.")
        return cls(agent, arrays["state"], scaling, structure["obs_keys"] and tuple(structure["obs_keys"]))


def _name(path: Any) -> str:
    return f"state.{leaf_name(path)}"
