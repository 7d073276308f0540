"""A search whose members act in a simulator on the host. A round is some cycles of gathering and then learning."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.agents.base import Metrics
from evorl_ext.backend.compiling import RunStage, Stage, directly
from evorl_ext.envs.simulator import Simulator
from evorl_ext.errors import SimulatorError
from evorl_ext.networks.normalize import Scaling
from evorl_ext.search.space import Values
from evorl_ext.trees import Tree, repeat, take
from evorl_ext.workflows.acting import Gathered, Step, checked_explore, drawn_action, held_draws
from evorl_ext.workflows.collector import Choice, Collector
from evorl_ext.workflows.decisions import SearchState
from evorl_ext.workflows.group import Group, Seating
from evorl_ext.workflows.keys import Stream
from evorl_ext.workflows.search import Batch, Search


class Gatherer:
    """Takes a group's steps, with one compiled call for all its members.

    It holds the episodes in flight, which no checkpoint does. They belong to rows, as compiled environments do.
    """

    def __init__(self, group: Group, simulator: Simulator, scaling: Scaling, size: int) -> None:
        self._trainer = cast(Any, group.trainer)  # either kind that acts
        self._name, self._simulator, self._scaling = group.name, simulator, scaling
        self._shape = size, int(self._trainer.num_envs)
        self._act: Callable[..., Any] | None = None
        self._used: list[int] = []
        self.next_round = -1  # the one that its episodes can go on in

    def restart(self, key: jax.Array) -> None:
        """Begin new episodes everywhere."""
        size, num_envs = self._shape
        seeds = np.asarray(jax.random.randint(key, (size * num_envs,), 0, 2**31 - 1))
        envs = self._simulator.open_batch(seeds, restarts=True, name=f"training {self._name}")
        carry = jax.device_get(repeat(self._trainer.agent.init_carry(num_envs), size))
        self._collector, self._key = Collector(envs, self._shape, (None, carry)), np.asarray(jax.random.key_data(key))

    def gather(self, agents: Tree, values: Values, active: np.ndarray, cycle: int | None, at_random: bool) -> Gathered:
        """With a row per member, of which only the `active` act. A `cycle` of None is the steps before learning."""
        trainer, collector = self._trainer, self._collector
        count = trainer.random_steps if cycle is None else trainer.cycle_steps
        act, arrays = self._program(agents, values)
        draws = np.asarray(self._draws(count)) if at_random else None

        def choose(carry: Tree, obs: np.ndarray, last: np.ndarray, time: np.int32) -> tuple[Choice, Tree]:
            clock = np.append(self._key, np.uint32(time))
            both, carry = act(arrays, carry[1], clock, obs, last, None if draws is None else draws[:, time])
            return Choice(*np.asarray(both)), carry

        collector.envs.running = np.repeat(active, self._shape[1])
        try:
            moments = list(collector.steps(choose, count))
        except SimulatorError as error:
            raise SimulatorError(
                f"{error} That was training step {collector.time + 1:,} of each environment."
            ) from error
        steps = []
        for moment in moments:
            outcome = moment.outcome._replace(reward=moment.outcome.reward.astype(np.float32), extras=None)
            steps.append(Step(moment.obs, moment.action, outcome))
        stacked = jax.tree.map(lambda *by_step: np.stack(by_step, axis=1), *steps)
        return Gathered(stacked, jax.device_get(moments[0].carry[0]), np.full(self._shape[0], cycle or 0, np.int32))

    def _draws(self, steps: int) -> jax.Array:
        def draws(key: jax.Array) -> jax.Array:
            return held_draws(key, self._trainer.agent, steps, self._trainer.num_envs, self._trainer.random_hold)

        key = jax.random.wrap_key_data(jnp.asarray(self._key))
        return jax.jit(jax.vmap(draws))(jax.random.split(key, self._shape[0]))

    def _program(self, agents: Tree, values: Values) -> tuple[Callable[..., Any], list[Any]]:
        """The call that acts, and the few arrays that it reads: fetching a critic for every cycle would be slow."""
        leaves, structure = jax.tree.flatten((agents, values))
        if self._act is None:
            shapes = [jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves]
            carry = repeat(self._trainer.agent.init_carry(self._shape[1]), self._shape[0])
            obs, last = (np.zeros((*self._shape, width), np.float32) for width in (self._simulator.obs_dim, 2))
            example = jax.tree.unflatten(structure, shapes), carry, np.zeros(3, np.uint32), obs, last, None
            jaxpr = jax.make_jaxpr(self._choose)(*example).jaxpr
            read = {id(variable) for equation in jaxpr.eqns for variable in equation.invars} | {*map(id, jaxpr.outvars)}
            self._used = [i for i, variable in enumerate(jaxpr.invars[: len(leaves)]) if id(variable) in read]

            def act(arrays: list[jax.Array], *rest: Any) -> Any:
                known = dict(zip(self._used, arrays, strict=True))
                whole = [known[i] if i in known else jnp.zeros_like(shape) for i, shape in enumerate(shapes)]
                return self._choose(jax.tree.unflatten(structure, whole), *rest)

            self._act = jax.jit(act)
        return self._act, jax.device_put(jax.device_get([leaves[i] for i in self._used]))

    def _choose(self, members: Tree, carry: Tree, clock: jax.Array, obs: Any, last: Any, draws: Any) -> Any:
        """The actions in the agent's units and in the environment's, and the carry before and after acting."""
        agent, scaling, size = self._trainer.agent, self._scaling, self._shape[0]

        def choose(key: jax.Array, state: Tree, values: Values, carry: Tree, obs: Any, last: Any, draws: Any) -> Any:
            hyperparams = self._trainer.typed(values)
            _, before = agent.observe(state, carry, last[:, 0], last[:, 1] > 0, hyperparams)
            if draws is None:
                action, carry = checked_explore(agent, key, state, before, scaling.to_agent(obs), hyperparams)
            else:
                action, carry = drawn_action(agent, draws, obs), before
            # A member that diverged is left out of the buffer, and must not break the simulator.
            both = jnp.stack([action, scaling.to_env(jnp.nan_to_num(action))], dtype=jnp.float32)
            return both.reshape(2, len(obs), -1), (before, carry)

        keys = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(clock[:2]), clock[2]), size)
        states, values = take(members, slice(size))
        return jax.vmap(choose, out_axes=(1, 0))(keys, states, values, carry, obs, last, draws)


@dataclass(frozen=True)
class HostedSearch(Search):
    gatherers: dict[str, Gatherer] = field(default_factory=dict, compare=False)

    @property
    def uses_the_host(self) -> bool:
        return True

    def train(self, state: SearchState, run: RunStage = directly) -> tuple[SearchState, Metrics]:
        seating = self.population.fetch(state.seating)
        key = Stream.COLLECT.key(jax.random.wrap_key_data(seating.key), seating.round)
        fitness: Any = np.full(self.population.size, np.nan, np.float32)
        losses: dict[str, Any] = {}
        for group in self.groups:
            gatherer = self.gatherers[group.name]
            if gatherer.next_round != seating.round:
                gatherer.restart(key)
            gatherer.next_round = int(seating.round) + 1
            active = group.active(seating)
            if active is None or np.any(active):
                state, means = self._train_group(state, group, seating, run)
                # A member is NaN in all groups but its own.
                fitness = np.fmax(fitness, np.asarray(state.fitness))
                losses |= {name: np.fmax(losses.get(name, np.nan), mean) for name, mean in means.items()}
        return state._replace(fitness=self.population.place(fitness)), losses

    def _train_group(
        self, state: SearchState, group: Group, seating: Seating, run: RunStage
    ) -> tuple[SearchState, dict[str, Any]]:
        trainer, values, flags = (
            cast(Any, group.trainer),
            take(seating.hyperparams, seating.seated),
            group.active(seating),
        )
        active = np.ones(self.population.size, bool) if flags is None else np.asarray(flags)
        cycles: list[int | None] = list(range(trainer.cycles))
        if seating.round == 0 and trainer.random_steps:
            cycles.insert(0, None)
        by_cycle = []
        for cycle in cycles:
            agents, at_random = (
                state.members[group.name].agent,
                cycle is None and group.name not in state.inputs.origins,
            )
            gathered = self.gatherers[group.name].gather(agents, values, active, cycle, at_random)
            state, losses = self._learn(state, group, np.flatnonzero(active), gathered, cycle is not None, run)
            by_cycle.append(losses)
        return state, _mean_over_cycles(jax.device_get(by_cycle))

    def _learn(
        self, state: SearchState, group: Group, rows: np.ndarray, gathered: Gathered, updates: bool, run: RunStage
    ) -> tuple[SearchState, Metrics]:
        learner = group if updates else replace(group, trainer=replace(group.trainer, updates=0))
        stage = self._training(state, ((learner,), self.population.narrowed(rows)))
        members, trained = run(stage._replace(name=f"{stage.name}, {updates=}", args=(*stage.args, gathered)))
        return self._shared(state._replace(members=state.members | members), trained, run)

    def _training_ahead(self, state: SearchState, batch: Batch) -> list[Stage]:
        return []  # their shapes come with the first steps


def _mean_over_cycles(by_cycle: list[dict[str, Any]]) -> dict[str, Any]:
    """Of each loss, over the cycles that computed it."""
    means = {}
    for name in by_cycle[-1]:
        rows = np.ma.masked_array(table := np.array([losses[name] for losses in by_cycle if losses]), np.isnan(table))
        means[name] = rows.mean(axis=0).filled(np.nan).astype(np.float32)
    return means
