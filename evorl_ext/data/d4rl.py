"""D4RL's flat layout."""

import numpy as np

from evorl_ext.data.columns import Columns
from evorl_ext.data.dataset import Dataset, from_steps
from evorl_ext.errors import InputError


def read(columns: Columns) -> Dataset:
    obs = columns.matrix("observations")
    next_obs = columns.matrix("next_observations") if "next_observations" in columns else None
    if next_obs is not None and next_obs.shape != obs.shape:
        raise InputError(f"'next_observations' has shape {next_obs.shape} but 'observations' has {obs.shape}.")
    return from_steps(
        obs=obs,
        action=columns.matrix("actions"),
        reward=columns.vector("rewards"),
        terminated=columns.flags("terminals"),
        truncated=columns.flags("timeouts") if "timeouts" in columns else np.zeros(len(obs), bool),
        next_obs=next_obs,
        format="d4rl",
        discrete=columns.holds_integers("actions"),
    )
