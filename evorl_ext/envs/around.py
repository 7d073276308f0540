"""The bases of a simulator that adds to another's steps, for both kinds. They pass on all that stays the same."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.action_parts import flattened
from evorl_ext.envs.base import Env
from evorl_ext.envs.simulator import Envs, EpisodeKeys, Simulator
from evorl_ext.spaces import ObsSpec, nearest_member, parts_of
from evorl_ext.trees import Tree

_AS_INNER = ("actions", "max_steps", "backend", "mask_name", "obs_keys", "privileged", "gymnasium_spec", "can_pause")


class Around:
    actions: Any

    def __init__(self, inner: Any, spec: ObsSpec) -> None:
        vars(self).update({name: getattr(inner, name) for name in _AS_INNER})
        self.inner, self._spec, self.obs_dim = inner, spec, spec.size

    @property
    def obs_spec(self) -> ObsSpec:
        return self._spec


class AroundCompiled(Around, Env):
    """A subclass writes `reset` and `step`. Its state is a pair, whose first is the inner simulator's."""

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        return self.inner.start(key)

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        return self.inner.advance(key, simulator, action)

    def sketch(self, simulator: Tree) -> np.ndarray | None:
        return self.inner.sketch(simulator[0])

    def taken(self, action: Any) -> jax.Array:
        """As the inner simulator gets it, in one vector."""
        action = jnp.reshape(flattened(parts_of(self.actions), action, jnp), self.actions.shape)
        return nearest_member(self.actions, action, jnp).ravel().astype(jnp.float32)


class AroundHost(Around, Simulator):
    """A subclass writes `open_batch`."""

    is_compiled = False
    most_at_once = 32

    @property
    def is_trained_in(self) -> bool:  # type: ignore[override]
        return self.inner.is_trained_in

    @property
    def measured_step_seconds(self) -> float:  # type: ignore[override]
        return self.inner.measured_step_seconds

    def episode_keys(self, key: Any, count: int) -> EpisodeKeys:
        return self.inner.episode_keys(key, count)

    def taken(self, actions: np.ndarray) -> np.ndarray:
        """As the inner simulator gets them, with a row each."""
        taken = nearest_member(self.actions, actions.reshape(len(actions), *self.actions.shape))
        return taken.reshape(len(actions), -1).astype(np.float32)


class AroundEnvs(Envs):
    inner: Envs

    @property
    def running(self) -> np.ndarray:
        return self.inner.running

    @running.setter
    def running(self, flags: np.ndarray) -> None:
        self.inner.running = flags

    def sketch(self) -> np.ndarray | None:
        return self.inner.sketch()
