"""The host plays the steps that come before learning, so that the first state need not compile a physics engine."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from evorl_ext.backend.compiling import quick_to_compile
from evorl_ext.envs.simulator import Outcome
from evorl_ext.networks.normalize import Scaling
from evorl_ext.population.layout import AXIS, Population
from evorl_ext.trees import Tree
from evorl_ext.workflows.acting import Step, Warmed, drawn_action
from evorl_ext.workflows.collector import Choice, Collector
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.online import ReplayTrainer


@dataclass(frozen=True)
class WarmUp:
    """It uses the keys that the trainer's `init` would, and so takes the same steps. Arrays have a row per slot."""

    trainer: ReplayTrainer
    population: Population

    @classmethod
    def of(cls, trainer: Any, population: Population) -> "WarmUp | None":
        """None unless that saves time. Pictures would take too much room on the host."""
        if not isinstance(trainer, ReplayTrainer) or trainer.env is None or trainer.agent.pixels:
            return None
        envs, steps = population.size * trainer.num_envs, trainer.random_steps
        return cls(trainer, population) if steps and trainer.env.suits_the_host(envs, steps) else None

    @property
    def shapes(self) -> Warmed:
        def shape(*sizes: int, dtype: Any = np.float32) -> Any:
            return jax.ShapeDtypeStruct((self.population.slots, *sizes), dtype, sharding=self._sharding)

        trainer, each = self.trainer, (self.trainer.random_steps, self.trainer.num_envs)
        obs, ended = shape(*each, trainer.env.obs_dim), shape(*each, dtype=bool)
        terms = shape(*each, trainer.terms) if trainer.terms else None
        steps = Step(obs, shape(*each, trainer.agent.action_dim), Outcome(obs, shape(*each), ended, ended, terms=terms))
        leaves = trainer.env.host_stepper.leaves
        return Warmed([shape(trainer.num_envs, *leaf.shape, dtype=leaf.dtype) for leaf in leaves], steps)

    def play(self, seed: int, scaling: Any) -> Warmed:
        """Each process plays its own members' steps."""
        trainer, rows = self.trainer, np.array(self.population.own_rows(self.population.slots), np.int32)
        first, keys, draws = jax.device_get(jax.jit(self._chance, compiler_options=quick_to_compile())(seed, rows))
        envs, act = trainer.env.open_batch(np.concatenate(first), restarts=True), jax.jit(self._act)

        def choose(carry: None, obs: np.ndarray, last: np.ndarray, time: np.int32) -> tuple[Choice, None]:
            action, for_env = act(scaling, draws[:, time], obs)
            return Choice(action, for_env, keys[:, time]), None

        moments = Collector(envs, first.shape[:2], None).steps(choose, trainer.random_steps)
        steps = [
            Step(moment.obs, moment.action, moment.outcome._replace(extras=None, costs=None)) for moment in moments
        ]
        leaves = [leaf.reshape(*first.shape[:2], *leaf.shape[1:]) for leaf in envs.leaves]
        warmed = Warmed(leaves, jax.tree.map(lambda *by_step: np.stack(by_step, axis=1), *steps))
        return jax.tree.map(lambda rows: jax.make_array_from_process_local_data(self._sharding, rows), warmed)

    @property
    def _sharding(self) -> NamedSharding:
        return NamedSharding(self.population.mesh, PartitionSpec(AXIS))

    def _chance(self, seed: jax.Array, rows: jax.Array) -> Tree:
        """For each member: its environments' first keys, and each step's keys and draws."""

        def for_each_environment(key: jax.Array) -> jax.Array:
            return jax.random.key_data(jax.random.split(key, self.trainer.num_envs))

        def member(row: jax.Array) -> Tree:
            key = jax.random.fold_in(Stream.INIT.key(jax.random.key(seed)), row)
            _, env_key, (keys, draws) = self.trainer.first_draws(key)
            return for_each_environment(env_key), jax.vmap(for_each_environment)(keys), draws

        return jax.vmap(member)(rows)

    def _act(self, scaling: Scaling, draws: jax.Array, obs: jax.Array) -> tuple[jax.Array, jax.Array]:
        action = drawn_action(self.trainer.agent, draws, obs)
        return action.astype(np.float32).reshape(*obs.shape[:2], -1), scaling.to_env(action)
