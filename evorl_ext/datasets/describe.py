"""What a dataset holds, and what looks wrong with it."""

from typing import Any

import numpy as np

from evorl_ext.datasets.dataset import Dataset

Bounds = tuple[np.ndarray, np.ndarray]
_HUGE = 1e8  # where float32 takes steps of 8
_SATURATED = 0.05  # share of actions on a bound that is worth a warning


def describe(dataset: Dataset, bounds: Bounds | None = None) -> dict[str, Any]:
    """`bounds` replaces the dataset's own action bounds."""
    about, returns, lengths = dataset.about, dataset.episode_returns, dataset.episode_lengths

    def spread(name: str, values: np.ndarray) -> dict[str, float | None]:
        return {f"{k}_{name}": getattr(values, k)().item() if len(values) else None for k in ("mean", "min", "max")}

    return {
        "format": about.format,
        "episodes": len(returns),
        "steps": dataset.steps,
        "transitions": len(dataset),
        "obs_dim": dataset.obs.shape[1],
        "action_dim": dataset.action.shape[1],
        "discrete": about.discrete,
        "action_min": dataset.action.min(axis=0).tolist(),
        "action_max": dataset.action.max(axis=0).tolist(),
        "obs_min": dataset.obs.min(axis=0).tolist(),
        "obs_max": dataset.obs.max(axis=0).tolist(),
        "reward_min": dataset.reward.min().item(),
        "reward_max": dataset.reward.max().item(),
        "cut_by": about.cut_by,
        "terminations": int(dataset.episode_terminated.sum()),
        "time_limits": int((~dataset.episode_terminated).sum()),
        "tail_steps": _tail(dataset),
        **spread("return", returns),
        **spread("length", lengths),
        "obs_keys": about.obs_keys,
        "columns": about.columns,
        "left_out": about.left_out or about.columns.get("unused", []),
        "env_id": about.env_id,
        "reference_scores": about.reference_scores,
        "warnings": warnings_for(dataset, bounds),
    }


def warnings_for(dataset: Dataset, bounds: Bounds | None = None) -> list[str]:
    found = list(dataset.about.warnings)
    for name, values in (("observation", dataset.obs), ("action", dataset.action), ("reward", dataset.reward[:, None])):
        least, most = values.min(axis=0), values.max(axis=0)
        labels = entry_names(dataset.about.columns.get("obs" if name == "observation" else name), values.shape[1])
        amounts = dataset.obs_spec.measured() if name == "observation" else True  # many pixels never change
        if name != "reward" and (constant := np.flatnonzero((least == most) & amounts)).size:
            found.append(f"These {name} entries are constant: {', '.join(labels[i] for i in constant)}.")
        found += [
            f"{'The reward' if name == 'reward' else f'{name.title()} entry {labels[i]}'} is huge: it spans "
            f"{least[i]:.3g} to {most[i]:.3g}. It may be a time stamp, or hold a code for a missing value, and can "
            "keep an agent from learning. Mend it, rescale it or leave it out."
            for i in np.flatnonzero(np.maximum(-least, most) > _HUGE)[:10]
        ]
    if dataset.reward.min() == dataset.reward.max():
        found.append(f"The reward is constant, at {dataset.reward[0]:g}.")
    if not dataset.about.discrete:
        found += _action_warnings(dataset.action, bounds or dataset.about.action_bounds)
    if tail := _tail(dataset):
        found.append(
            f"The last {tail:,} rows are an unflagged tail: they are trained on, but are not counted as an episode."
            + ("" if len(dataset.episode_lengths) else " If episodes last N steps, set data.time_limit=N.")
        )
    lengths = dataset.episode_lengths[dataset.episode_terminated]
    if len(lengths) / 2 < (single := int((lengths == 1).sum())) < dataset.steps:
        found.append(
            f"{single:,} episodes are one terminal step long. If the flag marks every step at a goal, with no reset, "
            "set data.terminals_reset=false and data.time_limit."
        )
    if len(lengths) > 1 and 1 < lengths.min() == dataset.episode_lengths.max():
        found.append(
            f"All {len(lengths):,} terminations fall at {lengths[0]} steps, so they look like time limits. "
            f"If they are, set data.time_limit={lengths[0]}."
        )
    elif (at_most := int((lengths == dataset.episode_lengths.max(initial=0)).sum())) > max(2, len(lengths) // 10):
        found.append(
            f"{at_most:,} terminations fall at the greatest length, {lengths.max()} steps, so they may be time limits. "
            f"If they are, set data.time_limit={lengths.max()}."
        )
    return found


def entry_names(columns: list[str] | None, size: int) -> list[str]:
    """A vector's entries by number, and by column where a table has one for each."""
    named = columns is not None and len(columns) == size
    return [f"{i} ('{columns[i]}')" if columns and named else str(i) for i in range(size)]


def _tail(dataset: Dataset) -> int:
    return dataset.steps - int(dataset.episode_lengths.sum())


def _action_warnings(action: np.ndarray, bounds: Bounds | None) -> list[str]:
    known = bounds is not None and len(bounds[0]) == action.shape[1]
    low, high = bounds if bounds and known else (action.min(axis=0), action.max(axis=0))
    found = []
    if past := ((action < low) | (action > high)).mean():
        found.append(
            f"{past:.2%} of action values are past their bounds, reaching {action.min():g} and {action.max():g}."
        )
    on = ((action == low) | (action == high)) & (low < high)
    if on.mean() > _SATURATED and on.sum() > 2 * action.shape[1]:
        found.append(f"{on.mean():.0%} of action values are exactly on their {'' if known else 'apparent '}bounds.")
    return found
