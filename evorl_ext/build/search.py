"""Builds a search from its config: the groups with their trainers and fitness, and the scheduler."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from evorl_ext import plugins
from evorl_ext.agents import Agent, Portfolio
from evorl_ext.buffers.size import row_bytes
from evorl_ext.build.agent import TypedHyperparams, check_ignored, untrained
from evorl_ext.build.dataset import dataset_of
from evorl_ext.build.experiment import Experiment, Loaded, build_population, check_one_process, users_fitness
from evorl_ext.build.settle import settle
from evorl_ext.build.simulator import build_simulator, check_first_masks, with_mask_of, with_privileged_of
from evorl_ext.build.start import Start
from evorl_ext.build.task import Problem, build_problem
from evorl_ext.config.budget import counting_steps
from evorl_ext.config.groups import MAIN
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.datasets.describe import why_unlearnable
from evorl_ext.envs.simulator import Simulator
from evorl_ext.errors import InputError
from evorl_ext.population import cluster
from evorl_ext.reporter import Reporter
from evorl_ext.search.challenge import Challenge
from evorl_ext.search.pb2 import PB2
from evorl_ext.search.pbt import PBT
from evorl_ext.search.race import Race
from evorl_ext.search.scheduler import Compiled, Grid, Replay, Scheduler
from evorl_ext.search.space import Choices, Mutation, Range, Space
from evorl_ext.workflows.baselines import Baselines
from evorl_ext.workflows.decisions import SearchInputs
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
from evorl_ext.workflows.online import ReplayTrainer, RolloutTrainer
from evorl_ext.workflows.ope.evidence import Fitted, fit_evidence
from evorl_ext.workflows.ope.fqe import ESTIMATE_NOTE, FQE
from evorl_ext.workflows.search import Search
from evorl_ext.workflows.trainer import OfflineTrainer, Origin, Task, Trainer
from evorl_ext.workflows.warm_up import WarmUp

_COPIES = 8  # about so many times in a race, the worst members become copies
_ARCHIVED = {"last": 0, "best": 1, "playoff": 3}  # checkpoints, by `pbt.winner`
_LARGE_BUFFER = 2 * 2**30  # bytes


def build_search(config: PBTRunConfig, loaded: Loaded, reporter: Reporter, resuming: bool = False) -> Experiment:
    population = build_population(config, reporter)
    dataset = dataset_of(config.data) if loaded.dataset is None else loaded.dataset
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
    config = _with_shards(config, next(iter(problem.agents.values())), population.mesh.size, resuming)

    task, flaw = problem.task, None
    fitness, host_fitness = _fitness(config, simulator, problem, reporter)
    evidence = None
    if isinstance(fitness, FQE) and config.fitness.guards:
        assert problem.dataset is not None
        assert task.table is not None
        if simulator is None and (flaw := why_unlearnable(problem.dataset)):
            reporter.note(f"Warning: the log {flaw}")
        reporter.note("Fitting the logging controller and models of the task ...")
        agent = next(iter(problem.agents.values()))
        evidence = fit_evidence(problem.dataset, task.table, agent, fitness, task.fitness, config.seed)
        fitness, task = evidence.estimator, replace(task, fitness=evidence.selection)
    if config.fitness.method == "fqe":
        by_models = evidence and evidence.estimator.by_models
        how = "rollouts in models, which hold on held-out episodes" if by_models else "fitted Q evaluation"
        reporter.note(f"Ranking by {how}. {ESTIMATE_NOTE}")

    groups = _groups(config, problem.agents, None if is_hosted else simulator)
    origins = _origins(config, groups, loaded.start, reporter) if loaded.start else {}
    for i, group in enumerate(groups):
        warm_up = None if group.name in origins else WarmUp.of(group.trainer, population)
        groups[i] = replace(group, fitness=fitness, host_fitness=host_fitness, warm_up=warm_up)
    options: dict[str, Any] = {
        "archive_size": _ARCHIVED[config.pbt.winner],
        "same_episodes": config.pbt.winner == "playoff" or config.is_race,
        "shards": config.online.buffer_shards or 1,
        "schedules": bool(config.pbt.schedule or config.run_length),
        "later_sizes": tuple(size for size, _ in config.rungs(1)[1:]),
    }
    workflow = Search(tuple(groups), population, **options)
    if is_hosted and simulator is not None:
        scores = config.fitness.in_training and config.fitness.method == "episodes"
        gatherers = {group.name: Gatherer(group, simulator, task.scaling, population, scores) for group in groups}
        workflow = HostedSearch(tuple(groups), population, **options, gatherers=gatherers, scores_in_training=scores)
    inputs_for = partial(_inputs, task, origins, evidence, _users_scheduler(config.pbt.scheduler))
    facts = problem.fingerprint, problem.data_returns, evidence, flaw
    return Experiment(config, workflow, inputs_for, simulator, loaded.baselines, *facts)


def _with_shards(config: PBTRunConfig, agent: Agent, devices: int, resuming: bool) -> PBTRunConfig:
    """A large shared buffer is split between the devices."""
    online, each = config.online, row_bytes(agent.obs_dim, agent.action_dim, agent.pixels)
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


def _groups(config: PBTRunConfig, agents: dict[str, Agent], env: Simulator | None) -> list[Group]:
    """The portfolio is a group for each algorithm that a member can have."""
    if isinstance(portfolio := agents.get(MAIN), Portfolio):
        codes = {name: int(config.agent.encode("algorithm", name)) for name in config.possible()["algorithm"]}
        return [
            Group(name, _trainer(config, MAIN, agent, env), chosen_by=("algorithm", codes[name]))
            for name, agent in portfolio.agents.items()
            if name in codes
        ]
    return [
        Group(name, _trainer(config, name, agent, env), chosen_by=("group", code) if config.groups else None)
        for code, (name, agent) in enumerate(agents.items())
    ]


def _trainer(config: PBTRunConfig, name: str, agent: Agent, env: Simulator | None) -> Trainer:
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


def _users_scheduler(name: str | None) -> Scheduler | None:
    if name is None:
        return None
    found = plugins.find(name, "pbt.scheduler")
    if isinstance(found, type) and issubclass(found, Scheduler):
        try:
            found = found()
        except TypeError as error:
            raise InputError(f"pbt.scheduler: cannot make {name}: {error}. Give its fields defaults.") from None
    if not isinstance(found, Scheduler):
        raise InputError(f"pbt.scheduler: {name} must be a subclass of evorl_ext.Scheduler, or an instance of one.")
    return Compiled(found)


def _inputs(
    task: Task,
    origins: dict[str, Origin],
    evidence: Fitted | None,
    users: Scheduler | None,
    config: PBTRunConfig,
    baselines: Baselines | None,
) -> SearchInputs:
    pbt, settings = config.pbt, config.settings
    to_beat: Any = -np.inf
    if baselines is not None and config.fitness.method == "episodes":
        to_beat = baselines.to_beat(config.fitness.episodes)
        if config.is_challenge:  # it goes by several rounds' episodes
            to_beat = baselines.to_lead(config.fitness.test_episodes)
        to_beat = cluster.leaders(np.float32(to_beat))
    elif evidence is not None and evidence.estimator.by_models:
        to_beat = evidence.selection.starts.returns.mean()
    scheduler = users or _scheduler(config, to_beat)
    if pbt.schedule:
        scheduler = Replay({name: _by_round(config, name, steps) for name, steps in pbt.schedule.items()}, scheduler)

    fixed: dict[str, Any] = {name: _encoded(config, name, values) for name, values in config.fixed().items()}
    if config.groups:
        fixed["group"] = np.array([list(config.groups).index(setting["group"]) for setting in settings], np.float32)
    starts: dict[str, Any] = {}
    for name in pbt.space if pbt.starts else ():
        starts[name] = np.array([_encoded(config, name, [s[name]])[0] if name in s else np.nan for s in settings], "f")
    rule: Any = "scale" if pbt.explore == "scale" else "perturb"
    mutation = Mutation(np.float32(pbt.mutation_size), np.float32(pbt.resample_probability), rule)
    return SearchInputs(task, scheduler, fixed, _space(config), mutation, starts, origins)


def _scheduler(config: PBTRunConfig, to_beat: Any) -> Scheduler:
    pbt, race = config.pbt, config.race
    sizes, rounds = np.array(config.rungs(config.rounds), np.int32).T
    updates = np.array([config.group_of(setting).updates_per_round for setting in config.settings], np.int32)
    if config.is_challenge:
        baseline, grace = np.float32(to_beat), np.float32(race.grace)
        return Challenge(sizes[0], sizes[0] * rounds[0], baseline, updates, config.run_length, grace)
    if config.is_race:
        return Race(
            sizes=sizes,
            ends=np.cumsum(sizes * rounds, dtype=np.int32),
            baseline=np.float32(to_beat),
            fraction=np.float32(0 if pbt.exploit == "none" else pbt.fraction),
            copy_every=np.int32(max(config.rounds // _COPIES, 2)),
            warmup_rounds=np.int32(pbt.warmup_rounds or 0),
            protected=np.int32(0 if race.protect else -1),
            margin=np.float32(race.margin),
            always_protected=np.bool(race.protect == "always"),
            rests=np.bool(race.rest),
            updates=updates,
            run_length=config.run_length,
        )
    if pbt.exploit == "none":
        return Grid()
    kind = PB2 if pbt.explore == "pb2" and pbt.space else PBT
    return kind(np.float32(pbt.fraction), np.int32(pbt.warmup))


def _space(config: PBTRunConfig) -> Space:
    space: Space = {}
    for name, entry in config.pbt.space.items():
        if entry.choices is not None:
            space[name] = Choices(_encoded(config, name, entry.choices))
        else:
            is_integer = config.agent_with(name).is_integer(name)
            space[name] = Range(np.float32(entry.low), np.float32(entry.high), entry.scale, is_integer)
    return space


def _by_round(config: PBTRunConfig, name: str, steps: Any) -> np.ndarray:
    rounds, values = zip(*steps, strict=True)
    return _encoded(config, name, values)[np.searchsorted(rounds, np.arange(1, rounds[-1] + 1), "right") - 1]


def _encoded(config: PBTRunConfig, name: str, values: Any) -> np.ndarray:
    if name == "variant":
        return np.arange(len(values), dtype=np.float32)
    agent = config.agent_with(name)
    return np.array([agent.encode(name, value) for value in values], np.float32)
