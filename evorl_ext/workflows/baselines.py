"""What a task pays for no learning at all: random actions, and the best constant one."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.backend.compiling import ByIdentity, quick_to_compile
from evorl_ext.envs.base import Env, EnvState
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.envs.physics import Physics
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Policy
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.spaces import action_dim
from evorl_ext.trees import Tree
from evorl_ext.workflows.blind import Blind
from evorl_ext.workflows.host_episodes import play_population
from evorl_ext.workflows.markov import hides_state, traced_steps
from evorl_ext.workflows.stepwise import moments

_STEPS, _FEWEST, _MOST = 32_000, 32, 320  # for each behaviour: about that many steps, in so many episodes
_ON_HOST = 10  # episodes
_SHARES = (0.5, 0.0, 1.0, 0.25, 0.75)  # of each action's range
_MOST_SEEN = 10**7  # numbers that are kept, on the host, for their spread
_SPARSE = 0.05  # of steps
_SURE = 2.0  # standard errors
_BEYOND_STILL = 0.1  # of a constant action's return, or of its lead over random ones if that is less


class Returns(NamedTuple):
    """Of some episodes. `std` is NaN for a single one."""

    mean: float
    std: float
    episodes: int

    @classmethod
    def of(cls, returns: Any) -> "Returns":
        returns = np.asarray(returns, np.float64)
        with np.errstate(invalid="ignore"):
            return cls(float(returns.mean()), float(returns.std(ddof=1)) if len(returns) > 1 else np.nan, len(returns))

    @property
    def error(self) -> float:
        return self.std / self.episodes**0.5

    def bar(self, episodes: int, std: float = np.nan) -> float:
        """What the mean of `episodes` others must pass to be clearly better. Their `std` defaults to this one's."""
        own = np.nan_to_num(self.std)
        noise = np.hypot(own / self.episodes**0.5, np.nan_to_num(std, nan=own) / episodes**0.5)
        return float(self.mean + _SURE * noise + 1e-5 * abs(self.mean))  # float32 sums differ in their last digits


class Baselines(NamedTuple):
    random: Returns
    constant: Returns
    action: Any  # that constant
    steps: int  # played to find all this
    length: float  # of a random policy's episodes
    reward_changes: float | None = None  # the share of steps in which a constant action's reward changes
    obs_std: np.ndarray | None = None  # under random actions
    broken: float = 0.0  # the share of episodes whose return is not finite
    hides_state: bool = False  # whether earlier observations say much that the last one does not
    survival_reward: float | None = None  # what a step pays for not falling, where moving pays more

    @property
    def is_sparse(self) -> bool:
        """Whether the reward says next to nothing about the state, where blind actions lead."""
        pays_to_last = self.random.mean > self.random.std > 0  # then an episode's end says it
        return self.reward_changes is not None and self.reward_changes < _SPARSE and not pays_to_last

    def floor(self, episodes: int) -> float:
        """The mean return, over `episodes`, that clearly beats both, and is more than a better way to stand still."""
        bars = [self.random.bar(episodes), self.constant.bar(episodes), self.beyond_constant]
        return max((bar for bar in bars if np.isfinite(bar)), default=-np.inf)

    @property
    def beyond_constant(self) -> float:
        """A return below this is only a better way to hold still. For 1,000, against 20 at random, it is 1,098."""
        still = self.constant.mean  # where rewards are costs, no policy can pass 0
        return still + _BEYOND_STILL * min(still - self.random.mean, abs(still))

    def only_survives(self, reward_per_step: float) -> bool:
        """Whether a policy earns no more than the bonus for staying alive, as a hopper that stands does."""
        return self.survival_reward is not None and reward_per_step < (1 + _BEYOND_STILL) * self.survival_reward


class _Played(NamedTuple):
    """The first five are (behaviour, episode). The behaviours are random actions, and then each constant."""

    returns: Any
    lengths: Any
    changes: Any  # of the reward, from one step to the next
    first_rewards: Any
    best_rewards: Any
    spread: Any  # of each observed entry, under random actions
    trace: Any  # the first steps' observations and actions, under random actions


