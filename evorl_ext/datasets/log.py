"""Steps as a file holds them, and how they become transitions."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from evorl_ext.datasets.dataset import About, Dataset
from evorl_ext.datasets.rules import Options
from evorl_ext.errors import InputError

_CHUNK = 1 << 14  # rows handled at once, so that no temporary is as large as the data


@dataclass(frozen=True, eq=False)
class Log:
    """A row per step, episode after episode. `to_dataset` may reuse its arrays' memory."""

    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    ends: np.ndarray  # an episode's last step; the log's last step need not be one
    terminated: np.ndarray | None  # None where the file does not say why episodes end
    about: About
    next_obs: np.ndarray | None = None
    next_known: np.ndarray | None = None  # where `next_obs` holds; None is everywhere
    limits_unmarked: bool = False  # time limits may be missing from `ends`
    info: np.ndarray | None = None  # see `Dataset`


class Episode(NamedTuple):
    obs: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    terminated: bool
    next_obs: np.ndarray | None = None

    @classmethod
    def of(cls, obs: np.ndarray, action: np.ndarray, reward: np.ndarray, terminated: bool) -> "Episode":
        """`obs` ends with the final observation, unless that is missing."""
        return cls(obs[: len(reward)], action, reward, terminated, obs[1:] if len(obs) > len(reward) else None)


def from_episodes(episodes: Iterable[Episode], about: About) -> Log:
    """Joins them in one log. Some may lack their final observation."""
    episodes = list(episodes)
    if not episodes:
        raise InputError("it holds no episodes.")

    lacking = [i for i, episode in enumerate(episodes) if episode.next_obs is None]
    mixed = 0 < len(lacking) < len(episodes)
    if mixed:
        for i in lacking:
            episodes[i] = episodes[i]._replace(next_obs=np.concatenate([episodes[i].obs[1:], episodes[i].obs[-1:]]))
    if mixed or (lacking and about.format in ("minari", "imitation")):
        warning = (
            f"{len(lacking):,} episode(s) lack their final observation, first number {lacking[0]} (from 0). "
            "Their last step is left out, unless it terminated."
        )
        about = replace(about, warnings=(*about.warnings, warning))

    def joined(name: str) -> np.ndarray:
        parts = [getattr(episode, name) for episode in episodes]
        shapes = [part.shape[1:] for part in parts]
        if len(set(shapes)) > 1:
            odd = next(i for i, shape in enumerate(shapes) if shape != shapes[0])
            raise InputError(f"'{name}' has entries of shape {shapes[odd]} in episode {odd}, but {shapes[0]} in 0.")
        return np.concatenate(parts)

    reward = joined("reward")
    ends, terminated = np.zeros((2, len(reward)), bool)
    last = np.cumsum([len(episode.reward) for episode in episodes]) - 1
    ends[last], terminated[last] = True, [episode.terminated for episode in episodes]
    next_obs = joined("next_obs") if mixed or not lacking else None
    known = np.ones(len(reward), bool)
    known[last[lacking]] = False
    return Log(joined("obs"), joined("action"), reward, ends, terminated, about, next_obs, known)


def jumps(obs: np.ndarray, next_obs: np.ndarray) -> np.ndarray:
    """The rows whose next observation is not the following row's observation."""
    found = np.zeros(len(obs), bool)
    for start in range(0, len(obs) - 1, _CHUNK):
        following = obs[start + 1 : start + 1 + _CHUNK]
        suspects = start + np.flatnonzero((next_obs[start : start + len(following)] != following).any(axis=1))
        found[suspects] = ~np.isclose(next_obs[suspects], obs[suspects + 1], rtol=1e-4, atol=1e-6).all(axis=1)
    return found


def links(log: Log, options: Options) -> np.ndarray:
    """Whether each step is taken to be followed by the next row's."""
    linked = ~(log if options.time_limit is None else _cut_every(log, options.time_limit)).ends
    if log.next_obs is not None:
        linked &= ~jumps(log.obs, log.next_obs)
    linked[-1] = False
    return linked


