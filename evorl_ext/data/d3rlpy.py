"""d3rlpy 1.x: D4RL's layout, with every episode's end in `episode_terminals`."""

from evorl_ext.data.columns import Columns
from evorl_ext.data.dataset import Dataset, from_steps

_OLD_REWARDS = (
    "The file has no 'version', so it may predate d3rlpy 1.1.0, which stored each reward one row late. "
    "Rewards are read as they stand."
)


def matches(columns: Columns) -> bool:
    return "episode_terminals" in columns


def read(columns: Columns) -> Dataset:
    return from_steps(
        obs=columns.matrix("observations"),
        action=columns.matrix("actions"),
        reward=columns.vector("rewards"),
        terminated=columns.flags("terminals"),
        truncated=columns.flags("episode_terminals"),
        next_obs=None,
        format="d3rlpy-1",
        discrete=columns.switch("discrete_action"),
        warnings=() if "version" in columns else (_OLD_REWARDS,),
    )
