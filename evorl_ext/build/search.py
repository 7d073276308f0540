"""Builds a search from its config: the groups, with their trainers and their fitness."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from evorl_ext.agents import Agent, Portfolio
from evorl_ext.buffers.hindsight import Hindsight
from evorl_ext.buffers.size import row_bytes
from evorl_ext.build.agent import TypedHyperparams, check_ignored, nnx_instances, untrained
from evorl_ext.build.dataset import dataset_of
from evorl_ext.build.experiment import Experiment, Loaded, build_population, check_one_process, users_fitness
from evorl_ext.build.goals import hindsight_for
from evorl_ext.build.scheduler import search_inputs, users_scheduler
from evorl_ext.build.settle import settle
from evorl_ext.build.simulator import (
    baselines_of,
    build_simulator,
    check_first_masks,
    controller_of,
    with_mask_of,
    with_privileged_of,
)
from evorl_ext.build.start import Start
from evorl_ext.build.task import Problem, build_problem
from evorl_ext.build.weights import unset_weights, weights_of_kind, with_weights
from evorl_ext.config.budget import counting_steps
from evorl_ext.config.groups import MAIN
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.datasets.describe import why_unlearnable
from evorl_ext.envs.simulator import Simulator
from evorl_ext.envs.with_history import for_training
from evorl_ext.errors import InputError
from evorl_ext.reporter import Reporter
from evorl_ext.search.limits import BAND_OF_PLACE
from evorl_ext.workflows.fitness import (
    EpisodeFitness,
    Fitness,
    FunctionFitness,
    HostEpisodes,
    HostFitness,
    HostFunction,
)
from evorl_ext.workflows.gatherer import Gatherer
from evorl_ext.workflows.group import Group
from evorl_ext.workflows.hosted import HostedSearch
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.online import ReplayTrainer, RolloutTrainer
from evorl_ext.workflows.ope.costs import WithCosts
from evorl_ext.workflows.ope.evidence import fit_evidence
from evorl_ext.workflows.ope.fqe import ESTIMATE_NOTE, FQE
from evorl_ext.workflows.search import Search
from evorl_ext.workflows.trainer import OfflineTrainer, Origin, Trainer
from evorl_ext.workflows.warm_up import WarmUp

_ARCHIVED = {"last": 0, "best": 1, "playoff": 3}  # checkpoints, by `pbt.winner`
_LARGE_BUFFER = 2 * 2**30  # bytes


def build_search(config: PBTRunConfig, loaded: Loaded, reporter: Reporter, resuming: bool = False) -> Experiment:
    population = build_population(config, reporter)
    dataset = dataset_of(config) if loaded.dataset is None else loaded.dataset
    config = settle(config, dataset, reporter)
    simulator = loaded.simulator or build_simulator(config, reporter)
    is_hosted = simulator is not None and config.gathers and not simulator.is_compiled
    if config.fitness.in_training and not is_hosted:
        raise InputError(f"fitness.in_training is for a simulator on the host, and {config.env} is compiled. Unset it.")
    if simulator is not None:
        for section in config.all_groups.values():
            section.agent.NEEDS.require(section.agent.name, simulator.actions.kind)
        check_first_masks(simulator)
        config = with_privileged_of(with_mask_of(config, simulator, reporter), simulator, reporter)
        if is_hosted:
            check_one_process(config)
            config = counting_steps(config, simulator.max_steps, on_host=True)
    problem = build_problem(config, dataset, simulator, loaded.start, reporter)
    for note in check_ignored(config, problem.agents, resuming):
        reporter.note(note)
    for role in dict.fromkeys(nnx_instances(problem.agents)):
        reporter.note(
            f"agent.{role} is an NNX instance. Each member shuffles its weights, so as to begin with its own."
        )
    hindsight = hindsight_for(config, simulator)
    columns = hindsight.columns if hindsight else len(config.weighed)
    config = _with_shards(config, next(iter(problem.agents.values())), columns, population.mesh.size, resuming)

    task, flaw, baselines = problem.task, None, loaded.baselines
    if unset_weights(config) and problem.sizes is None and simulator is not None:
        baselines = baselines or baselines_of(config, simulator)
    config = with_weights(config, problem.sizes or (baselines and baselines.sizes), problem.horizon, reporter)
    if (controller := controller_of(config, simulator)) and (episodes := config.controller_episodes[1]):
        key, pixels = Stream.PRIOR.key(jax.random.key(config.seed)), next(iter(problem.agents.values())).pixels
        task = replace(task, prior=controller.rows(key, episodes, task, pixels, hindsight))
    fitness, host_fitness = _fitness(config, simulator, problem, reporter)
    evidence, fqe = None, fitness
    if isinstance(fitness, FQE) and config.fitness.guards:
        assert problem.dataset is not None
        assert task.table is not None
        if simulator is None and (flaw := why_unlearnable(problem.dataset)):
            reporter.note(f"Warning: the log {flaw}")
        reporter.note("Fitting the logging controller and models of the task ...")
        agent = next(iter(problem.agents.values()))
        evidence = fit_evidence(problem.dataset, task.table, agent, fitness, task.fitness, config.seed)
        fitness, task = evidence.estimator, replace(task, fitness=evidence.selection)
    if fitness is not None and isinstance(fqe, FQE):
        fitness = WithCosts(fitness, fqe) if config.limits else fitness
        by_models = evidence and evidence.estimator.by_models
        how = "rollouts in models, which hold on held-out episodes" if by_models else "fitted Q evaluation"
        reporter.note(f"Ranking by {how}. {ESTIMATE_NOTE}")

    trained_in = for_training(simulator, task.history)
    groups = _groups(config, problem.agents, None if is_hosted else trained_in, hindsight)
    origins = _origins(config, groups, loaded.start, reporter) if loaded.start else {}
    for i, group in enumerate(groups):
        warm_up = None if group.name in origins else WarmUp.of(group.trainer, population)
        groups[i] = replace(group, fitness=fitness, host_fitness=host_fitness, warm_up=warm_up)
    options: dict[str, Any] = {
        "archive_size": len(BAND_OF_PLACE) if config.limits else _ARCHIVED[config.pbt.winner],
        # A rare cost that those episodes happened to miss would be missed in every round.
        "same_episodes": (config.pbt.winner == "playoff" or config.is_race) and not config.limits,
        "shards": config.online.buffer_shards or 1,
        "schedules": bool(config.pbt.schedule or config.run_length or weights_of_kind(config, tuple)),
        "later_sizes": tuple(size for size, _ in config.rungs(1)[1:]),
    }
    workflow = Search(tuple(groups), population, **options)
    if is_hosted and simulator is not None:
        scores = config.fitness.in_training and config.fitness.method == "episodes"
        gatherers = {group.name: Gatherer(group, trained_in, task, population, scores) for group in groups}
        workflow = HostedSearch(tuple(groups), population, **options, gatherers=gatherers, scores_in_training=scores)
    inputs_for = partial(search_inputs, task, origins, evidence, users_scheduler(config.pbt.scheduler))
    logged = None if problem.dataset is None else np.stack([problem.dataset.obs.min(0), problem.dataset.obs.max(0)])
    facts = problem.fingerprint, problem.data_returns, evidence, flaw, logged
    return Experiment(config, workflow, inputs_for, simulator, baselines, *facts)


def _with_shards(config: PBTRunConfig, agent: Agent, columns: int, devices: int, resuming: bool) -> PBTRunConfig:
    """A large shared buffer is split between the devices. Its rows have so many more `columns`."""
    online, each = config.online, row_bytes(agent.obs_dim, agent.action_dim + columns, agent.pixels)
    if not any(group.experience == "replay" for group in config.all_groups.values()):
        return config
    can_split = online.buffer_shards is None and online.buffer == "shared" and not config.population.size % devices
    if can_split and not resuming and online.buffer_size * each > _LARGE_BUFFER:
        online = online.model_copy(update={"buffer_shards": devices})
    if (shards := online.buffer_shards or 1) > 1 and shards % devices:
        raise InputError(
            f"online.buffer_shards is {shards}, and needs a population.devices that divides it, not {devices}."
        )
    return config.model_copy(update={"online": online})


def _groups(
    config: PBTRunConfig, agents: dict[str, Agent], env: Simulator | None, hindsight: Hindsight | None
) -> list[Group]:
    """The portfolio is a group for each algorithm that a member can have."""
    if isinstance(portfolio := agents.get(MAIN), Portfolio):
        codes = {name: int(config.agent.encode("algorithm", name)) for name in config.possible()["algorithm"]}
        return [
            Group(name, _trainer(config, MAIN, agent, env, None), chosen_by=("algorithm", codes[name]))
            for name, agent in portfolio.agents.items()
            if name in codes
        ]
    return [
        Group(name, _trainer(config, name, agent, env, hindsight), chosen_by=("group", code) if config.groups else None)
        for code, (name, agent) in enumerate(agents.items())
    ]


def _trainer(
    config: PBTRunConfig, name: str, agent: Agent, env: Simulator | None, hindsight: Hindsight | None
) -> Trainer:
    group, typed = config.all_groups[name], TypedHyperparams.of(config, name)
    online, updates = group.online, group.updates_per_round
    if group.experience == "dataset":
        return OfflineTrainer(agent, updates, group.agent.batch_size, typed=typed)
    if group.experience == "rollout":
        return RolloutTrainer(agent, updates, env, online.num_envs, group.rollouts, online.rollout_steps, typed=typed)
    is_private = online.buffer == "private"
    return ReplayTrainer(
        agent,
        updates,
        env,
        batch_size=group.agent.batch_size,
        buffer_size=online.buffer_size // (config.population.size if is_private else config.online.buffer_shards or 1),
        private=is_private,
        max_n_step=int(max(config.possible(name)["n_step"])) if "n_step" in group.agent.DECLARED else 1,
        terms=hindsight.columns if hindsight else len(config.weighed),
        hindsight=hindsight,
        typed=typed,
        **online.model_dump(include={"num_envs", "updates_per_step", "random_steps", "random_hold"}),
    )


def agent_name(config: PBTRunConfig, group: str) -> str:
    """That of a group's agent. A group of the portfolio is called after its algorithm."""
    return config.all_groups[group].agent.name if group in config.all_groups else group


