"""What a task pays for no learning at all: random actions, and the best constant one."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evorl_ext.envs.simulator import Outcome, Simulator
from evorl_ext.envs.terms import NOT_FINITE, Sizes
from evorl_ext.envs.with_terms import limits_of, terms_of
from evorl_ext.errors import InputError
from evorl_ext.networks.normalize import Scaling
from evorl_ext.networks.policy import Policy
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.spaces import Actions, Box, Mixed, action_dim, bounds, nearest_member
from evorl_ext.trees import Tree, take
from evorl_ext.workflows.collector import play
from evorl_ext.workflows.episodes import score_on_host
from evorl_ext.workflows.markov import hides_state, traced_steps

_STEPS, _FEWEST, _MOST = 32_000, 32, 320  # for each behaviour: about that many steps, in so many episodes
_ON_HOST = 10  # episodes
_IDLE = 1  # the behaviour that is the first constant, which is the middle of each range
_PROBES = 4  # short episodes that look for an early end, and together last as long as one
_SHARES = (0.5, 0.0, 1.0, 0.25, 0.75)  # of each action's range
_SPARSE = 0.05  # of steps
_MOSTLY = 0.5  # of the pay for not falling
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

    def joined(self, other: "Returns") -> "Returns":
        """Of both sets of episodes together."""
        episodes = self.episodes + other.episodes
        mean = (self.mean * self.episodes + other.mean * other.episodes) / episodes
        squares = sum(
            (part.episodes - 1) * np.nan_to_num(part.std) ** 2 + part.episodes * (part.mean - mean) ** 2
            for part in (self, other)
        )
        return Returns(mean, float(np.sqrt(squares / (episodes - 1))), episodes)

    def bar(self, episodes: int, std: float = np.nan) -> float:
        """What the mean of `episodes` others must pass to be clearly better. An unknown std is the other side's."""
        spread = np.nan_to_num(self.std, nan=np.nan_to_num(std))
        noise = np.hypot(spread / self.episodes**0.5, np.nan_to_num(std, nan=spread) / episodes**0.5)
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
    terminates: bool = False  # whether some episode ended before the time limit
    idle_reward: float = 0.0  # of a first step with the middle of each action's range
    least_reward: float = 0.0  # a step's mean, under the behaviour that earns least
    sparse_inputs: int = 0  # observed amounts that random actions mostly leave at 0, as contact forces are
    sizes: Sizes | None = None  # of the reward's terms and the costs
    outside: tuple[str, ...] = ()  # `random` and `constant`, if they exceed a limit

    @property
    def bars(self) -> dict[str, Returns]:
        """Those that a winner must beat. One that exceeds a limit may earn more than any policy within it can."""
        both = {"random": self.random, "constant": self.constant}
        return {name: returns for name, returns in both.items() if name not in self.outside}

    @property
    def is_sparse(self) -> bool:
        """Whether the reward says next to nothing about the state, where blind actions lead."""
        pays_to_last = self.random.mean > self.random.std > 0  # then an episode's end says it
        if self.random.episodes == 1:
            pays_to_last = self.pays_to_survive
        return self.reward_changes is not None and self.reward_changes < _SPARSE and not pays_to_last

    @property
    def pays_to_survive(self) -> bool:
        """Whether doing nothing earns a reward, which a fall would end."""
        return self.terminates and self.idle_reward > 0 and self.constant.mean > 0

    @property
    def base_reward(self) -> float:
        """The pay for not falling, if it outweighs all that blind actions change. Otherwise it is 0."""
        if self.survival_reward is None or self.sizes is not None:  # with terms, members learn from another reward
            return 0.0
        return self.survival_reward if self.least_reward > _MOSTLY * self.survival_reward else 0.0

    def to_beat(self, episodes: int) -> float:
        """The mean return, over `episodes`, that clearly beats both, and is more than a better way to stand still."""
        bars = [*(returns.bar(episodes) for returns in self.bars.values()), self.beyond_constant]
        return max((bar for bar in bars if np.isfinite(bar)), default=-np.inf)

    def to_lead(self, episodes: int) -> float:
        """As `to_beat`. But a few noisy episodes can put that above any policy's reach, so halving a cost is enough."""
        if not self.bars:
            return -np.inf
        best = max(self.bars.values(), key=lambda returns: returns.mean)
        is_a_cost = best.mean + best.error < 0
        return min(self.to_beat(episodes), best.mean / 2 if is_a_cost else np.inf)

    @property
    def beyond_constant(self) -> float:
        """A return below this is only a better way to hold still. For 1,000, against 20 at random, it is 1,098."""
        if "constant" in self.outside:
            return -np.inf
        still = self.constant.mean  # where rewards are costs, no policy can pass 0
        if "random" in self.outside:
            return still + _BEYOND_STILL * min(abs(still - self.random.mean), abs(still))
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
    sparse_inputs: int
    costs: Any  # as (behaviour, episode, limit)
    sizes: Sizes | None