@dataclass(frozen=True)
class _Blind:
    """Its parameters are whether it acts at random, and else its action."""

    obs_dim: int
    blind: Blind
    batched: ClassVar[bool] = False

    def reset(self, params: Tree, key: jax.Array) -> jax.Array:
        return key

    def __call__(self, params: Tree, obs: jax.Array, carry: Tree) -> tuple[jax.Array, Tree]:
        carry, key = jax.random.split(carry)
        return jnp.where(params[0], self.blind.random(key, obs), self.blind.steady(params[1], obs)), carry


def measure_baselines(
    env: Env | HostEnv,
    key: jax.Array,
    on_host: int = _ON_HOST,
    mask: Softmaxes | None = None,
    physics: Physics | None = None,
) -> Baselines:
    """All behaviours meet the same first states."""
    blind = Blind(env.actions, mask)
    constants = blind.constants(np.array(_SHARES[:3] if isinstance(env, HostEnv) else _SHARES, np.float32))
    actions = np.concatenate([constants[:1], constants])
    blank = np.zeros(len(actions), np.float32)
    policies = Policy(_Blind(env.obs_dim, blind), (np.arange(len(actions)) == 0, actions), Scaling(blank, blank + 1))
    count = int(np.clip(_STEPS // env.max_steps, _FEWEST, _MOST))
    if isinstance(env, HostEnv):
        played = _play_on_host(env, policies, key, on_host)
    elif physics and physics.suits(len(actions) * count, env.max_steps):
        played = _play_stepwise(physics, policies, key, count)
    else:
        played = jax.device_get(_playing(ByIdentity(env), count)(policies, key))
        played = played._replace(spread=played.spread[0], trace=played.trace[0])
    returns, lengths = played.returns, played.lengths
    changes = float(played.changes[1:].sum() / lengths[1:].sum())
    hides = hides_state(played.trace, lengths[0], env.obs_dim)
    random, *steady = map(Returns.of, returns)
    best = int(np.argmax([own.mean if np.isfinite(own.mean) else -np.inf for own in steady]))
    steps, length = int(np.sum(lengths, dtype=np.int64)), float(lengths[0].mean())
    broken = float(np.mean(~np.isfinite(returns)))
    action, survival = constants[best].tolist(), None if env.actions.counts else _survival_reward(played, env.max_steps)
    return Baselines(random, steady[best], action, steps, length, changes, played.spread, broken, hides, survival)


def _survival_reward(played: _Played, max_steps: int) -> float | None:
    """The first reward for doing nothing, if that ends in a fall, and some other action shows that more can be had.

    Where none does, as in balancing a pole, staying alive is the whole task.
    """
    idle = 1  # the first constant, which is the middle of each range
    bonus, peaks = float(np.median(played.first_rewards[idle])), np.median(played.best_rewards, axis=1)
    falls = np.median(played.lengths[idle]) < max_steps
    return bonus if bonus > 0 and falls and peaks.max() > (1 + _BEYOND_STILL) * peaks[idle] else None


def _play_on_host(env: HostEnv, policies: Policy, key: jax.Array, count: int) -> _Played:
    rewards: dict[tuple[int, int], list[float]] = defaultdict(list)
    trace, seen = np.zeros((traced_steps(env.obs_dim), count, env.obs_dim + env.action_dim), np.float32), list[Any]()

    def record(at: tuple[int, int], obs: np.ndarray, action: np.ndarray, reward: float, *_: Any) -> None:
        if at[0] == 0 and len(seen) * env.obs_dim < _MOST_SEEN:
            seen.append(obs)
        if at[0] == 0 and len(rewards[at]) < len(trace):
            trace[len(rewards[at]), at[1]] = np.append(obs, action)
        rewards[at].append(reward)

    returns, lengths = play_population(env, policies, key, count, record)
    episodes = [rewards[at] for at in np.ndindex(returns.shape)]
    each = np.array([(np.count_nonzero(np.diff(steps)), steps[0], max(steps)) for steps in episodes])
    changes, firsts, bests = each.T.reshape(3, *returns.shape)
    return _Played(returns, lengths, changes, firsts, bests, np.std(seen, axis=0), trace)


def _play_stepwise(physics: Physics, policies: Policy, key: jax.Array, count: int) -> _Played:
    env, rows = physics.env, []
    trace = np.zeros((traced_steps(env.obs_dim), count, env.obs_dim + action_dim(env.actions)), np.float32)
    centre, squares = 0.0, np.zeros(env.obs_dim)
    with np.errstate(over="ignore", invalid="ignore"):  # a broken simulator is reported later
        for time, (running, obs, action, reward) in enumerate(moments(physics, policies, key, count)):
            rows.append((running, reward))
            centre = centre if time else obs[0].mean(axis=0)
            squares += np.square(obs[0, running[0]] - centre).sum(axis=0)
            if time < len(trace):
                trace[time] = np.column_stack([obs[0], action[0].reshape(count, -1)])
        running, rewards = map(np.array, zip(*rows, strict=True))
        changed, lengths = (running[1:] & (rewards[1:] != rewards[:-1])).sum(axis=0), running.sum(axis=0)
        spread = np.sqrt(squares / lengths[0].sum()).astype(np.float32)
        bests = rewards.max(axis=0, where=running, initial=-np.inf)
        return _Played(rewards.sum(axis=0), lengths, changed, rewards[0], bests, spread, trace)


@functools.lru_cache(maxsize=8)
def _playing(env: ByIdentity[Env], count: int) -> Any:
    def play(policies: Policy, key: jax.Array) -> _Played:
        return jax.lax.map(lambda policy: _play(env.value, policy, key, count), policies)

    return jax.jit(play, compiler_options=quick_to_compile())


class _Probe(NamedTuple):
    env: EnvState
    carry: Tree
    running: jax.Array
    returns: jax.Array
    lengths: jax.Array
    reward: jax.Array
    changes: jax.Array
    first_reward: jax.Array
    best_reward: jax.Array
    squares: jax.Array  # of the observations' distance from their first mean
    trace: jax.Array  # the first steps' observations and actions


def _play(env: Env, policy: Policy, key: jax.Array, count: int) -> _Played:
    """One behaviour's episodes."""
    reset_key, policy_key, step_key = jax.random.split(key, 3)
    first, zeros = jax.vmap(env.reset)(jax.random.split(reset_key, count)), jnp.zeros(count, jnp.float32)

    def step(probe: _Probe) -> _Probe:
        action, carry = jax.vmap(policy.__call__)(probe.env.obs, probe.carry)
        keys = jax.random.split(jax.random.fold_in(step_key, probe.env.time[0]), count)
        state, outcome = jax.vmap(env.step)(keys, probe.env, action)
        running = probe.running
        return _Probe(
            state,
            carry,
            running & ~outcome.done,
            probe.returns + jnp.where(running, outcome.reward, 0),
            probe.lengths + running,
            outcome.reward,
            probe.changes + (running & (probe.lengths > 0) & (outcome.reward != probe.reward)),
            jnp.where(probe.lengths == 0, outcome.reward, probe.first_reward),
            jnp.where(running, jnp.maximum(probe.best_reward, outcome.reward), probe.best_reward),
            probe.squares + jnp.where(running[:, None], (probe.env.obs - first.obs.mean(axis=0)) ** 2, 0).sum(axis=0),
            probe.trace.at[probe.env.time[0]].set(
                jnp.column_stack([probe.env.obs, action.reshape(count, -1)]), mode="drop"
            ),
        )

    carry, counts = jax.vmap(policy.reset)(jax.random.split(policy_key, count)), zeros.astype(jnp.int32)
    trace = jnp.zeros((traced_steps(env.obs_dim), count, env.obs_dim + action_dim(env.actions)), jnp.float32)
    running, squares = jnp.ones(count, bool), jnp.zeros_like(first.obs[0])
    start = _Probe(first, carry, running, zeros, counts, zeros, counts, zeros, zeros - jnp.inf, squares, trace)
    last = jax.lax.while_loop(lambda probe: probe.running.any(), step, start)
    spread = jnp.sqrt(last.squares / last.lengths.sum())
    return _Played(last.returns, last.lengths, last.changes, last.first_reward, last.best_reward, spread, last.trace)
