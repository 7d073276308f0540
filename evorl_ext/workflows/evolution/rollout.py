"""One member's evaluation in one generation. It keeps sums, and no trajectory."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.backend.control import until_done
from evorl_ext.envs.base import EnvState
from evorl_ext.envs.with_history import history_of
from evorl_ext.envs.with_terms import limits_of, terms_of
from evorl_ext.networks.normalize import Moments, Scaling
from evorl_ext.networks.policy import Policy, for_task
from evorl_ext.networks.recurrent import (
    Memory,
    Recurrent,
    RecurrentNet,
    Weights,
    chosen,
    for_loop,
    noise_ahead,
    recurrent_policy,
)
from evorl_ext.search import limits
from evorl_ext.spaces import Box, ObsSpec, bounds, parts_of, policy_dtype, policy_shape
from evorl_ext.trees import Tree, select, take
from evorl_ext.workflows.collector import first_carry, play

Settings = dict[str, Any]  # the run's inputs, such as `mutation_std`
LEAST_STEPS = "least_steps"  # an optional input: see `run_episodes`
START = "start"  # another: the `Weights` to begin from
WEIGHTS = "weights"  # another: of the reward's terms
_POOL = 64  # most first states drawn for one lane in one generation; later episodes go round again
_MOST_AHEAD = 100_000  # numbers of noise that are drawn before the loop
_SMALL = 16  # numbers in a state whose step costs little more than a turn of the loop, and little to compile


class Result(NamedTuple):
    fitness: jax.Array
    steps: jax.Array
    seen: Moments  # of this rollout's observations alone
    env: EnvState | None  # where each lane stopped
    hidden: jax.Array
    terms: Any = None  # an episode's sum of each term and cost, if the run has any


class _Lane(NamedTuple):
    env: EnvState
    memory: Memory
    seen: Moments
    total: jax.Array
    steps: jax.Array
    episodes: jax.Array  # those in which a step was taken
    resets: jax.Array
    running: jax.Array
    terms: Any


@dataclass(frozen=True)
class Rollout:
    """Each of `lanes` environments runs one episode or, with `steps`, that many steps through resets."""

    env: Any
    network: RecurrentNet
    lanes: int = 1
    steps: int | None = None
    score: Literal["per_episode", "total"] = "per_episode"
    # The user's fitness. The lanes are still played, for the observations' statistics.
    judge: Callable[[jax.Array, Policy], Any] | None = None
    on_host: bool = False  # the simulator or the judge cannot be compiled

    def policy(self, params: Tree, stats: Moments) -> Policy:
        """For `env`, whose observations may hold the last action."""
        return self._policy(params, stats, self.env.obs_spec)

    def deployed(self, policy: Policy) -> Policy:
        """For the task as it is."""
        if (history := history_of(self.env)) is not None:
            policy = self._policy(policy.params.params, policy.params.stats, self.env.inner.obs_spec)
        return replace(policy, history=history, action_parts=parts_of(self.env.actions))

    @property
    def at_most(self) -> np.ndarray:
        return np.array(list(limits_of(self.env).values()), np.float32)

    def costs_in(self, terms: Any) -> Any:
        return terms[:, -len(self.at_most) :] if len(self.at_most) else None

    def merit(self, fitness: jax.Array, terms: Any, settings: Settings) -> jax.Array:
        """What selects members: the limits first, then their fitness, and between equals their reward's terms."""
        if terms is None:
            return fitness
        scores = [fitness, terms[:, : len(settings[WEIGHTS])] @ settings[WEIGHTS]]
        if len(self.at_most):
            scores.insert(0, -limits.violation(self.costs_in(terms), limits.aim(self.at_most)))
        return limits.places(*scores)

    @property
    def _width(self) -> int:
        """The terms and the costs."""
        return len(terms.formulas) - 1 if (terms := terms_of(self.env)) else 0

    def _policy(self, params: Tree, stats: Moments, spec: ObsSpec) -> Policy:
        actions = self.env.actions
        policy = recurrent_policy(self.network, params, stats, bounds(actions) if isinstance(actions, Box) else None)
        if not isinstance(actions, Box) and np.any(actions.start):
            policy = replace(policy, scaling=Scaling(None, None, *bounds(actions)))
        if not (spec.names or spec.parts[0].options or spec.parts[0].is_text):  # it reads any shape as a vector
            spec = ObsSpec.vector(spec.size)
        return for_task(policy, spec, policy_shape(actions), policy_dtype(actions))

    def first_weights(self, inputs: Settings) -> Weights:
        return inputs.get(START) or Weights(self.network.create(self.env.obs_dim), Moments.empty((self.env.obs_dim,)))

    def count_weights(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(self.first_weights, {}).params))

    def first_states(self, key: jax.Array) -> EnvState:
        """As (lane, episode). All members start their k-th episode alike, and nobody resets in the loop."""
        keys = jax.random.split(key, (self.lanes, min(self.steps + 1, _POOL) if self.steps else 1))
        return jax.vmap(jax.vmap(self.env.reset))(keys)

    def __call__(
        self,
        key: jax.Array,
        policy: Policy,
        env: EnvState | None = None,
        hidden: jax.Array | None = None,
        anyone: Callable[[jax.Array], jax.Array] = lambda flag: flag,
        least_steps: Any = 0,
    ) -> Result:
        """Start from `env` and `hidden` where they are given. The loop goes on while `anyone` is running."""
        reset_key, policy_key, step_key = jax.random.split(key, 3)
        looping, pool = for_loop(policy), self.first_states(reset_key)
        memory = jax.vmap(policy.reset)(jax.random.split(policy_key, self.lanes))
        zeros = jnp.zeros(self.lanes, jnp.int32)
        lanes = _Lane(
            env=take(pool, (slice(None), 0)) if env is None else env,
            memory=memory if hidden is None else memory._replace(hidden=hidden),
            seen=jax.vmap(lambda _: Moments.empty((self.env.obs_dim,)))(zeros),
            total=zeros.astype(jnp.float32),
            steps=zeros,
            episodes=zeros,
            resets=zeros,
            running=jnp.ones(self.lanes, bool),
            terms=jnp.zeros((self.lanes, self._width), jnp.float32) if self._width else None,
        )

        noise, longest = None, self.steps or self.env.max_steps
        if not isinstance(choices := self.env.actions, Box) and longest * self.lanes * choices.size <= _MOST_AHEAD:
            noise = jax.vmap(lambda key: noise_ahead(key, choices.size, longest), out_axes=1)(memory.key)

        def going(carry: tuple[jax.Array, _Lane]) -> jax.Array:
            time, lanes = carry
            return anyone(lanes.running.any()) | (time < least_steps)

        def step(carry: tuple[jax.Array, _Lane]) -> tuple[jax.Array, _Lane]:
            time, lanes = carry
            keys = jax.random.split(jax.random.fold_in(step_key, time), self.lanes)
            return time + 1, jax.vmap(self._step, (0, None, 0, 0, 0))(keys, looping, lanes, pool, take(noise, time))

        if self.steps:
            small = sum(leaf.size for leaf in jax.tree.leaves(lanes.env)) <= _SMALL * self.lanes
            start, unroll = (jnp.int32(0), lanes), 4 if small else 1
            lanes = jax.lax.fori_loop(0, self.steps, lambda _, carry: step(carry), start, unroll=unroll)[1]
        else:
            lanes = until_done(going, step, (jnp.int32(0), lanes), longest)[1]
        fitness = lanes.total / lanes.episodes if self.score == "per_episode" else lanes.total
        if self.judge is not None:
            fitness = jnp.asarray(self.judge(key, self.deployed(policy)), jnp.float32)
        terms = (lanes.terms / lanes.episodes[:, None]).mean(axis=0) if self._width else None
        return Result(fitness.mean(), lanes.steps.sum(), lanes.seen.pooled(), lanes.env, lanes.memory.hidden, terms)

    def play_on_host(self, key: jax.Array, policies: Policy, hidden: np.ndarray | None) -> Result:
        """The same for all members at once, whose arrays have a row each."""
        keys = self.env.episode_keys(key, self.lanes)
        memory = first_carry(policies, keys.policy)
        hidden = np.array(memory.hidden if hidden is None else hidden)
        total, steps, episodes = np.zeros((3, *hidden.shape[:2]))
        sums = np.zeros((*total.shape, self._width))
        seen: list[list[np.ndarray]] = [[] for _ in hidden]
        for at, moments, _ in play(
            self.env, policies, keys, self.steps, memory._replace(hidden=hidden.copy()), _forget
        ):
            has_ended = True
            for _, running, obs, _, outcome, carry in moments:
                total[at] += np.where(running, outcome.reward, 0)
                if self._width:
                    sums[at] += np.where(running[..., None], outcome.terms, 0)
                steps[at] += running
                episodes[at] += running & has_ended
                has_ended = outcome.done
                kept = carry.hidden if self.steps is None else np.where(has_ended[..., None], 0, carry.hidden)
                hidden[at] = np.where(running[..., None], kept, hidden[at])
                for rows, member_obs, is_running in zip(seen[at[0]], obs, running, strict=True):
                    rows.append(member_obs[is_running])
        fitness = np.mean(total / episodes if self.score == "per_episode" else total, axis=1)
        if self.judge is not None:
            fitness = np.array(
                [self.judge(key, self.deployed(take(policies, member))) for member in range(len(hidden))]
            )
        tables = [np.concatenate(rows, dtype=np.float64) for rows in seen]
        moments = zip(*((len(table), table.mean(axis=0), table.var(axis=0)) for table in tables), strict=True)
        stats = Moments(*(np.array(column, np.float32) for column in moments))  # type: ignore[arg-type]
        terms = np.mean(sums / episodes[..., None], axis=1, dtype="f") if self._width else None
        return Result(fitness.astype("f"), steps.sum(axis=1).astype("i"), stats, None, hidden, terms)  # type: ignore[arg-type]

    def _step(self, key: jax.Array, policy: Policy, lane: _Lane, pool: EnvState, noise: jax.Array | None) -> _Lane:
        if noise is None:
            action, memory = policy(lane.env.obs, lane.memory)
        else:
            assert isinstance(policy.actor, Recurrent)
            outputs, memory = policy.actor.outputs(policy.params, lane.env.obs, lane.memory)
            action = policy.scaling.to_env(chosen(outputs, noise))
        env, outcome = self.env.step(key, lane.env, action)
        counted = lane._replace(
            seen=lane.seen.add(lane.env.obs),
            total=lane.total + outcome.reward,
            steps=lane.steps + 1,
            episodes=lane.resets + 1,
            terms=lane.terms + outcome.terms if self._width else None,
        )
        if self.steps:
            resets = lane.resets + outcome.done
            env = select(outcome.done, take(pool, resets % len(pool.time)), env)
            memory = memory._replace(hidden=jnp.where(outcome.done, 0, memory.hidden))
            return counted._replace(env=env, memory=memory, resets=resets)

        def if_running(*names: str) -> dict[str, Tree]:
            return {name: select(lane.running, getattr(counted, name), getattr(lane, name)) for name in names}

        # A finished lane idles beside the others; only what is reported has to stand still.
        memory = memory._replace(hidden=jnp.where(lane.running, memory.hidden, lane.memory.hidden))
        sums = if_running("seen", "total", "steps", "terms")
        return counted._replace(env=env, memory=memory, running=lane.running & ~outcome.done, **sums)


def _forget(memory: Memory) -> Memory:
    return memory._replace(hidden=jnp.zeros_like(memory.hidden))