def mask_of(simulator: Simulator) -> Softmaxes | None:
    if simulator.mask_name is None:
        return None
    return Softmaxes.of(simulator.actions.counts, simulator.obs_spec, simulator.mask_name)


def random_action(key: jax.Array, actions: Actions, mask: Softmaxes | None, obs: jax.Array) -> jax.Array:
    """Uniform over the legal ones, in the environment's units and shape."""
    if isinstance(actions, Box):
        low, high = actions.low, actions.high
        if isinstance(actions, Mixed):  # so that the first and the last option are as likely as the others
            low, high = low - actions.is_whole / 2, high + actions.is_whole / 2
        drawn = jax.random.uniform(key, actions.shape, jnp.float32, low, high)
        return nearest_member(actions, drawn, jnp)
    if mask is None:
        counts = np.reshape(actions.counts, actions.shape)
        return jax.random.randint(key, actions.shape, 0, counts, jnp.int32) + actions.start
    return mask.best(jax.random.uniform(key, (actions.size,)), obs).reshape(actions.shape) + actions.start


@dataclass(frozen=True)
class _BaselineActor:
    """Its parameters say whether it acts at random, and else its action. The first legal one replaces an illegal."""

    obs_dim: int
    actions: Any
    mask: Softmaxes | None
    batched: ClassVar[bool] = False

    def reset(self, params: Tree, key: jax.Array) -> jax.Array:
        return key

    def __call__(self, params: Tree, obs: jax.Array, carry: Tree) -> tuple[jax.Array, Tree]:
        (is_random, constant), (carry, key) = params, jax.random.split(carry)
        if self.mask is not None:
            preferred = self.mask.one_hot(jnp.ravel(constant - self.actions.start))
            constant = self.mask.best(preferred, obs).reshape(self.actions.shape) + self.actions.start
        return jnp.where(is_random, random_action(key, self.actions, self.mask, obs), constant), carry


def _constants(actions: Actions, shares: tuple[float, ...]) -> np.ndarray:
    """An action for each of those shares of its range."""
    low, high = bounds(actions)
    rows = (low + np.array(shares, np.float32)[:, None] * (high - low)).astype(np.float32)
    if isinstance(actions, Box):
        return nearest_member(actions, rows.reshape(-1, *actions.shape))
    return np.unique(np.round(rows), axis=0).astype(np.int32).reshape(-1, *actions.shape)


def _policies(simulator: Simulator, is_random: np.ndarray, constants: np.ndarray) -> Policy:
    actor = _BaselineActor(simulator.obs_dim, simulator.actions, mask_of(simulator))
    zeros = np.zeros(len(constants), np.float32)
    return Policy(actor, (is_random, constants), Scaling(zeros, zeros + 1))


