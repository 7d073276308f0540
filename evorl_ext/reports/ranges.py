"""Where a hyperparameter's values lie in its range. `entry` is that range, as config.yaml has it."""

from typing import Any

import numpy as np

SCALES: dict[str, Any] = {"linear": np.asarray, "log": np.log, "horizon": lambda value: -np.log1p(-value)}


def late(values: np.ndarray) -> np.ndarray:
    """Those of the last quarter of the rounds."""
    return values[-max(len(values) // 4, 1) :]


def stuck_end(values: np.ndarray, entry: dict[str, Any], within: float = 0.05) -> str | None:
    """`low` or `high`, if all the values lie within that share of the range from it, on the range's own scale."""
    scale = SCALES[entry["scale"]]
    unit = (scale(values) - scale(entry["low"])) / (scale(entry["high"]) - scale(entry["low"]))
    if not unit.size:
        return None
    if unit.max() < within:
        return "low"
    return "high" if unit.min() > 1 - within else None
