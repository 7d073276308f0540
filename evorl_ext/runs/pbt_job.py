"""Builds a PBT workflow from a config, and puts its results in the user's terms."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np

from evorl_ext.agents.base import ActorAgent, OnlineAgent
from evorl_ext.agents.own.agent import OwnAgent, OwnPolicy
from evorl_ext.data.load import read_dataset
from evorl_ext.envs.base import Box, Env
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import ActorPolicy
from evorl_ext.population import cluster
from evorl_ext.population.layout import Population
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.config.run import PBTRunConfig
from evorl_ext.runs.environment import env_of, settle
from evorl_ext.runs.folder import plain
from evorl_ext.runs.job import Finalists, totals
from evorl_ext.runs.offline_task import offline_task
from evorl_ext.runs.reporter import Reporter
from evorl_ext.runs.results.stats import sweep_table
from evorl_ext.search.space import Choices, Range, Space
from evorl_ext.trees import Tree, take
from evorl_ext.workflows.fitness import EpisodeFitness, Fitness
from evorl_ext.workflows.fqe import FQE
from evorl_ext.workflows.host_episodes import play_population
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.offline import OfflineTrainer
from evorl_ext.workflows.online import OnlineTrainer
from evorl_ext.workflows.pbt import PBT, PBTInputs, PBTMetrics, PBTState, Record
from evorl_ext.workflows.trainer import Task, Trainer

_FQE_NOTE = (
    "This is an estimate of the discounted return, from the dataset alone, and not a measured score. It can favour "
    "a policy that leaves the data, and the search selects for its errors too. Test the policy before you rely on it."
)


class PBTJob:
    rounds_per_call = 1
    fingerprint: str | None

    def __init__(self, config: PBTRunConfig, population: Population, reporter: Reporter) -> None:
        dataset = None if config.data.path is None else read_dataset(config.data.path, config.data)
        config = settle(config, dataset, reporter)
        env = env_of(config)
        self.config, self.env, self.rounds = config, env, config.pbt.rounds
        self._obs_keys = None if dataset is None else dataset.about.obs_keys
        if isinstance(env, HostEnv):
            self._obs_keys = env.obs_keys or self._obs_keys
        agent, pbt = config.agent, config.pbt
        if env is not None and not isinstance(env.actions, Box):
            raise InputError(f"env: {config.env} has discrete actions, and {agent.name} needs continuous ones.")
        task, self.fingerprint = (
            (_online_task(env), None) if agent.ONLINE else offline_task(config, dataset, env, reporter)
        )

        fixed = config.fixed()
        unused = frozenset(name for name, values in fixed.items() if all(v is None or v == 0 for v in values))
        self.agent = agent.build(np.size(task.scaling.obs_mean), np.size(task.scaling.action_low), unused)
        fitness = self._fitness(reporter)
        self.workflow = PBT(self._trainer(), fitness, population, pbt.exploit, pbt.explore, pbt.winner == "best")
        self._choose_parents = jax.jit(self.workflow.choose_parents)  # jit leaves the unused dataset behind
        self.host_inputs = PBTInputs(
            task=task,
            fixed={name: self._encode(name, values) for name, values in fixed.items()},
            space=self._space(),
            warmup_rounds=np.int32(pbt.warmup),
            fraction=np.float32(pbt.fraction),
            step=np.float32(pbt.mutation_size),
            resample=np.float32(pbt.resample_probability),
            schedule={name: self._by_round(name, steps) for name, steps in pbt.schedule.items()},
        )

    @cached_property
    def inputs(self) -> PBTInputs:
        return self.workflow.population.place(self.host_inputs)

    @property
    def memory_advice(self) -> dict[str, tuple[str, str]]:
        buffer = ("the replay buffer", "online.buffer_size")
        own = "online.buffer_size " if self.config.online.buffer == "private" else ""
        work = "agent.batch_size, agent.hidden_sizes, fitness.episodes, pbt.updates_per_round or population.size"
        return {
            "members": ("the members' state", f"population.size, {own}or agent.hidden_sizes, or use more devices"),
            "shared": buffer if self.config.agent.ONLINE else ("the search's state", "population.size"),
            "work": ("a round's working space", work),
            "inputs": ("the dataset", "the size of data.path"),
        }

    def on_host(self, state: PBTState, metrics: Any) -> tuple[PBTState, PBTMetrics]:
        """Score the members in Gymnasium, and choose the parents again from those scores."""
        if not (isinstance(self.env, HostEnv) and self.config.fitness.method == "episodes"):
            return state, metrics
        population = self.workflow.population
        root, round = population.fetch((state.key, state.round))
        root, round = jax.random.wrap_key_data(root), round - 1
        policies = jax.device_put(self._policies(state.members.agent, population.size))
        played = play_population(self.env, policies, Stream.FITNESS.key(root, round), self.config.fitness.episodes)
        fitness = np.where(metrics.diverged, np.nan, played.returns.mean(axis=1)).astype(np.float32)
        fitness = cluster.leaders(fitness)  # simulators may differ in their last bits from host to host
        parent = np.asarray(self._choose_parents(root, round, fitness, self.host_inputs))
        metrics = metrics._replace(
            fitness=fitness, parent=parent, diverged=~np.isfinite(fitness), fitness_steps=played.lengths.sum(axis=1)
        )
        placed: Any = population.place((fitness.copy(), parent.copy()))  # the next step writes over them
        return state._replace(fitness=placed[0], parent=placed[1]), metrics

    def line(self, metrics: PBTMetrics) -> dict[str, Any]:
        return plain(
            {
                "fitness": metrics.fitness if self._ranked else [None] * len(metrics.fitness),
                "parent": metrics.parent,
                "diverged": np.flatnonzero(metrics.diverged),
                **metrics.losses,
                "fitness_steps": metrics.fitness_steps.sum(dtype=np.int64),
                "hyperparams": self._decode(metrics.hyperparams),
            }
        )

    def adopt(self, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        variant = stored["hyperparams.variant"].astype(int)
        return stored | {f"hyperparams.{k}": np.asarray(v)[variant] for k, v in self.host_inputs.fixed.items()}

    def standing(self, host_state: PBTState) -> tuple[ActorPolicy | OwnPolicy, int]:
        policies, winner = self._finalists(host_state)
        return policies, int(winner.member)

    def finish(self, state: PBTState, lines: Iterator[dict[str, Any]], compiler: Compiler) -> Finalists:
        config, size = self.config, self.config.population.size
        policies, winner = self._finalists(state)
        fitness, method = jax.device_get(state.fitness), config.fitness.method
        hyperparams = {}

        def note_winner(line: dict[str, Any]) -> dict[str, Any]:
            if line["round"] == winner.round:  # the state's values may have changed since, on resuming
                hyperparams.update({name: values[winner.member] for name, values in line["hyperparams"].items()})
            return line

        fitness_steps, divergences = totals(map(note_winner, lines), "fitness_steps")
        rounds = int(state.round)
        steps_per_env = config.online.random_steps + rounds * config.steps_per_round
        summary = {
            "best_round": winner.round,
            "best_fitness": winner.fitness if self._ranked else None,
            "fitness_method": method,
            "fitness_note": _FQE_NOTE if method == "fqe" else None,
            "hyperparams": hyperparams,
            "searched": config.varied,
            "table": sweep_table(config.settings, fitness) if config.is_sweep and self._ranked else None,
            "divergences": divergences,
            "updates": size * rounds * config.pbt.updates_per_round,
            "env_steps": size * config.online.num_envs * steps_per_env if config.agent.ONLINE else 0,
            "fitness_episodes": size * rounds * config.fitness.episodes if method == "episodes" else 0,
            "fitness_steps": fitness_steps,
        }
        return Finalists(policies, int(winner.member), plain(summary))

    @property
    def _ranked(self) -> bool:
        return self.config.fitness.method != "none"

    def _finalists(self, state: PBTState) -> tuple[ActorPolicy | OwnPolicy, Record]:
        """Every member's policy, and the winner. One from an earlier round takes its member's place."""
        population = self.workflow.population
        round, fitness, record = population.fetch((state.round, state.fitness, state.record))
        policies, member = self._policies(state.members.agent, population.size), np.nanargmax(fitness)
        if record is None or fitness[member] >= record.fitness:
            return policies, Record(round, cast(Any, member), fitness[member], None)

        def replace(rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
            return np.concatenate([rows[: record.member], kept, rows[record.member + 1 :]])

        return jax.tree.map(replace, policies, self._policies(take(record.agent, None), 1)), record

    def _policies(self, agents: Tree, count: int) -> ActorPolicy | OwnPolicy:
        agent = self.agent

        def rows(tree: Tree) -> Tree:
            return take(self.workflow.population.fetch(tree), slice(count))

        scaling = jax.tree.map(lambda leaf: np.stack([leaf] * count), self.host_inputs.task.scaling)
        if isinstance(agent, OwnAgent):
            return OwnPolicy.of(agent, rows(agents), scaling, self._obs_keys)
        agent = cast(ActorAgent, agent)
        return ActorPolicy(agent.actor, rows(agent.actor_params(agents)), scaling, self._obs_keys)

    def _fitness(self, reporter: Reporter) -> Fitness | None:
        fitness = self.config.fitness
        if fitness.method == "fqe":
            reporter.note(f"Ranking by fitted Q evaluation. {_FQE_NOTE}")
            return FQE(fitness.fqe.hidden_sizes, fitness.fqe.budget, fitness.fqe.batch_size)
        return EpisodeFitness(self.env, fitness.episodes) if isinstance(self.env, Env) and self._ranked else None

    def _trainer(self) -> Trainer:
        config = self.config
        updates, batch_size = config.pbt.updates_per_round, config.agent.batch_size
        if not config.agent.ONLINE:
            return OfflineTrainer(self.agent, updates, batch_size)
        assert isinstance(self.env, Env)
        online = dict(config.online)
        if private := online.pop("buffer") == "private":
            online["buffer_size"] //= config.population.size
        return OnlineTrainer(cast(OnlineAgent, self.agent), self.env, updates, batch_size, private=private, **online)

    def _space(self) -> Space:
        space: Space = {}
        for name, entry in self.config.pbt.space.items():
            if entry.choices is not None:
                space[name] = Choices(self._encode(name, entry.choices))
            else:
                integer = name != "discount_g" and self.config.agent.is_integer(name)
                space[name] = Range(np.float32(entry.low), np.float32(entry.high), entry.scale == "log", integer)
        return space

    def _by_round(self, name: str, steps: Any) -> np.ndarray:
        rounds, values = zip(*steps, strict=True)
        return self._encode(name, values)[np.searchsorted(rounds, np.arange(1, self.rounds + 1), "right") - 1]

    def _encode(self, name: str, values: Any) -> np.ndarray:
        if name == "variant":
            values = range(len(values))
        elif name != "discount_g":
            values = [self.config.agent.encode(name, value) for value in values]
        return np.array(values, np.float32)

    def _decode(self, hyperparams: dict[str, Any]) -> dict[str, list[Any]]:
        variants = self.config.variants

        def decode(name: str, number: float | None) -> Any:
            if number is None or name == "discount_g":
                return number
            return variants[int(number)] if name == "variant" else self.config.agent.decode(name, number)

        return {name: [decode(name, number) for number in numbers] for name, numbers in plain(hyperparams).items()}


def _online_task(env: Env | HostEnv | None) -> Task:
    assert env is not None
    assert isinstance(env.actions, Box)
    mean, std = np.zeros(env.obs_dim, np.float32), np.ones(env.obs_dim, np.float32)
    return Task(Scaling(mean, std, env.actions.low, env.actions.high))