def _origins(config: PBTRunConfig, groups: list[Group], start: Start, reporter: Reporter) -> dict[str, Origin]:
    """For each group that the winner's policy fits. At least one must."""
    origins, refusals = {}, []
    for group in groups:
        agent, section = group.trainer.agent, config.all_groups.get(group.name, config).agent
        try:
            state = jax.eval_shape(partial(untrained, agent, section))
            origins[group.name] = start.origin(agent, agent_name(config, group.name), state)
        except InputError as error:
            refusals.append(error)
    if not origins:
        raise refusals[0]
    who = f"Every member of {' and '.join(origins)}" if refusals else "Every member"
    is_whole = any(origin.state for origin in origins.values())
    rest = "" if is_whole else " Only its policy can be taken over, so any critics start afresh."
    reporter.note(f"{who} begins as the winner of {start.path}.{rest}")
    return origins


def _fitness(
    config: PBTRunConfig, simulator: Simulator | None, problem: Problem, reporter: Reporter
) -> tuple[Fitness | None, HostFitness | None]:
    fitness = config.fitness
    if fitness.method == "fqe":
        return FQE(fitness.fqe.hidden_sizes, fitness.fqe.budget, fitness.fqe.batch_size), None
    if fitness.method == "episodes" and simulator is not None:
        if simulator.is_compiled:
            return EpisodeFitness(simulator, fitness.episodes), None
        return None, HostEpisodes(simulator, fitness.episodes)
    if fitness.function is None:
        return None, None
    name, agent = next(iter(problem.agents.items()))
    function, compiles = users_fitness(
        fitness.function, lambda: problem.task.policy(agent, untrained(agent, config.all_groups[name].agent))
    )
    if compiles:
        return FunctionFitness(function), None
    reporter.note(f"{fitness.function} cannot be compiled, so the host calls it for one member after another.")
    return None, HostFunction(function)
