"""What a dataset holds, and what looks wrong with it."""

from dataclasses import asdict
from typing import Any

import numpy as np

from evorl_ext.datasets.dataset import Dataset
from evorl_ext.datasets.history import readings

Bounds = tuple[np.ndarray, np.ndarray]
_FEWEST, _ROWS_AN_ENTRY, _WIDEST = 500, 30, 50  # transitions; those for each entry of a step, up to so many
_HUGE = 1e8  # where float32 takes steps of 8
_SATURATED = 0.05  # share of actions on a bound that is worth a warning


def describe(dataset: Dataset, bounds: Bounds | None = None) -> dict[str, Any]:
    """What `evorl-ext data info` shows. `bounds` replaces the dataset's own action bounds."""
    history, dataset = dataset.about.history, readings(dataset)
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
        "action_options": np.ravel(about.action_options["counts"]).tolist() if about.action_options else None,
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
        "labels": asdict(about.labels) if about.labels else None,
        "continuing": about.continuing,
        "timing": about.timing,
        "history": history,
        "left_out": about.left_out or about.columns.get("unused", []),
        "env_id": about.env_id,
        "reference_scores": about.reference_scores,
        "warnings": warnings_for(dataset, bounds),
    }


def warnings_for(dataset: Dataset, bounds: Bounds | None = None) -> list[str]:
    """What was doubtful in reading it, and what may keep an agent from learning from it."""
    found, dataset = list(dataset.about.warnings), readings(dataset)
    columns = dict(dataset.about.columns)
    if dataset.about.labels:
        columns["obs"] = dataset.about.labels.entries
    for name, values in (("observation", dataset.obs), ("action", dataset.action), ("reward", dataset.reward[:, None])):
        least, most = values.min(axis=0), values.max(axis=0)
        labels = entry_names(columns.get("obs" if name == "observation" else name), values.shape[1])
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


def why_unlearnable(dataset: Dataset) -> str | None:
    """Finishes "The log ...", if nothing can be learned from it without a simulator."""
    width = min(dataset.obs_dim + dataset.action.shape[1], _WIDEST)
    if len(dataset) < (needed := max(_FEWEST, _ROWS_AN_ENTRY * width)):
        return f"is too short to learn from: it has {len(dataset):,} transitions, and needs {needed:,}. Export more."
    if not np.ptp(dataset.action, axis=0).any():
        return "is too uniform to learn from: its action never changes. Export a time in which it does."
    if not (np.ptp(dataset.reward) or dataset.terminated.any()):
        return f"is too uniform to learn from: every reward is {dataset.reward[0]:g}. Check the reward."
    return None


def timing_text(timing: dict[str, Any]) -> dict[str, str]:
    """What a timed log's reader found, by heading."""
    rows = {}
    if "period" in timing:
        gaps, duplicates = f"{timing['gaps']:,} gap(s)", f"{timing['duplicates']:,} duplicate time(s)"
        if timing["gaps"]:
            gaps += f", the longest {timing['longest_gap']}"
        if timing["conflicting_duplicates"]:
            duplicates += f", of which {timing['conflicting_duplicates']:,} differ"
        rows["Sampling period"] = f"{timing['period']}, {timing['order']}; {gaps}; {duplicates}"
    lost = []
    if dropped := timing.get("dropped_transitions"):
        causes = [f"{count:,} blank or bad cell(s) in '{name}'" for name, count in timing["blank_cells"].items()]
        if timing.get("conflicting_duplicates"):
            causes.append("duplicates that differ")
        lost.append(f"{dropped:,} transition(s), for {', '.join(causes) or 'blank flags'}")
    for key, cause in (("rows_not_selected", "by data.where"), ("rows_without_a_time", "with no readable time")):
        if timing.get(key):
            lost.append(f"{timing[key]:,} row(s) {cause}")
    if lost:
        rows["Dropped"] = "; ".join(lost)
    return rows


def entry_names(columns: list[str] | None, size: int) -> list[str]:
    """A vector's entries by number, and by column where a table has one for each."""
    if columns is None or len(columns) != size:
        return [str(i) for i in range(size)]
    return [f"{i} ('{name}')" for i, name in enumerate(columns)]


def _tail(dataset: Dataset) -> int:
    return dataset.steps - int(dataset.episode_lengths.sum())


def _action_warnings(action: np.ndarray, bounds: Bounds | None) -> list[str]:
    known = bounds is not None and len(bounds[0]) == action.shape[1]
    low, high = bounds if bounds and known else (action.min(axis=0), action.max(axis=0))
    found = []
    rounding = np.spacing(np.abs([low, high], dtype=np.float32).max(axis=0))  # bounds are rounded inwards
    if past := ((action < low - rounding) | (action > high + rounding)).mean():
        found.append(
            f"{past:.2%} of action values are past their bounds, reaching {action.min():g} and {action.max():g}."
        )
    on = ((action == low) | (action == high)) & (low < high)
    if on.mean() > _SATURATED and on.sum() > 2 * action.shape[1]:
        found.append(f"{on.mean():.0%} of action values are exactly on their {'' if known else 'apparent '}bounds.")
    return found
