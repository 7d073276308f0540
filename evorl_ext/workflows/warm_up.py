"""Plays the steps that come before learning in the shared physics, so that the first state need not compile it."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from evorl_ext.backend.compiling import quick_to_compile
from evorl_ext.envs.base import Outcome
from evorl_ext.envs.physics import Envs, Leaves, Physics
from evorl_ext.population.layout import AXIS, Population
from evorl_ext.trees import Tree
from evorl_ext.workflows.acting import Step, Warmed, random_action
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.online import OnlineTrainer
from evorl_ext.workflows.trainer import Task

Played = tuple[Leaves, Step]  # with a row for each slot


@dataclass(frozen=True)
class WarmUp:
    """It uses the keys that the trainer's `init` would, and so takes the same steps."""

    physics: Physics
    trainer: OnlineTrainer
    population: Population
    task: Task

    @classmethod
    def of(cls, physics: Physics | None, trainer: Any, population: Population, task: Task) -> "WarmUp | None":
        """None unless the members begin with random actions. Pictures would take too much room on the host."""
        if physics is None or not isinstance(trainer, OnlineTrainer) or task.start or not trainer.random_steps:
            return None
        suits = physics.suits(population.size * trainer.num_envs, trainer.random_steps)
        return cls(physics, trainer, population, task) if suits and not trainer.agent.pixels else None

    @property
    def shapes(self) -> Played:
        def shape(*sizes: int, dtype: Any = np.float32) -> Any:
            return jax.ShapeDtypeStruct((self.population.slots, *sizes), dtype, sharding=self._sharding)

        trainer, each = self.trainer, (self.trainer.random_steps, self.trainer.num_envs)
        obs, ended = shape(*each, self.physics.env.obs_dim), shape(*each, dtype=bool)
        steps = Step(obs, shape(*each, trainer.agent.action_dim), Outcome(obs, shape(*each), ended, ended))
        return [shape(trainer.num_envs, *leaf.shape, dtype=leaf.dtype) for leaf in self.physics.leaves], steps

    def opened(self, played: Played) -> Warmed:
        """Inside a compiled function."""
        return Warmed(self.physics.state(played[0]), played[1])

    def play(self, seed: int) -> Played:
        """Each process plays its own members' steps."""
        rows, num_envs = self.population.own_rows(self.population.slots), self.trainer.num_envs
        chance = jax.jit(self._chance, compiler_options=quick_to_compile())
        first, turns = jax.device_get(chance(np.int32(seed), np.array(rows, np.int32)))
        envs, act, taken = Envs(self.physics, first), jax.jit(self._act), []
        for step_keys, reset_keys, draws in zip(*turns, strict=True):
            obs = envs.obs
            action, for_env = jax.device_get(act(self.task.scaling, draws, obs))
            taken.append((obs, action, outcome := envs.step(step_keys, for_env)))
            envs.reset(reset_keys, np.asarray(outcome.done))

        def by_member(own: np.ndarray) -> np.ndarray:
            return own.reshape(len(rows), num_envs, *own.shape[1:])

        steps = Step(*jax.tree.map(lambda *own: np.stack([*map(by_member, own)], axis=1), *taken))
        played = [*map(by_member, envs.leaves)], steps
        return jax.tree.map(lambda own: jax.make_array_from_process_local_data(self._sharding, own), played)

    @property
    def _sharding(self) -> NamedSharding:
        return NamedSharding(self.population.mesh, PartitionSpec(AXIS))

    def _chance(self, seed: jax.Array, rows: jax.Array) -> tuple[Any, Tree]:
        """For all members' environments in one row: the first keys, and each step's two keys and draws."""
        root, num_envs = Stream.INIT.key(jax.random.key(seed)), self.trainer.num_envs

        def member(row: jax.Array) -> tuple[Any, Tree]:
            _, env_key, (keys, draws) = self.trainer.first_draws(jax.random.fold_in(root, row))
            keys = jax.vmap(lambda key: jax.vmap(jax.random.split)(jax.random.split(key, num_envs)))(keys)
            numbers = jax.random.key_data(keys)
            return jax.random.key_data(jax.random.split(env_key, num_envs)), (numbers[:, :, 0], numbers[:, :, 1], draws)

        first, turns = jax.vmap(member, out_axes=(0, 1))(rows)
        return jax.lax.collapse(first, 0, 2), jax.tree.map(lambda own: jax.lax.collapse(own, 1, 3), turns)

    def _act(self, scaling: Any, draws: jax.Array, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        action = random_action(self.trainer.agent, draws, obs)
        return action.astype(np.float32).reshape(len(obs), -1), scaling.to_env(action)
