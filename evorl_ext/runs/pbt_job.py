"""Runs a PBT workflow for the host loop, and puts its results in the user's terms."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np

from evorl_ext.config.build_pbt import BuiltPBT
from evorl_ext.networks.policy import Policy
from evorl_ext.population import cluster
from evorl_ext.runs.compiler import Compiler
from evorl_ext.runs.job import Finalists, totals
from evorl_ext.runs.stats import sweep_table
from evorl_ext.storage.folder import plain
from evorl_ext.trees import Tree, take
from evorl_ext.workflows.fqe import FQE_NOTE
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.pbt import PBTInputs, PBTMetrics, PBTState, Record


class PBTJob:
    rounds_per_call = 1

    def __init__(self, built: BuiltPBT) -> None:
        self.config, self.env, self.workflow, self.host_inputs = built.config, built.env, built.workflow, built.inputs
        self.rounds, self.fingerprint, self._host_fitness = built.config.rounds, built.fingerprint, built.host_fitness
        self.scores_on_host = built.host_fitness is not None
        self._select = jax.jit(self.workflow.select)
        self._policy = jax.jit(jax.vmap(lambda state: built.inputs.task.policy(built.workflow.trainer.agent, state)))

    @cached_property
    def inputs(self) -> PBTInputs:
        return self.workflow.population.place(self.host_inputs)

    @property
    def memory_advice(self) -> dict[str, tuple[str, str]]:
        own = "online.buffer_size " if self.config.online.buffer == "private" else ""
        work = "agent.batch_size, agent.hidden_sizes, fitness.episodes, pbt.updates_per_round or population.size"
        return {
            "members": ("the members' state", f"population.size, {own}or agent.hidden_sizes, or use more devices"),
            "shared": self.config.SHARED_STATE,
            "work": ("a round's working space", work),
            "inputs": ("the dataset", "the size of data.path"),
        }

    def on_devices(self, state: PBTState) -> tuple[PBTState, PBTMetrics]:
        workflow = self.workflow
        if self._host_fitness is None:
            return workflow.step(state)
        state, losses = workflow.train(workflow.copy(state))
        return state, workflow.metrics(state, workflow.score(state), losses)

    def on_host(self, state: PBTState, metrics: Any) -> tuple[PBTState, PBTMetrics]:
        """Score and select, where the fitness cannot be compiled."""
        if self._host_fitness is None:
            return state, metrics
        population = self.workflow.population
        light: Any = population.fetch(state._replace(members=cast(Any, None), buffer=None, record=None, history=None))
        light = light._replace(
            key=jax.random.wrap_key_data(light.key), inputs=self.host_inputs._replace(task=cast(Any, None))
        )
        policies = jax.device_put(self._policies(state.members.agent, population.size))
        score = self._host_fitness(Stream.FITNESS.key(light.key, light.round), policies, ~metrics.diverged)
        with np.errstate(over="ignore"):  # `select` refuses an infinity
            fitness = score.fitness.astype(np.float32)
        light = self._select(light, cluster.leaders(fitness))  # simulators may differ in their last bits by host
        # Copies, as the next step writes over them.
        placed: Any = population.place(
            {name: np.array(getattr(light, name)) for name in ("round", "fitness", "parent")}
        )
        return state._replace(**placed), jax.device_get(self.workflow.metrics(light, score, metrics.losses))

    def line(self, metrics: PBTMetrics) -> dict[str, Any]:
        return plain(
            {
                "member": metrics.identity,
                "fitness": metrics.fitness if self._ranked else [None] * len(metrics.fitness),
                "parent": metrics.identity[metrics.parent],
                "diverged": metrics.identity[metrics.diverged],
                **metrics.losses,
                "fitness_steps": metrics.fitness_steps.sum(dtype=np.int64),
                "hyperparams": self._decode(metrics.hyperparams),
            }
        )

    def adopt(self, stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        variant = stored["hyperparams.variant"].astype(int)
        return stored | {f"hyperparams.{k}": np.asarray(v)[variant] for k, v in self.host_inputs.fixed.items()}

    def standing(self, host_state: PBTState) -> tuple[Policy, int]:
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
        summary = {
            "best_round": winner.round,
            "best_fitness": winner.fitness if self._ranked else None,
            "fitness_method": method,
            "fitness_note": FQE_NOTE if method == "fqe" else None,
            "hyperparams": hyperparams,
            "searched": config.varied,
            "table": sweep_table(config.settings, fitness) if config.is_sweep and self._ranked else None,
            "divergences": divergences,
            "updates": size * rounds * config.pbt.updates_per_round,
            "env_steps": config.env_steps(rounds),
            "fitness_episodes": size * rounds * config.fitness.episodes if method == "episodes" else 0,
            "fitness_steps": fitness_steps,
        }
        return Finalists(policies, int(winner.member), plain(summary))

    @property
    def _ranked(self) -> bool:
        return self.config.fitness.method != "none"

    def _finalists(self, state: PBTState) -> tuple[Policy, Record]:
        """Every member's policy, and the winner. One from an earlier round takes its member's place."""
        population = self.workflow.population
        round, fitness, record = population.fetch((state.round, state.fitness, state.record))
        policies, member = self._policies(state.members.agent, population.size), np.nanargmax(fitness)
        if record is None or fitness[member] >= record.fitness:
            return policies, Record(round, cast(Any, member), fitness[member], None)

        def put(rows: np.ndarray, kept: np.ndarray) -> np.ndarray:
            return np.concatenate([rows[: record.member], kept, rows[record.member + 1 :]])

        then = self._policies(take(record.agent, None), 1)
        params, scaling = jax.tree.map(put, (policies.params, policies.scaling), (then.params, then.scaling))
        return replace(policies, params=params, scaling=scaling), record

    def _policies(self, agents: Tree, count: int) -> Policy:
        return take(self.workflow.population.fetch(self._policy(agents)), slice(count))

    def _decode(self, hyperparams: dict[str, Any]) -> dict[str, list[Any]]:
        variants = self.config.variants

        def decode(name: str, number: float | None) -> Any:
            if number is None or name == "discount_g":
                return number
            return variants[int(number)] if name == "variant" else self.config.agent.decode(name, number)

        return {name: [decode(name, number) for number in numbers] for name, numbers in plain(hyperparams).items()}
