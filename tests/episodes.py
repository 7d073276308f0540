"""Three small episodes, and a check of every transition read from them."""

import gymnasium
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage
from numpy.testing import assert_array_equal


def make_episodes(lengths=(3, 4, 4), terminated=(True, False, False), seed=0):
    rng = np.random.default_rng(seed)
    return [
        {
            "obs": rng.normal(size=(n + 1, 3)).astype("f"),
            "action": rng.uniform(-1, 1, (n, 2)).astype("f"),
            "reward": rng.normal(size=n).astype("f"),
            "terminated": (np.arange(n) == n - 1) & ends,
            "truncated": (np.arange(n) == n - 1) & (not ends),
        }
        for n, ends in zip(lengths, terminated, strict=True)
    ]


EPISODES = make_episodes()


def joined(name, part=slice(None)):
    return np.concatenate([episode[name][part] for episode in EPISODES])


FLAT = {"obs": joined("obs", slice(-1)), "actions": joined("action"), "rewards": joined("reward")}
NEXT = joined("obs", slice(1, None))


def check(data, episodes=EPISODES, final_obs=True):
    """Every transition. Without final observations, a time limit's last step is dropped."""
    row = 0
    for episode in episodes:
        n, terminated = len(episode["reward"]), episode["terminated"][-1]
        kept = n if final_obs or terminated else n - 1
        rows, row = slice(row, row + kept), row + kept
        last = np.arange(kept) == kept - 1
        for name in ("obs", "action", "reward"):
            assert_array_equal(getattr(data, name)[rows], episode[name][:kept])
        known = n if final_obs else n - 1
        assert_array_equal(data.next_obs[rows][:known], episode["obs"][1 : known + 1])
        assert_array_equal(data.terminated[rows], last & terminated)
        assert_array_equal(data.truncated[rows], last & ~terminated)
        assert_array_equal(data.has_next_action[rows], np.arange(kept) < n - 1)
        assert_array_equal(data.next_action[rows][: n - 1], episode["action"][1:])
    assert len(data) == row
    assert_array_equal(data.first_obs, [episode["obs"][0] for episode in episodes])


def write_minari(folder, data_format="hdf5", episodes=EPISODES, as_dict=False):
    def box(*shape):
        return gymnasium.spaces.Box(-np.inf, np.inf, shape)

    def split(obs):  # not in sorted order
        return {"z": obs[:, 2:], "a": {"y": obs[:, 1:2], "x": obs[:, :1]}} if as_dict else obs

    nested = gymnasium.spaces.Dict([("z", box(1)), ("a", gymnasium.spaces.Dict([("y", box(1)), ("x", box(1))]))])
    folder.mkdir(parents=True, exist_ok=True)
    actions = gymnasium.spaces.Box(-2, 2, (2,))
    storage = MinariStorage.new(folder / "data", nested if as_dict else box(3), actions, data_format=data_format)
    storage.update_episodes(
        EpisodeBuffer(
            observations=split(e["obs"]),
            actions=e["action"],
            rewards=e["reward"],
            terminations=e["terminated"],
            truncations=e["truncated"],
        )
        for e in episodes
    )
    return folder
