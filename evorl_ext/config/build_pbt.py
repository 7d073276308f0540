"""Builds a PBT workflow, and its inputs, from a config."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from evorl_ext.agents import Agent
from evorl_ext.config.agent_classes import HyperparamTypes, as_hyperparams
from evorl_ext.config.budget import counting_steps
from evorl_ext.config.data import dataset_of
from evorl_ext.config.environment import check_first_masks, env_of, settle, with_mask_of
from evorl_ext.config.fitness import own_fitness
from evorl_ext.config.ignored import check_ignored
from evorl_ext.config.run import PBTRunConfig
from evorl_ext.config.start import Start
from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.describe import why_unlearnable
from evorl_ext.envs.base import Env
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.networks.policy import Policy
from evorl_ext.population.layout import Population
from evorl_ext.reporter import Reporter
from evorl_ext.search.race import Rules
from evorl_ext.search.space import Choices, Range, Space
from evorl_ext.workflows.fitness import (
    EpisodeFitness,
    Fitness,
    FunctionFitness,
    HostEpisodes,
    HostFitness,
    HostFunction,
)
from evorl_ext.workflows.ope.evidence import Fitted, fit_evidence
from evorl_ext.workflows.ope.fqe import ESTIMATE_NOTE, FQE
from evorl_ext.workflows.pbt import PBT, PBTInputs
from evorl_ext.workflows.race import Race
from evorl_ext.workflows.trainer import Task

_COPIES = 8  # about so many times in a race, the worst members become copies


@dataclass(frozen=True)
class BuiltPBT:
    config: PBTRunConfig  # with everything that was left to the dataset filled in
    env: Env | HostEnv | None
    workflow: PBT
    task: Task
    host_fitness: HostFitness | None  # where members cannot be scored inside the compiled step
    fingerprint: str | None
    data_returns: np.ndarray  # of the dataset's whole episodes
    evidence: Fitted | None = None  # where members are ranked by the dataset alone, with guards
    flaw: str | None = None  # why nothing can be learned from that dataset


def build_pbt(
    config: PBTRunConfig,
    dataset: Dataset | None,
    env: Env | HostEnv | None,
    population: Population,
    reporter: Reporter,
    resuming: bool,
    start: Start | None = None,
) -> BuiltPBT:
    """`dataset` and `env` are the config's, if they have been made already."""
    dataset = dataset_of(config.data) if dataset is None else dataset
    config = settle(config, dataset, reporter)
    env, pbt = env or env_of(config, reporter), config.pbt
    if env is not None:
        config.agent.NEEDS.require(config.agent.name, env.actions.kind)
        check_first_masks(env)
        config = with_mask_of(config, env, reporter)
    if isinstance(env, HostEnv) and config.gathers:
        config = counting_steps(config, env.max_steps, on_host=True)
    task, agent, fingerprint, data_returns, dataset = config.task(dataset, env, start, reporter)
    obs_keys = (env.obs_keys if isinstance(env, HostEnv) else None) or (dataset.about.obs_keys if dataset else None)
    task = replace(task, obs_keys=obs_keys)
    if start is not None:
        hyperparams = as_hyperparams(config.agent, {}, config.agent.hyperparams(1))
        task = replace(task, start=start.origin(agent, config.agent.name, hyperparams, reporter))
    for note in check_ignored(config, agent, resuming):
        reporter.note(note)
    row_bytes = 4 * (2 * agent.obs_dim + agent.action_dim + 3) - 6 * agent.pixels
    config = config.on_devices(population.mesh.size, row_bytes, resuming)
    trainer = config.trainer(agent, HyperparamTypes(type(config.agent), tuple(_off(config).items())), env)
    fitness, host_fitness = _fitness(config, env, agent, task, reporter)
    evidence, flaw = None, None
    if isinstance(fitness, FQE) and config.fitness.guards:
        assert dataset is not None
        assert task.table is not None
        if env is None and (flaw := why_unlearnable(dataset)):
            reporter.note(f"Warning: the log {flaw}")
        reporter.note("Fitting the logging controller and models of the task ...")
        evidence = fit_evidence(dataset, task.table, agent, fitness, task.fitness, config.seed)
        fitness, task = evidence.estimator, replace(task, fitness=evidence.selection)
    if config.fitness.method == "fqe":
        by_models = evidence and evidence.estimator.by_models
        how = "rollouts in models, which hold on held-out episodes" if by_models else "fitted Q evaluation"
        reporter.note(f"Ranking by {how}. {ESTIMATE_NOTE}")
    search = Race if config.race.survivors else PBT
    workflow = search(trainer, fitness, population, pbt.exploit, pbt.explore, pbt.winner, config.run_length)
    return BuiltPBT(config, env, workflow, task, host_fitness, fingerprint, data_returns, evidence, flaw)


