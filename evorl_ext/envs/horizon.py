"""Gives a time limit to a simulator that declares none, from the lengths of some episodes of blind actions.

The episodes have fixed seeds and are counted in steps, so a simulator gets the same limit whenever it is made.
"""

import copy
import itertools
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from evorl_ext.envs.host import closing_simulators
from evorl_ext.errors import SimulatorError
from evorl_ext.spaces import bounds, has_no_legal_option, nearest_member

USUAL_HORIZON = 1000
_MOST_STEPS = 3000  # of an episode. No other begins once all have taken so many
_MOST_EPISODES, _ENOUGH_CUT = 12, 3
_SHARES = (None, 0.5, None, 0.0, None, 1.0)  # of each range, for a constant action. None is random actions
_ROOM = 10  # how many times as long as blind actions a good policy may last
# Episodes of one length most likely end by a clock. But it may be hunger, which a good policy would put off.
_ROOM_IF_ALIKE, _SHORTEST = 4, 100


class Episode(NamedTuple):
    length: int
    end: str | None  # `terminated` or `truncated`, or None if it had not ended


def horizon_for(episodes: list[Episode]) -> tuple[int, str]:
    """The time limit, and the reason for it."""
    lengths, cuts = [each.length for each in episodes], {each.length for each in episodes if each.end == "truncated"}
    longest = max(lengths)
    if any(each.end is None for each in episodes):
        return USUAL_HORIZON, f"an episode had not ended after {longest:,} steps"
    if cuts == {longest}:
        return longest, f"it cuts its own episodes short after {longest:,} steps"
    if set(lengths) == {longest} and len(lengths) >= _ENOUGH_CUT:
        return max(_ROOM_IF_ALIKE * longest, _SHORTEST), f"each of its episodes ended after {longest:,} steps"
    horizon = USUAL_HORIZON * math.ceil(_ROOM * longest / USUAL_HORIZON)
    return horizon, f"blind actions ended its episodes after {min(lengths):,} to {longest:,} steps"


def measured_horizon(simulator: Any, name: str, mask: str | None) -> tuple[int, str]:
    """The time limit, and a note for the user. `mask` names the part that flags the legal actions."""
    unlimited, episodes = copy.copy(simulator), list[Episode]()
    object.__setattr__(unlimited, "max_steps", _MOST_STEPS + 1)  # it may be a frozen dataclass
    mask_at = next((at for part, at in simulator.obs_spec.places().items() if part.name == mask), None)
    with closing_simulators():
        for seed, share in zip(range(_MOST_EPISODES), itertools.cycle(_SHARES)):
            try:
                episodes.append(_played(unlimited, seed, share, mask_at))
            except SimulatorError as error:
                raise SimulatorError(
                    f"{error} It has no time limit, so its episodes were being measured. Set env_options.max_steps."
                ) from error
            cut = sum(each.end == "truncated" for each in episodes)
            if cut >= _ENOUGH_CUT or sum(each.length for each in episodes) >= _MOST_STEPS:
                break
    horizon, reason = horizon_for(episodes)
    return horizon, (
        f"{name} declares no time limit, and {reason}. So an episode gets up to {horizon:,} steps. Values are "
        "bootstrapped where one is cut short. env_options.max_steps sets another limit."
    )


def _played(simulator: Any, seed: int, share: float | None, mask_at: slice | None) -> Episode:
    random, actions = np.random.default_rng(seed), simulator.actions
    first = simulator.episode_keys(jax.random.key(seed), 1).first if simulator.is_compiled else np.array([seed])
    envs, (low, high) = simulator.open_batch(first), bounds(actions)
    for length in range(_MOST_STEPS):
        obs, action = envs.obs[0], low + (random.random(len(low)) if share is None else share) * (high - low)
        if mask_at is not None:
            if has_no_legal_option(obs[mask_at], actions.counts):
                return Episode(length, "terminated")
            by_choice = np.split(obs[mask_at] > 0, np.cumsum(actions.counts)[:-1])
            action = low + [random.choice(np.flatnonzero(flags)) for flags in by_choice]
        keys = random.integers(2**32, size=np.shape(first), dtype=np.uint32)
        outcome = envs.step(keys, nearest_member(actions, action.reshape(actions.shape))[None])
        if outcome.done[0]:
            is_cut = outcome.truncated[0] and np.isfinite(outcome.reward[0])  # a broken step is no time limit
            return Episode(length + 1, "truncated" if is_cut else "terminated")
    return Episode(_MOST_STEPS, None)
