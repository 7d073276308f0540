"""Gathers steps for a whole population in simulators on the host, with one compiled call a step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.agents.base import Agent
from evorl_ext.envs.base import Outcome
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.errors import SimulatorError
from evorl_ext.networks.normalize import Scaling
from evorl_ext.trees import Tree, repeat
from evorl_ext.workflows.acting import Step, checked_explore, held_draws, random_action
from evorl_ext.workflows.trainer import Typed, Values


class Gathered(NamedTuple):
    """One member's steps, as (step, environment, ...). Observations and rewards are in the environment's units."""

    steps: Step
    carry: Tree  # before the first
    number: Any  # among those of its round


class Gatherer:
    """It holds the episodes in flight, which no checkpoint does. They belong to rows, as compiled environments do."""

    def __init__(self, agent: Agent, env: HostEnv, typed: Typed, scaling: Scaling, size: int, num_envs: int) -> None:
        self._agent, self._env, self._typed, self._scaling = agent, env, typed, scaling
        self._shape = size, num_envs
        self._act: Callable[..., Any] | None = None
        self._used: list[int] = []

    def restart(self, key: jax.Array) -> None:
        """Begin new episodes everywhere."""
        size, num_envs = self._shape
        seeds = np.asarray(jax.random.randint(key, self._shape, 0, 2**31 - 1)).tolist()
        first = self._env.bench.open(dict(enumerate(seeds)))
        self._obs = np.stack([first[row] for row in range(size)])
        self._last = np.zeros((size, num_envs, 2), np.float32)  # each one's reward, and whether it ended
        self._carry = jax.device_get(repeat(self._agent.init_carry(num_envs), size))
        self._key, self._time = np.asarray(jax.random.key_data(key)), 0

    def gather(
        self, agents: Tree, values: Values, rows: np.ndarray, steps: int, number: int, hold: int | None = None
    ) -> Gathered:
        """With a row per member, of which only `rows` act. With `hold`, actions are random, and last up to so long."""
        size, width = self._shape[0], self._env.obs_dim
        act, given = self._program(agents, values)
        draws = None if hold is None else np.asarray(self._draws(steps, hold))
        seen, actions, results, first = [], [], np.zeros((steps, *self._shape, 2 * width + 3), np.float32), None
        for step, result in enumerate(results):
            now = np.append(self._key, np.uint32(self._time)), self._obs, self._last
            before, self._carry, both = act(given, self._carry, *now, None if draws is None else draws[:, step])
            action, for_env = np.asarray(both)
            try:
                for row, own in self._env.bench.advance({int(row): for_env[row] for row in rows}).items():
                    result[row] = own
            except SimulatorError as error:
                raise SimulatorError(
                    f"{error} That was training step {self._time + 1:,} of each environment."
                ) from error
            seen.append(self._obs)
            actions.append(action)
            self._obs = np.where(np.isin(np.arange(size), rows)[:, None, None], result[..., :width], self._obs)
            self._last = np.stack([result[..., -3], result[..., -2] + result[..., -1]], axis=-1)
            first, self._time = before if step == 0 else first, self._time + 1
        results = results.swapaxes(0, 1)
        outcome: Any = results[..., width:-3], results[..., -3], results[..., -2] > 0, results[..., -1] > 0
        taken: Any = np.stack(seen, axis=1), np.stack(actions, axis=1)
        return Gathered(
            Step(taken[0], taken[1], Outcome(*outcome)), jax.device_get(first), np.full(size, number, np.int32)
        )

    def _draws(self, steps: int, hold: int) -> jax.Array:
        keys = jax.random.split(jax.random.wrap_key_data(jax.numpy.asarray(self._key)), self._shape[0])
        return jax.jit(jax.vmap(lambda key: held_draws(key, self._agent, steps, self._shape[1], hold)))(keys)

    def _program(self, agents: Tree, values: Values) -> tuple[Callable[..., Any], list[Any]]:
        """The call that acts, and the few arrays that it reads: fetching a critic for every cycle would be slow."""
        leaves, structure = jax.tree.flatten((agents, values))
        if self._act is None:
            shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
            now = np.zeros(3, np.uint32), self._obs, self._last, None
            jaxpr = jax.make_jaxpr(self._step)(jax.tree.unflatten(structure, shapes), self._carry, *now).jaxpr
            read = {id(own) for eqn in jaxpr.eqns for own in eqn.invars} | set(map(id, jaxpr.outvars))
            self._used = [i for i, own in enumerate(jaxpr.invars[: len(leaves)]) if id(own) in read]

            def act(given: list[jax.Array], *rest: Any) -> Any:
                known = dict(zip(self._used, given, strict=True))
                whole = [known[i] if i in known else jnp.zeros_like(shape) for i, shape in enumerate(shapes)]
                return self._step(jax.tree.unflatten(structure, whole), *rest)

            self._act = jax.jit(act)
        return self._act, jax.device_put(jax.device_get([leaves[i] for i in self._used]))

    def _step(self, members: Tree, carry: Tree, clock: jax.Array, obs: Any, last: Any, draws: Any) -> Any:
        """The carry before and after acting, and the actions in the agent's units and in the environment's."""
        agent, scaling, size = self._agent, self._scaling, self._shape[0]

        def one(key: jax.Array, state: Tree, values: Values, carry: Tree, obs: Any, last: Any, draws: Any) -> Any:
            hyperparams = self._typed(values)
            _, before = agent.observe(state, carry, last[:, 0], last[:, 1] > 0, hyperparams)
            if draws is None:
                action, carry = checked_explore(agent, key, state, before, scaling.to_agent(obs), hyperparams)
            else:
                action, carry = random_action(agent, draws, obs), before
            # A member that diverged is left out of the buffer, and must not break the simulator.
            both = jnp.stack([action, scaling.to_env(jnp.nan_to_num(action))], dtype=jnp.float32)
            return before, carry, both.reshape(2, len(obs), -1)

        keys = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(clock[:2]), clock[2]), size)
        state, values = jax.tree.map(lambda leaf: leaf[:size], members)
        return jax.vmap(one, out_axes=(0, 0, 1))(keys, state, values, carry, obs, last, draws)