def to_dataset(log: Log, options: Options | None = None) -> Dataset:
    """Keep every row whose next observation is known or not needed."""
    options = options or Options()
    time_limit, steps = options.time_limit, len(log.reward)
    terminated, warnings = np.zeros(steps, bool), list(log.about.warnings)
    if log.terminated is not None:
        terminated = log.terminated.copy()
    elif time_limit is not None:
        final = np.flatnonzero(log.ends)
        terminated[final[np.diff(final, prepend=-1) < time_limit]] = True
    if time_limit is not None and (log.limits_unmarked or options.rules.time_limit_always_cuts):
        log = _cut_every(log, time_limit)
    final = np.flatnonzero(log.ends)
    lengths = np.diff(final, prepend=-1)
    sums = np.add.reduceat(log.reward, np.append(0, final[final < steps - 1] + 1), dtype=np.float64)
    returns = sums[: len(final)]
    if time_limit is not None:
        terminated[final[lengths >= time_limit]] = False
    elif log.terminated is None:
        warnings.append(
            "Nothing says why episodes end, so every end is read as a time limit. "
            "If those shorter than N steps terminated, set data.time_limit=N."
        )
    episode_terminated = terminated[final]

    last = log.ends.copy()
    last[-1] = True
    goes_on = ~last
    if log.next_obs is not None and (astray := jumps(log.obs, log.next_obs) & goes_on).any():
        goes_on &= ~astray
        warnings.append(
            f"In {astray.sum():,} rows, from row {astray.argmax()}, the next observation is not the following row's "
            "observation. Each is still a whole transition, and is not linked to the row after it."
        )
    known = ~last
    if log.next_obs is not None:
        known = np.ones(steps, bool) if log.next_known is None else log.next_known
    usable = known | terminated
    if not usable.any():
        raise InputError("no step has a next observation, as every episode is one step long.")
    # Where an episode's last step is dropped, the row before it ends the episode.
    ends = (~goes_on if options.rules.jumps_truncate else last) | np.append(~usable[1:], False)

    rows = np.flatnonzero(usable)
    following = rows + ~last[rows]
    next_obs = log.obs.take(following, axis=0) if log.next_obs is None else _compact(log.next_obs, rows)
    next_action = log.action.take(following, axis=0)
    next_action[~goes_on[rows]] = 0
    return Dataset(
        obs=_compact(log.obs, rows),
        action=_compact(log.action, rows),
        reward=log.reward[rows],
        next_obs=next_obs,
        terminated=terminated[rows],
        truncated=(ends & ~terminated)[rows],
        next_action=next_action,
        has_next_action=goes_on[rows],
        episode_returns=returns,
        episode_lengths=lengths,
        episode_terminated=episode_terminated,
        steps=steps,
        about=replace(log.about, warnings=tuple(warnings)),
        ends=ends[rows],
        info=None if log.info is None else log.info[rows],
    )


def _cut_every(log: Log, steps: int) -> Log:
    index = np.arange(len(log.ends))
    first = np.maximum.accumulate(np.where(np.append(True, log.ends[:-1]), index, 0))
    cuts = ((index - first + 1) % steps == 0) & ~log.ends
    if not cuts.any():
        return log
    about = replace(log.about, cut_by=" and ".join(filter(None, [log.about.cut_by, "data.time_limit"])))
    # A next observation that was taken from the following row may be the first after a reset.
    known = log.next_known & ~cuts if log.next_known is not None and log.about.columns else log.next_known
    return replace(log, ends=log.ends | cuts, about=about, next_known=known)


def _compact(column: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`column[rows]` for ascending `rows`, in the column's own memory."""
    if len(rows) < len(column):
        for start in range(0, len(rows), _CHUNK):
            chosen = rows[start : start + _CHUNK]
            column[start : start + len(chosen)] = column[chosen]
    return column[: len(rows)]
