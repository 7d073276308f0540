"""Puts a dataset in the terms of the environment that scores it, and checks its masks."""

from dataclasses import replace

import numpy as np

from evorl_ext.datasets.dataset import Dataset
from evorl_ext.envs.base import Env
from evorl_ext.envs.gymnasium import HostEnv
from evorl_ext.errors import InputError
from evorl_ext.networks.softmaxes import Softmaxes
from evorl_ext.spaces import Actions, Box, Discrete, action_dim, bounds


def matched(dataset: Dataset, env: Env | HostEnv, name: str) -> Dataset:
    """With the environment's kind of action, and its order of an observation's parts."""
    for what, found, wanted in (
        ("observations", dataset.obs_dim, env.obs_dim),
        ("actions", dataset.action.shape[1], action_dim(env.actions)),
    ):
        if found != wanted:
            raise InputError(f"its {what} have size {found}, but those of {name} have size {wanted}. Check env.")
    if isinstance(env.actions, Box) and dataset.about.discrete:
        raise InputError(
            f"its actions are discrete, and {name} takes continuous ones. "
            "If they are amounts rather than choices, set data.discrete=false."
        )
    if not isinstance(env.actions, Box):
        _check_options(dataset.action, env.actions, name)
    own, theirs = dataset.obs_spec, env.obs_spec
    about = replace(dataset.about, discrete=not isinstance(env.actions, Box), obs_spec=theirs)
    if not (own.names and theirs.names):
        if own.needs_encoding and theirs.needs_encoding and own.parts[0].shape != theirs.parts[0].shape:
            raise InputError(f"its images have shape {own}, but those of {name} have {theirs}. Transpose them.")
        return replace(dataset, about=about if theirs.names or theirs.needs_encoding else replace(about, obs_spec=own))
    if own.form != theirs.form:
        raise InputError(f"its observations hold {own}, but those of {name} hold {theirs}. Check env.")
    if own.names == theirs.names:
        return replace(dataset, about=about)
    places = {part.name: np.arange(at.start, at.stop) for part, at in own.places().items()}
    order = np.concatenate([places[name] for name in theirs.names])
    return replace(dataset, obs=dataset.obs[:, order], next_obs=dataset.next_obs[:, order], about=about)


def _check_options(action: np.ndarray, actions: Actions, name: str) -> None:
    low, high = bounds(actions)
    if (wrong := np.argwhere((action < low) | (action > high) | (action % 1 != 0))).size:
        row, i = wrong[0]
        raise InputError(
            f"transition {row} has the action {action[row, i]:g}, and {name} takes whole numbers from {low[i]:g} to "
            f"{high[i]:g}. Check env."
        )


def actions_within(dataset: Dataset, mask: str | None) -> Actions:
    """With no environment. A mask shows options that the data never took."""
    actions, sizes = dataset.actions, {part.name: part.size for part in dataset.obs_spec.parts}
    if isinstance(actions, Discrete) and mask in sizes and 0 <= actions.start <= sizes[mask] - actions.size:
        return Discrete(sizes[mask])
    return actions


def check_masks(dataset: Dataset, actions: Actions, mask: Softmaxes | None) -> None:
    if mask is None or mask.mask_at is None:
        return
    taken = (dataset.action - bounds(actions)[0] + np.cumsum((0, *mask.counts[:-1]))).astype(np.int64)
    for problem, rows in (
        ("allows no action", mask.stuck(dataset.obs)),
        ("forbids the action that was taken", ~np.take_along_axis(mask.legal(dataset.obs), taken, 1).all(axis=1)),
    ):
        if rows.any():
            raise InputError(
                f"agent.action_mask {problem} in {rows.sum():,} transition(s), first number {rows.argmax()}. "
                "It must be above 0 for each legal action."
            )
