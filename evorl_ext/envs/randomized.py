"""A simulator written in JAX, some of whose parameters are drawn anew for each episode."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.envs.base import Env
from evorl_ext.envs.wrappers import Wrapper
from evorl_ext.errors import InputError
from evorl_ext.trees import Tree

_OWN_KEY = 2**31 - 1  # the simulator gets the key as it is, so its first states do not depend on the ranges


class Randomized(Wrapper):
    """Its state is the simulator's, and the episode's values. `varied` makes the simulator that has some."""

    def __init__(self, env: Env, ranges: Mapping[str, tuple[float, float]], varied: Callable[[Any], Env]) -> None:
        super().__init__(env)
        self._ranges, self._varied, self.obs_spec = dict(sorted(ranges.items())), varied, env.obs_spec
        self.privileged = env.privileged
        key, action = jax.random.key(0), jnp.zeros(self.actions.shape)
        try:
            jax.eval_shape(lambda: self.step(key, self.reset(key), action))
        except (TypeError, IndexError) as error:
            raise InputError(
                f"env_options.randomize: the simulator cannot take {', '.join(ranges)} as traced numbers. Each must be "
                f"an argument that is used only in arithmetic. It fails with: {str(error).splitlines()[0]}"
            ) from error
        if unread := self._unread():  # a policy would pass for robust to it
            raise InputError(
                f"env_options.randomize.{unread[0]} would change nothing: no step of the simulator reads it."
            )

    def start(self, key: jax.Array) -> tuple[Tree, Tree]:
        draws = jax.random.uniform(jax.random.fold_in(key, _OWN_KEY), (len(self._ranges),), jnp.float32)
        pairs = zip(self._ranges.items(), draws, strict=True)
        values = {name: low + draw * (high - low) for (name, (low, high)), draw in pairs}
        simulator, obs = self._varied(values).start(key)
        return (simulator, values), obs

    def advance(self, key: jax.Array, simulator: Tree, action: jax.Array) -> tuple[Any, ...]:
        state, *rest = self._varied(simulator[1]).advance(key, simulator[0], action)
        return (state, simulator[1]), *rest

    def is_truncated(self, simulator: Tree) -> jax.Array | bool:
        return self._env.is_truncated(simulator[0])

    def sketch(self, simulator: Tree) -> np.ndarray | None:
        return self._env.sketch(simulator[0])

    def _unread(self) -> list[str]:
        def first_step(values: Mapping[str, jax.Array]) -> Tree:
            env, key = self._varied(values), jax.random.key(0)
            return env.advance(key, env.start(key)[0], self._member(jnp.zeros(self.actions.shape)))[:4]

        program = jax.make_jaxpr(first_step)(dict.fromkeys(self._ranges, np.float32(1))).jaxpr
        read = {id(variable) for equation in program.eqns for variable in equation.invars} | {*map(id, program.outvars)}
        return [name for name, variable in zip(self._ranges, program.invars, strict=True) if id(variable) not in read]