def measure_baselines(simulator: Simulator, key: jax.Array, on_host: int = _ON_HOST, probes: bool = False) -> Baselines:
    """All behaviours meet the same first states. Steps on the host are dear, so each has `on_host` episodes there.

    So few may all be lucky. With `probes`, one more episode's steps then go on looking for an early end.
    """
    count, constants = on_host, _constants(simulator.actions, _SHARES[:3])
    if simulator.is_compiled:
        count = int(np.clip(_STEPS // simulator.max_steps, _FEWEST, _MOST))
        constants = _constants(simulator.actions, _SHARES)
    actions = np.concatenate([constants[:1], constants])  # the first is unread
    policies = _policies(simulator, np.arange(len(actions)) == 0, actions)
    with np.errstate(over="ignore", invalid="ignore"):  # a broken simulator is reported later
        played = _play(simulator, policies, key, count)
    random, *steady = map(Returns.of, played.returns)
    is_within = (played.costs.mean(axis=1) <= np.array(list(limits_of(simulator).values()))).all(axis=1)
    means = [returns.mean if np.isfinite(returns.mean) else -np.inf for returns in steady]
    best = max(range(len(steady)), key=lambda constant: (is_within[1 + constant], means[constant]))
    steps, terminates = int(played.lengths.sum()), bool(played.lengths.min() < simulator.max_steps)
    if probes and not terminates:
        more, terminates = _ends_early(simulator, policies, jax.random.fold_in(key, 1))
        steps += more
    return Baselines(
        random=random,
        constant=steady[best],
        action=constants[best].tolist(),
        steps=steps,
        length=float(played.lengths[0].mean()),
        reward_changes=float(played.changes[1:].sum() / played.lengths[1:].sum()),
        obs_std=played.spread,
        broken=float(np.mean(~np.isfinite(played.returns))),
        hides_state=hides_state(played.trace, played.lengths[0], simulator.obs_dim),
        survival_reward=None if simulator.actions.counts else _survival_reward(played, simulator.max_steps),
        terminates=terminates,
        idle_reward=float(np.median(played.first_rewards[_IDLE])),
        least_reward=float(np.min(played.returns.sum(axis=1) / played.lengths.sum(axis=1))),
        sparse_inputs=played.sparse_inputs,
        sizes=played.sizes,
        outside=tuple(name for name, row in (("random", 0), ("constant", 1 + best)) if not is_within[row]),
    )


def with_more_episodes(simulator: Simulator, baselines: Baselines, name: str, key: jax.Array, count: int) -> Baselines:
    """After `count` more episodes of one baseline, which is `random` or `constant`."""
    constant = np.array([baselines.action], np.float32 if isinstance(simulator.actions, Box) else np.int32)
    played = score_on_host(simulator, _policies(simulator, np.array([name == "random"]), constant), key, count)
    returns = baselines.bars[name].joined(Returns.of(played.returns[0]))
    baselines = baselines._replace(steps=baselines.steps + int(played.lengths.sum()))
    return baselines._replace(random=returns) if name == "random" else baselines._replace(constant=returns)


def _ends_early(simulator: Simulator, policies: Policy, key: jax.Array) -> tuple[int, bool]:
    """The steps that the first policy took in some short episodes, and whether one of those ended by itself."""
    steps, length = 0, simulator.max_steps // _PROBES
    for wave in play(simulator, take(policies, slice(1)), simulator.episode_keys(key, _PROBES)):
        for moment in itertools.islice(wave.moments, length):
            steps += int(moment.running.sum())
            if moment.outcome.done[moment.running].any():
                return steps, True
    return steps, False


def _survival_reward(played: _Played, max_steps: int) -> float | None:
    """The first reward for doing nothing, if that ends in a fall, and some other action shows that more can be had.

    Where none does, as in balancing a pole, staying alive is the whole task.
    """
    bonus, peaks = float(np.median(played.first_rewards[_IDLE])), np.median(played.best_rewards, axis=1)
    falls = np.median(played.lengths[_IDLE]) < max_steps
    return bonus if bonus > 0 and falls and peaks.max() > (1 + _BEYOND_STILL) * peaks[_IDLE] else None


def _play(simulator: Simulator, policies: Policy, key: jax.Array, count: int) -> _Played:
    size, shape = simulator.obs_dim, (len(policies.params[0]), count)
    returns, lengths, changes, firsts, bests = np.zeros((5, *shape))
    limits, sizes = len(limits_of(simulator)), None
    costs = np.zeros((*shape, limits))
    trace = np.zeros((traced_steps(size, count), count, size + action_dim(simulator.actions)), np.float32)
    centre, (squares, nonzero, fractions) = None, np.zeros((3, size))
    for at, moments, _ in play(simulator, policies, simulator.episode_keys(key, count)):
        for time, running, obs, action, outcome, _ in moments:
            reward = np.where(running, outcome.reward, 0)
            taught = reward[..., None]  # what members learn from
            if outcome.terms is not None:
                taught = outcome.terms[..., : -limits or None]
                sizes = (sizes or Sizes()).add(_checked_terms(simulator, outcome, running))
            if limits:
                costs[at] += np.where(running[..., None], outcome.costs, 0)
            if time == 0:
                firsts[at], bests[at], last_taught = reward, reward, taught
            returns[at] += reward
            lengths[at] += running
            changes[at] += running & (taught != last_taught).any(axis=-1)
            last_taught, bests[at] = taught, np.where(running, np.maximum(bests[at], reward), bests[at])
            # A wave holds every behaviour, and the random one comes first.
            centre, seen = obs[0].mean(axis=0) if centre is None else centre, obs[0, running[0]]
            squares += np.square(seen - centre).sum(axis=0)
            nonzero += np.count_nonzero(seen, axis=0)
            fractions += np.count_nonzero(seen != np.round(seen), axis=0)
            if time < len(trace):
                trace[time, at[1]] = np.column_stack([obs[0], action[0].reshape(len(obs[0]), -1)])
    steps = lengths[0].sum()
    is_sparse = (nonzero < steps / 2) & (fractions > 0)  # a flag or a count is no amount
    spread = np.sqrt(squares / steps)
    return _Played(returns, lengths, changes, firsts, bests, spread, trace, int(is_sparse.sum()), costs, sizes)


def _checked_terms(simulator: Simulator, outcome: Outcome, running: np.ndarray) -> np.ndarray:
    """Of the steps that count. A step that broke the simulator is NaN in all, and is reported later."""
    terms = terms_of(simulator)
    assert terms is not None
    is_broken = np.isnan(outcome.reward) & np.isnan(outcome.terms).all(axis=-1)
    counts = running & ~is_broken
    if key := terms.first_not_finite(outcome.reward[counts], outcome.terms[counts]):
        raise InputError(f"{key} {NOT_FINITE}")
    return outcome.terms[counts]
