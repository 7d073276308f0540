"""Builds neuroevolution from its config."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from evorl_ext.build.experiment import Experiment, Loaded, build_population, check_one_process, users_fitness
from evorl_ext.build.simulator import baselines_of, build_simulator, history_for
from evorl_ext.build.weights import unset_weights, with_weights
from evorl_ext.config.budget import counting_steps
from evorl_ext.config.evolution import TRANSFERS, EvolutionRunConfig
from evorl_ext.envs.with_history import for_training
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Moments
from evorl_ext.networks.recurrent import RecurrentNet
from evorl_ext.reporter import Reporter
from evorl_ext.search.strategies import Strategy
from evorl_ext.workflows.evolution.base import Evolution
from evorl_ext.workflows.evolution.es import EvolutionStrategy
from evorl_ext.workflows.evolution.ga import GeneticAlgorithm
from evorl_ext.workflows.evolution.rollout import LEAST_STEPS, START, WEIGHTS, Rollout

_MANY_FOR_CMA = 1000


def build_evolution(config: EvolutionRunConfig, loaded: Loaded, reporter: Reporter) -> Experiment:
    population = build_population(config, reporter, small=True)
    simulator, evolution = loaded.simulator or build_simulator(config, reporter), config.evolution
    assert simulator is not None
    config, baselines = counting_steps(config, simulator.max_steps, not simulator.is_compiled), loaded.baselines
    rollout = _rollout(config, for_training(simulator, history_for(config, simulator)))
    if unset_weights(config):
        baselines = baselines or baselines_of(config, simulator)
        config = with_weights(config, baselines.sizes, simulator.max_steps, reporter)
    workflow: Evolution
    if evolution.settings is None:
        workflow = GeneticAlgorithm(rollout, population, *(getattr(evolution, key) for key in TRANSFERS))
    else:
        strategy = Strategy(evolution.settings.EVOSAX, population.size, getattr(evolution.settings, "optimizer", None))
        workflow = EvolutionStrategy(rollout, population, strategy)
    if evolution.strategy == "cma_es" and (n := rollout.count_weights()) >= _MANY_FOR_CMA:
        reporter.note(
            f"Warning: cma_es on {n:,} weights holds two {n:,} x {n:,} matrices ({8 * n**2 / 1e6:,.0f} MB) and "
            f"decomposes one in every generation: about {3 * (n / 3000) ** 3:.2g} s each on a CPU, where "
            "sep_cma_es takes milliseconds. Use that, or lower agent.hidden_size."
        )
    inputs: dict[str, Any] = {name: np.float32(value) for name, value in evolution.numbers.items()}
    inputs[LEAST_STEPS] = np.int32(0)
    if config.has_formulas:
        inputs[WEIGHTS] = np.array([config.reward.weights[name] for name in config.terms], np.float32)
    if (start := loaded.start) is not None:
        start.check_spaces(rollout.env)
        start.check_params(jax.eval_shape(rollout.first_weights, {}))
        inputs[START] = jax.device_get(start.policy.params)
        reporter.note(f"The population begins as the winner of {start.path}.")
    return Experiment(config, workflow, lambda *_: inputs, simulator, baselines)


def _rollout(config: EvolutionRunConfig, simulator: Any) -> Rollout:
    evolution, size = config.evolution, simulator.obs_dim
    if simulator.actions.kind == "multi-discrete":
        raise InputError("The task has multi-discrete actions, which an evolved agent cannot take. Use agent.name=ppo.")
    network = RecurrentNet(config.agent.network, config.agent.hidden_size, simulator.actions.size)
    rollout = Rollout(simulator, network, evolution.episodes, evolution.eval_steps, evolution.score)
    judge, compiles = None, True
    if (name := config.fitness.function) is not None:
        judge, compiles = users_fitness(
            name, lambda: rollout.deployed(rollout.policy(network.create(size), Moments.empty((size,))))
        )
    if simulator.is_compiled and compiles:
        return replace(rollout, judge=judge)
    check_one_process(config)
    if evolution.env_transfer:
        raise InputError(
            "evolution.env_transfer copies a simulator's state, so it needs one that is written in JAX, and a "
            "fitness.function that can be traced."
        )
    return replace(rollout, judge=judge, on_host=True)