def pbt_inputs(config: PBTRunConfig, task: Task, floor: float = -np.inf) -> PBTInputs:
    """Their shapes do not depend on the run's length. `floor` is the fitness that beats the baselines."""
    pbt, race = config.pbt, config.race
    rules, starts = None, dict[str, Any]()
    if race.survivors:
        sizes, rounds = np.array(config.rungs(config.rounds), np.int32).T
        ends, every = np.cumsum(sizes * rounds, dtype=np.int32), np.int32(max(config.rounds // _COPIES, 2))
        favour = np.float32(race.margin), np.int32(0 if race.protect else -1)
        rests, stays = np.bool(race.rest), np.bool(race.protect == "always")
        rules = Rules(sizes, ends, np.float32(floor), every, *favour, rests, stays)
    for name in pbt.space if pbt.starts else ():
        starts[name] = np.array([_encode(config, name, [s[name]])[0] if name in s else np.nan for s in pbt.starts], "f")
    return PBTInputs(
        task=task,
        fixed={name: _encode(config, name, values) for name, values in config.fixed().items()},
        space=_space(config),
        warmup_rounds=np.int32((pbt.warmup_rounds or 0) if rules else pbt.warmup),
        fraction=np.float32(pbt.fraction),
        step=np.float32(pbt.mutation_size),
        resample=np.float32(pbt.resample_probability),
        schedule={name: _by_round(config, name, steps) for name, steps in pbt.schedule.items()},
        starts=starts,
        rules=rules,
    )


def _off(config: PBTRunConfig) -> dict[str, Any]:
    """The hyperparameters whose work no member needs."""
    fixed = config.fixed()
    skippable = [name for name, own in config.agent.DECLARED.items() if own.skips_work and name in fixed]
    return {name: fixed[name][0] for name in skippable if set(fixed[name]) in ({None}, {0})}


def _fitness(
    config: PBTRunConfig, env: Any, agent: Agent, task: Task, reporter: Reporter
) -> tuple[Fitness | None, HostFitness | None]:
    fitness = config.fitness
    if fitness.method == "fqe":
        return FQE(fitness.fqe.hidden_sizes, fitness.fqe.budget, fitness.fqe.batch_size), None
    if fitness.method == "episodes" and isinstance(env, HostEnv):
        return None, HostEpisodes(env, fitness.episodes)
    if fitness.method == "episodes":
        return EpisodeFitness(env, fitness.episodes), None
    if fitness.function is None:
        return None, None

    def policy() -> Policy:
        hyperparams = as_hyperparams(config.agent, {}, config.agent.hyperparams(1))
        return task.policy(agent, agent.init(jax.random.key(0), hyperparams))

    own = own_fitness(fitness.function, policy)
    if own.compiles:
        return FunctionFitness(own.function), None
    reporter.note(f"{fitness.function} cannot be compiled, so the host calls it for one member after another.")
    return None, HostFunction(own.function)


def _space(config: PBTRunConfig) -> Space:
    space: Space = {}
    for name, entry in config.pbt.space.items():
        if entry.choices is not None:
            space[name] = Choices(_encode(config, name, entry.choices))
        else:
            integer = name != "discount_g" and config.agent.is_integer(name)
            space[name] = Range(np.float32(entry.low), np.float32(entry.high), entry.scale == "log", integer)
    return space


def _by_round(config: PBTRunConfig, name: str, steps: Any) -> np.ndarray:
    rounds, values = zip(*steps, strict=True)
    return _encode(config, name, values)[np.searchsorted(rounds, np.arange(1, rounds[-1] + 1), "right") - 1]


def _encode(config: PBTRunConfig, name: str, values: Any) -> np.ndarray:
    if name == "variant":
        values = range(len(values))
    elif name != "discount_g":
        values = [config.agent.encode(name, value) for value in values]
    return np.array(values, np.float32)
