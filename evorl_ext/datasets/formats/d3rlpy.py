"""d3rlpy: 1.x is flat, with every end in `episode_terminals`; 2.x has arrays per episode."""

from evorl_ext.datasets.columns import Columns
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.log import Episode, Log, from_episodes
from evorl_ext.datasets.options import ReadOptions

_OLD_REWARDS = (
    "The file has no 'version', so it may predate d3rlpy 1.1.0, which stored each reward one row late. "
    "Rewards are read as they stand."
)


def matches(columns: Columns) -> bool:
    return "episode_terminals" in columns or ("num_episodes" in columns and "actions" not in columns)


def read(columns: Columns, options: ReadOptions) -> Log:
    return _read_flat(columns, options) if "episode_terminals" in columns else _read_episodes(columns)


def _read_flat(columns: Columns, options: ReadOptions) -> Log:
    obs, action, reward = columns.matrix("observations"), columns.matrix("actions"), columns.vector("rewards")
    terminated = columns.flags("terminals")
    warnings = () if "version" in columns else (_OLD_REWARDS,)
    about = About(
        "d3rlpy-1",
        "'episode_terminals'",
        columns.switch("discrete_action"),
        warnings=warnings,
        obs_spec=columns.spec("observations", None),
    )
    ends = columns.flags("episode_terminals")
    # Some files have `terminals` on an episode's last two rows.
    if options.VERSION == 1 or options.terminals_reset or not ends.any():
        ends |= terminated
    return Log(obs, action, reward, ends, terminated, about)


def _read_episodes(columns: Columns) -> Log:
    # A tuple's parts are `observations_<episode>_<part>`.
    names = [key.removeprefix("observations_0_") for key in columns.numbered("observations_0_")]
    spec = None

    def episode(i: int) -> Episode:
        nonlocal spec
        own, key = columns.alone(), f"observations_{i}"
        action, reward = own.matrix(f"actions_{i}"), own.vector(f"rewards_{i}")
        parts = own.holding(key, {name: own.node(f"{key}_{name}") for name in names} or own.node(key))
        entries = parts.entries(key, names)
        spec = spec or parts.spec(key, entries)
        return Episode(parts.observations(key, entries), action, reward, terminated=own.switch(f"terminated_{i}"))

    episodes = [episode(i) for i in range(columns.count("num_episodes"))]
    discrete = bool(episodes) and columns.holds_integers("actions_0")
    return from_episodes(episodes, About("d3rlpy-2", "the file's own episodes", discrete, obs_spec=spec))
