"""Takes a group's steps in a simulator on the host, and keeps the returns of the episodes that they make up."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.buffers.hindsight import later_steps
from evorl_ext.envs.simulator import Outcome, Simulator
from evorl_ext.envs.with_terms import limits_of
from evorl_ext.errors import SimulatorError
from evorl_ext.population.devices import acting_device
from evorl_ext.population.layout import Population
from evorl_ext.search.space import Values
from evorl_ext.trees import Tree, is_key, repeat, take
from evorl_ext.workflows.acting import Gathered, Step, checked_explore, drawn_action, held_draws
from evorl_ext.workflows.collector import Choice, Collector, Moment
from evorl_ext.workflows.group import Group
from evorl_ext.workflows.trainer import Task

_SCORING_EVERY = 4  # of a member's environments, one in so many does not explore


class Actors(NamedTuple):
    """The members' arrays that acting reads, as they were at one time."""

    act: Callable[..., Any]
    arrays: list[jax.Array]


class EpisodeReturns:
    """Of some environments, as (lane, environment)."""

    def __init__(self, shape: tuple[int, int], max_steps: int) -> None:
        self._so_far, self._lengths, self._max_steps = np.zeros(shape), np.zeros(shape), max_steps
        self._total, self._ended, self._last = np.zeros(shape[0]), np.zeros(shape[0]), np.full(shape[0], np.nan)

    def add(self, rewards: np.ndarray, dones: np.ndarray) -> None:
        """Both are (lane, step, environment)."""
        for reward, done in zip(rewards.swapaxes(0, 1), dones.swapaxes(0, 1), strict=True):
            self._so_far += reward
            self._lengths += 1
            if done.any():
                self._total += self._so_far.sum(axis=1, where=done)
                self._ended += done.sum(axis=1)
                self._so_far[done] = self._lengths[done] = 0

    def take_means(self) -> np.ndarray:
        """Of the episodes that have ended since the last call, or else the last such mean.

        Until one has ended, those under way are taken to go on as they began.
        """
        self._last = np.where(self._ended > 0, self._total / np.maximum(self._ended, 1), self._last)
        self._total[:] = self._ended[:] = 0
        so_far = self._max_steps * self._so_far.sum(axis=1) / np.maximum(self._lengths.sum(axis=1), 1)
        return np.where(np.isnan(self._last), so_far, self._last)


def _extras_of(moments: list[Moment]) -> dict[str, np.ndarray]:
    """As (lane, step, environment). One that a step did not give is 0 there."""
    by_step, zeros = [moment.outcome.extras or {} for moment in moments], np.zeros(moments[0].running.shape)
    names = {name for extras in by_step for name in extras if isinstance(name, str)}
    return {name: np.stack([extras.get(name, zeros) for extras in by_step], 1) for name in names}


