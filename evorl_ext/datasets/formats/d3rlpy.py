"""d3rlpy: 1.x is flat, with every end in `episode_terminals`; 2.x has arrays per episode."""

from evorl_ext.datasets.arrays import Arrays
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.log import Episode, Log, from_episodes
from evorl_ext.datasets.rules import Options

_OLD_REWARDS = (
    "The file has no 'version', so it may predate d3rlpy 1.1.0, which stored each reward one row late. "
    "Rewards are read as they stand."
)


def matches(arrays: Arrays) -> bool:
    """Either version, by a key that no other format has."""
    return "episode_terminals" in arrays or ("num_episodes" in arrays and "actions" not in arrays)


def read(arrays: Arrays, options: Options) -> Log:
    return _read_flat(arrays, options) if "episode_terminals" in arrays else _read_episodes(arrays)


def _read_flat(arrays: Arrays, options: Options) -> Log:
    obs, action, reward = arrays.matrix("observations"), arrays.matrix("actions"), arrays.vector("rewards")
    terminated = arrays.flags("terminals")
    warnings = () if "version" in arrays else (_OLD_REWARDS,)
    discrete, spec = arrays.switch("discrete_action"), arrays.spec("observations", None)
    about = About("d3rlpy-1", "'episode_terminals'", discrete, warnings=warnings, obs_spec=spec)
    ends = arrays.flags("episode_terminals")
    # Some files have `terminals` on an episode's last two rows.
    if options.terminals_reset or not ends.any():
        ends |= terminated
    return Log(obs, action, reward, ends, terminated, about)


def _read_episodes(arrays: Arrays) -> Log:
    # A tuple's parts are `observations_<episode>_<part>`.
    names = [key.removeprefix("observations_0_") for key in arrays.numbered("observations_0_")]
    spec = None

    def episode(i: int) -> Episode:
        nonlocal spec
        steps, key = arrays.alone(), f"observations_{i}"
        action, reward = steps.matrix(f"actions_{i}"), steps.vector(f"rewards_{i}")
        parts = steps.holding(key, {name: steps.node(f"{key}_{name}") for name in names} or steps.node(key))
        entries = parts.entries(key, names)
        spec = spec or parts.spec(key, entries)
        return Episode(parts.observations(key, entries), action, reward, terminated=steps.switch(f"terminated_{i}"))

    episodes = [episode(i) for i in range(arrays.count("num_episodes"))]
    discrete = bool(episodes) and arrays.holds_integers("actions_0")
    return from_episodes(episodes, About("d3rlpy-2", "the file's own episodes", discrete, obs_spec=spec))
