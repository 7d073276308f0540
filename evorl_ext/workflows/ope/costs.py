"""Estimates a policy's costs from the dataset alone, by fitted Q evaluation with each cost for the reward."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.agents.base import Agent
from evorl_ext.buffers.weighing import Weighing
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.trees import Tree
from evorl_ext.workflows.fitness import Fitness, Score
from evorl_ext.workflows.ope.fqe import FQE, FQEInputs
from evorl_ext.workflows.trainer import Task

_STARTS = 512


class CostInputs(NamedTuple):
    fqe: FQEInputs
    per_value: Any  # an episode's sum, over the discounted one that FQE gives
    sizes: Any  # this and the rest have an entry for each limit
    least: Any  # of an episode, if all its steps were the log's cheapest
    logged: Any  # the log's own mean

    @classmethod
    def of(cls, dataset: Dataset, costs: np.ndarray, steps: float, fqe: FQEInputs, obs: np.ndarray) -> "CostInputs":
        """An episode has so many `steps`. `obs` are the dataset's observations, in the agent's units."""
        discount, firsts = float(str(fqe.discount)), np.flatnonzero(dataset.starts)
        lengths = np.diff(firsts, append=len(dataset))
        # A value goes on past a time limit, and stops at a termination.
        discounted_steps = np.mean(1 - dataset.terminated[firsts + lengths - 1] * discount**lengths) / (1 - discount)
        starts = np.arange(len(dataset)) if dataset.about.continuing else firsts
        fqe = fqe._replace(first_obs=obs[starts[:: len(starts) // _STARTS + 1]])
        fqe = fqe._replace(reward_scale=np.float32(1), reward_shift=np.float32(0))
        sizes = np.abs(costs).mean(axis=0, dtype=np.float64)
        by_limit = (
            np.where(sizes > 0, sizes, 1),
            steps * costs.min(axis=0),
            steps * costs.mean(axis=0, dtype=np.float64),
        )
        return cls(fqe, np.float32(steps / discounted_steps), *np.array(by_limit, np.float32))


@dataclass(frozen=True)
class WithCosts:
    """A fitness that also gives costs. Of its two critics, the one that sees more cost counts."""

    fitness: Fitness
    fqe: FQE

    def __call__(self, key: jax.Array, agent: Agent, state: Tree, task: Task) -> Score:
        table, inputs = task.table, task.costs
        assert table is not None

        def cost(factors: jax.Array, size: jax.Array) -> jax.Array:
            costly = replace(table, weighing=Weighing((), factors, 0.0, 0.0))
            given = costly, inputs.fqe._replace(reward_size=size)
            return -self.fqe.values(key, agent, lambda key, obs: agent.act(key, state, obs), *given).mean()

        each_alone = -jnp.eye(table.terms.shape[1])[-len(inputs.sizes) :]
        values = jax.lax.map(lambda pair: cost(*pair), (each_alone, inputs.sizes))
        costs = jnp.maximum(inputs.per_value * values, inputs.least)
        return self.fitness(key, agent, state, task)._replace(costs=costs)
