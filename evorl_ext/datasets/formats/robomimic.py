"""robomimic: a group per demonstration, with dict observations."""

from evorl_ext.datasets.arrays import Arrays
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.log import Episode, Log, from_episodes
from evorl_ext.datasets.rules import Options
from evorl_ext.errors import InputError


def matches(arrays: Arrays) -> bool:
    return "data" in arrays and "actions" not in arrays


def read(arrays: Arrays, options: Options) -> Log:
    data = arrays.group("data")
    demos = [data.group(name) for name in data.numbered("demo_")]
    if demos and not ("rewards" in demos[0] and "obs" in demos[0]):
        raise InputError(
            "this is a raw robomimic recording, with no 'rewards' or no 'obs'. "
            "Add them with robomimic's dataset_states_to_obs.py."
        )
    entries = demos[0].entries("obs", options.obs_keys) if demos else None

    def episode(demo: Arrays) -> Episode:
        steps = demo.observations("obs", entries), demo.matrix("actions"), demo.vector("rewards")
        next_obs = demo.observations("next_obs", entries) if "next_obs" in demo else None
        # `dones` may mark every successful step, so only the last one counts.
        return Episode(*steps, "dones" in demo and bool(demo.flags("dones")[-1]), next_obs)

    spec = demos[0].spec("obs", entries) if demos else None
    about = About("robomimic", "the file's own demonstrations", obs_keys=entries, obs_spec=spec)
    return from_episodes(map(episode, demos), about)
