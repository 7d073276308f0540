"""Builds a neuroevolution workflow from a config."""

from dataclasses import replace
from typing import Any

import jax

from evorl_ext.config.evolution import TRANSFERS, EvolutionRunConfig
from evorl_ext.config.fitness import own_fitness
from evorl_ext.envs.base import Env
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Moments
from evorl_ext.networks.recurrent import RecurrentNet
from evorl_ext.population.layout import Population
from evorl_ext.reporter import Reporter
from evorl_ext.search.strategies import Strategy
from evorl_ext.workflows.evolution.es import EvolutionStrategy
from evorl_ext.workflows.evolution.ga import GeneticAlgorithm
from evorl_ext.workflows.evolution.rollout import Rollout

_MANY_FOR_CMA = 1000


def count_weights(rollout: Rollout) -> int:
    shapes = jax.eval_shape(lambda: rollout.network.create(rollout.env.obs_dim))
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))


def build_evolution(
    config: EvolutionRunConfig, env: Env | HostEnv, population: Population, reporter: Reporter
) -> tuple[GeneticAlgorithm | EvolutionStrategy, dict[str, Any]]:
    """The workflow, and the settings that are its inputs."""
    evolution = config.evolution
    if env.actions.kind == "multi-discrete":
        raise InputError("The task has multi-discrete actions, which an evolved agent cannot take. Use agent.name=ppo.")
    if isinstance(env, HostEnv) and (evolution.eval_steps or evolution.mem_transfer or config.fitness.function):
        raise InputError(
            f"env: in {config.env}, on the host, a member's fitness is its return in whole episodes. Unset "
            "evolution.eval_steps, evolution.env_transfer, evolution.mem_transfer and fitness.function."
        )
    network = RecurrentNet(config.agent.network, config.agent.hidden_size, env.actions.size)
    rollout = Rollout(env, network, evolution.episodes, evolution.eval_steps, evolution.score)
    if (name := config.fitness.function) is not None:
        own = own_fitness(name, lambda: rollout.policy(network.create(env.obs_dim), Moments.empty((env.obs_dim,))))
        if not own.compiles:
            raise InputError(
                f"fitness.function: neuroevolution compiles whole generations, and {name} cannot be traced."
            )
        rollout = replace(rollout, judge=own.function)
    if evolution.settings is None:
        transfers = (getattr(evolution, key) for key in TRANSFERS)
        return GeneticAlgorithm(rollout, population, *transfers), {"mutation_std": evolution.mutation_std}
    if evolution.strategy == "cma_es" and (n := count_weights(rollout)) >= _MANY_FOR_CMA:
        reporter.note(
            f"Warning: cma_es on {n:,} weights holds two {n:,} x {n:,} matrices ({8 * n**2 / 1e6:,.0f} MB) and "
            f"decomposes one in every generation: about {3 * (n / 3000) ** 3:.2g} s each on a CPU, where "
            "sep_cma_es takes milliseconds. Use that, or lower agent.hidden_size."
        )
    settings = evolution.settings.model_dump(exclude_none=True)
    strategy = Strategy(evolution.settings.EVOSAX, population.size, settings.pop("optimizer", None))
    return EvolutionStrategy(rollout, population, strategy), settings