class Gatherer:
    """One compiled call acts for all the members that train.

    It holds the episodes in flight, which no checkpoint does. Those belong to lanes, which the members take in the
    order of their rows. There are as many lanes as members have ever trained at once.
    """

    def __init__(self, group: Group, simulator: Simulator, task: Task, population: Population, scores: bool) -> None:
        """With `scores`, the members are ranked by these episodes."""
        self._trainer = trainer = cast(Any, group.trainer)  # either kind that acts
        self._name, self._simulator, self._scaling, self._size = group.name, simulator, task.scaling, population.size
        self._weighing, self._terms = task.weighing, len(task.weighing.names) if task.weighing else 0
        self._device = acting_device(population.mesh)
        self.acts_beside_learning = self._device not in population.mesh.devices
        self._greedy = trainer.num_envs // _SCORING_EVERY if scores and trainer.is_off_policy else 0
        self._lanes, self._next_round = 0, -1  # the round that its episodes can go on in
        self._rows = np.zeros(0, int)
        self._least_to_end = np.inf  # see `Goals`
        self._program: tuple[Callable[..., Any], list[int]] | None = None

    def begin_round(self, key: jax.Array, round: int, rows: np.ndarray) -> None:
        """`rows` are those of the members that train."""
        intact = self._lanes if self._simulator.can_pause else len(self._rows)  # lanes whose episodes can go on
        if len(rows) > intact or (len(rows) and round != self._next_round):
            self._restart(key, max(len(rows), self._lanes))
        self._rows, self._next_round = rows, round + 1

    def drop_episodes(self) -> None:
        """The next round begins new ones."""
        self._next_round = -1

    def actors(self, agents: Tree, values: Values) -> Actors:
        """A copy, which learning cannot write over. Fetching a critic for every cycle would be slow."""
        leaves, structure = jax.tree.flatten((agents, values))
        if self._program is None:
            self._program = self._traced(leaves, structure)
        act, used = self._program
        rows = np.resize(self._rows, self._lanes)
        arrays = [leaves[i][rows] if is_key(leaves[i]) else np.asarray(leaves[i])[rows] for i in used]
        return Actors(act, jax.device_put(arrays, self._device))

    def gather(self, actors: Actors, cycle: int | None, at_random: bool) -> Gathered:
        """With a row per member, which means nothing unless it trains. A `cycle` of None comes before learning."""
        trainer, collector = self._trainer, self._collector
        count = trainer.random_steps if cycle is None else trainer.cycle_steps
        draws = np.asarray(self._draws(count)) if at_random else None

        def choose(carry: Tree, obs: np.ndarray, last: np.ndarray, time: np.int32) -> tuple[Choice, Tree]:
            clock = np.array([*self._key, time], np.uint32)
            drawn = None if draws is None else draws[:, time]
            both, carry = actors.act(actors.arrays, carry[1], clock, obs, last, drawn)
            return Choice(*np.asarray(both)), carry

        collector.envs.running = np.repeat(np.arange(self._lanes) < len(self._rows), trainer.num_envs)
        try:
            with jax.default_device(self._device):
                moments = list(collector.steps(choose, count))
        except SimulatorError as error:
            raise SimulatorError(
                f"{error} That was training step {collector.time + 1:,} of each environment."
            ) from error
        by_step = [Step(moment.obs, moment.action, moment.outcome._replace(extras=None)) for moment in moments]
        obs, action, outcome = jax.tree.map(lambda *part: np.stack(part, 1), *by_step)
        if getattr(trainer, "hindsight", None):
            outcome = outcome._replace(terms=self._in_hindsight(outcome._replace(extras=_extras_of(moments))))
        scored, costs = slice(self._greedy or None), () if outcome.costs is None else np.moveaxis(outcome.costs, -1, 0)
        for sums, values in zip(self._sums, (outcome.reward, *costs), strict=True):
            sums.add(values[..., scored], outcome.done[..., scored])

        steps = Step(obs, action, outcome._replace(reward=outcome.reward.astype(np.float32), costs=None))
        lane_of = np.zeros(self._size, int)
        lane_of[self._rows] = np.arange(len(self._rows))
        steps, carry = take((steps, jax.device_get(moments[0].carry[0])), lane_of)
        return Gathered(steps, carry, np.full(self._size, cycle or 0, np.int32))

    def take_scores(self) -> np.ndarray:
        """Each row's fitness and then its costs, from the round's episodes. They are NaN for one that did not train."""
        scores = np.full((self._size, 1 + len(limits_of(self._simulator))), np.nan, np.float32)
        if len(self._rows):
            with np.errstate(over="ignore"):  # the decision refuses an infinity
                scores[self._rows] = np.column_stack([sums.take_means() for sums in self._sums])[: len(self._rows)]
        return scores

    def _in_hindsight(self, outcome: Outcome) -> np.ndarray:
        """The buffer's columns of other goals, for steps that are (lane, step, environment)."""
        goals, hindsight, training = self._simulator.hindsight_goals, self._trainer.hindsight, len(self._rows)
        assert goals is not None
        _, steps, num_envs = outcome.reward.shape
        in_a_row = jax.tree.map(lambda x: x[:training].swapaxes(1, 2).reshape(-1, *x.shape[3:]), outcome)
        ends = in_a_row.done | (np.arange(len(in_a_row.done)) % steps == steps - 1)
        later = later_steps(np.random.default_rng([*self._key, self._collector.time]), ends)
        reached = in_a_row.next_obs[:, goals.achieved][later]
        try:
            self._least_to_end = min(self._least_to_end, goals.least_to_end(in_a_row))
            rewards, terminated = goals.in_hindsight(in_a_row, reached, self._least_to_end)
            columns = hindsight.packed(reached, rewards, terminated, ends)
        except Exception as error:  # it is the simulator's own code
            raise SimulatorError(
                f"compute_reward fails on a later goal: {error!r}. Train anew with agent.hindsight=0."
            ) from error
        if not np.isfinite(columns[np.isfinite(in_a_row.reward)]).all():
            raise SimulatorError(
                "compute_reward gives NaN or an infinity for a later goal. Train anew with agent.hindsight=0."
            )
        by_lane = np.zeros((self._lanes, num_envs, steps, hindsight.columns), np.float32)
        by_lane[:training] = columns.reshape(training, num_envs, steps, -1)
        return by_lane.swapaxes(1, 2)

    def _restart(self, key: jax.Array, lanes: int) -> None:
        """Begin new episodes everywhere."""
        num_envs, simulator = int(self._trainer.num_envs), self._simulator
        seeds = np.asarray(jax.random.randint(key, (lanes * num_envs,), 0, 2**31 - 1))
        envs = simulator.open_batch(seeds, restarts=True, name=f"training {self._name}")
        carry = jax.device_get(repeat(self._trainer.agent.init_carry(num_envs), lanes))
        self._collector = Collector(envs, (lanes, num_envs), (None, carry), self._terms)
        self._key = np.asarray(jax.random.key_data(key))
        scored = lanes, self._greedy or num_envs
        self._sums = [EpisodeReturns(scored, simulator.max_steps) for _ in range(1 + len(limits_of(simulator)))]
        if lanes != self._lanes:
            self._lanes, self._program = lanes, None

    def _draws(self, steps: int) -> jax.Array:
        def draws(key: jax.Array) -> jax.Array:
            return held_draws(key, self._trainer.agent, steps, self._trainer.num_envs, self._trainer.random_hold)

        key = jax.random.wrap_key_data(jnp.asarray(self._key))
        return jax.jit(jax.vmap(draws))(jax.random.split(key, self._lanes))

    def _traced(self, leaves: list[Any], structure: Any) -> tuple[Callable[..., Any], list[int]]:
        """The call that acts, and which of the `leaves` it reads."""
        shape = self._lanes, int(self._trainer.num_envs)
        shapes = [jax.ShapeDtypeStruct((self._lanes, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
        carry = repeat(self._trainer.agent.init_carry(shape[1]), self._lanes)
        obs, last = (np.zeros((*shape, width), np.float32) for width in (self._simulator.obs_dim, 2 + self._terms))
        example = jax.tree.unflatten(structure, shapes), carry, np.zeros(3, np.uint32), obs, last, None
        jaxpr = jax.make_jaxpr(self._choose)(*example).jaxpr
        read = {id(variable) for equation in jaxpr.eqns for variable in equation.invars} | {*map(id, jaxpr.outvars)}
        used = [i for i, variable in enumerate(jaxpr.invars[: len(leaves)]) if id(variable) in read]

        def act(arrays: list[jax.Array], *rest: Any) -> Any:
            known = dict(zip(used, arrays, strict=True))
            whole = [known[i] if i in known else jnp.zeros_like(shape) for i, shape in enumerate(shapes)]
            return self._choose(jax.tree.unflatten(structure, whole), *rest)

        return jax.jit(act), used

    def _choose(self, members: Tree, carry: Tree, clock: jax.Array, obs: Any, last: Any, draws: Any) -> Any:
        """The actions in the agent's units and in the environment's, and the carry before and after acting."""
        agent, scaling, greedy = self._trainer.agent, self._scaling, self._greedy

        def choose(key: jax.Array, state: Tree, values: Values, carry: Tree, obs: Any, last: Any, draws: Any) -> Any:
            hyperparams, seen = self._trainer.typed(values), scaling.to_agent(obs)
            reward = last[:, 0] if self._weighing is None else self._weighing.for_member(values)(last[:, 2:])
            _, before = agent.observe(state, carry, reward, last[:, 1] > 0, hyperparams)
            if draws is not None:
                action, carry = drawn_action(agent, draws, obs), before
            else:
                action, carry = checked_explore(agent, key, state, before, seen, hyperparams)
                if greedy:
                    best = agent.act(key, state, seen[:greedy])
                    action = action.at[:greedy].set(best.reshape(action[:greedy].shape))
            # A member that diverged is left out of the buffer, and must not break the simulator.
            both = jnp.stack([action, scaling.to_env(jnp.nan_to_num(action))], dtype=jnp.float32)
            return both.reshape(2, len(obs), -1), (before, carry)

        keys = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(clock[:2]), clock[2]), len(obs))
        states, values = members
        return jax.vmap(choose, out_axes=(1, 0))(keys, states, values, carry, obs, last, draws)
