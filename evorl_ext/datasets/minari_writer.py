"""Writes episodes as a Minari dataset, through the minari package."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from evorl_ext.datasets.log import Episode
from evorl_ext.errors import InputError, import_extra
from evorl_ext.spaces import Actions, Box, Discrete


def is_id(name: str) -> bool:
    """By Minari's own rule. One folder that breaks it stops Minari from listing any."""
    found = import_extra("minari.dataset.minari_dataset", "minari").DATASET_ID_RE.fullmatch(name)
    return bool(found and found["version"])


def check_target(folder: Path) -> None:
    """Fail now, rather than after collecting."""
    import_extra("minari", "minari")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists, and is never overwritten. Choose another place.")
    if not next(parent for parent in folder.absolute().parents if parent.exists()).is_dir():
        raise InputError(f"{folder} cannot be made, as a file is in its path.")


def write_minari(
    folder: Path,
    dataset_id: str | None,
    episodes: list[Episode],
    actions: Actions,
    env_spec: Any,
    about: dict[str, Any],
) -> None:
    """`about` is metadata. It is written whole or not at all."""
    minari, spaces = import_extra("minari", "minari"), import_extra("gymnasium.spaces", "minari")
    storage = import_extra("minari.dataset.minari_storage", "minari").MinariStorage
    buffer = import_extra("minari.data_collector", "minari").EpisodeBuffer

    if isinstance(actions, Box):
        space = spaces.Box(actions.low.astype(actions.dtype), actions.high.astype(actions.dtype), dtype=actions.dtype)
    elif isinstance(actions, Discrete):
        space = spaces.Discrete(actions.size, start=actions.start)
    else:
        space = spaces.MultiDiscrete(np.reshape(actions.counts, actions.shape), start=actions.start)

    def as_buffer(episode: Episode) -> Any:
        assert episode.next_obs is not None
        last = np.arange(len(episode.reward)) == len(episode.reward) - 1
        return buffer(
            observations=np.concatenate([episode.obs, episode.next_obs[-1:]]),
            actions=episode.action.reshape(-1, *space.shape).astype(space.dtype),
            rewards=episode.reward,
            terminations=last & episode.terminated,
            truncations=last & (not episode.terminated),
        )

    try:
        if env_spec is not None:
            env_spec.to_json()
    except ValueError:  # registered by a class, not by a name
        env_spec = None
    folder = folder.absolute()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial-") as scratch:
        data = Path(scratch) / "dataset" / "data"
        data.parent.mkdir()
        store = storage.new(
            data,
            observation_space=spaces.Box(-np.inf, np.inf, episodes[0].obs.shape[1:], np.float32),
            action_space=space,
            env_spec=env_spec,
            data_format="hdf5",
        )
        store.update_episodes(map(as_buffer, episodes))
        name = dataset_id or (folder.name if is_id(folder.name) else "collected-v0")
        store.update_metadata({"dataset_id": name, "minari_version": minari.__version__} | about)
        data.parent.rename(folder)
