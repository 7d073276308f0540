"""Minari, in HDF5, Arrow or Parquet. Its own reader imports code that a spec names, and splits long episodes."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from evorl_ext.datasets import arrow
from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.columns import Columns
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.formats import minari_spaces
from evorl_ext.datasets.images import restored
from evorl_ext.datasets.log import Episode, Log, from_episodes
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.datasets.stores import open_hdf5
from evorl_ext.errors import InputError, import_extra
from evorl_ext.spaces import ObsSpec

METADATA, HDF5 = "metadata.json", "main_data.hdf5"
FLATTENED_KEYS = "evorl_ext_obs_keys"  # where `data collect` records the order of a dict that it flattened
FLATTENED_SPEC = "evorl_ext_obs_spec"  # and the shapes of its parts


def root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def locate(dataset_id: str) -> Path:
    """A dataset's folder, downloaded first if it is not on disk."""
    folder = root() / dataset_id
    if not (folder / "data").is_dir():
        try:
            minari = import_extra("minari", "minari")
            with contextlib.redirect_stdout(sys.stderr):
                minari.download_dataset(dataset_id)
        except Exception as error:  # whatever the network or the hub raises
            raise InputError(
                f"there is no such file, and no Minari dataset of that id in {root()}. Downloading it failed "
                f"({' '.join(str(error).split())[:200]}). Run: minari download {dataset_id}"
            ) from None
    return folder


def matches(columns: Columns) -> bool:
    return bool(columns.numbered("episode_"))


def read_folder(folder: Path, options: ReadOptions) -> Log:
    folder = folder / "data" if (folder / "data").is_dir() else folder
    if (folder / HDF5).is_file():
        with open_hdf5(folder / HDF5) as store:
            return read_hdf5(Columns(store), options, folder)
    if not (folder / METADATA).is_file():
        inside = next(folder.glob(f"*/**/data/{METADATA}"), None)
        hint = f"Did you mean {inside.parent.parent}?" if inside else "Name a dataset's own folder, or a file."
        raise InputError(f"this folder is not a Minari dataset. {hint}")
    return _read(_arrow_episodes(folder), _metadata(folder), options, padding=1)


def read_hdf5(columns: Columns, options: ReadOptions, folder: Path) -> Log:
    # Before Minari 0.5, the metadata was in the file's attributes.
    metadata = _metadata(folder) if (folder / METADATA).is_file() else dict(getattr(columns.store, "attrs", {}))
    return _read(map(columns.group, columns.numbered("episode_")), metadata, options, padding=0)


def _metadata(folder: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((folder / METADATA).read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{METADATA} is cut off or damaged; get a whole copy. Reading it gave: {error}") from None


def _arrow_episodes(folder: Path) -> Iterator[Columns]:
    budget, names = Budget(), ["observations", "actions", "rewards", "terminations"]
    for episode in sorted((p for p in folder.iterdir() if p.name.isdecimal()), key=lambda p: int(p.name)):
        parts = sorted(episode.glob("part-*"), key=lambda part: (len(part.name), part.name))
        if not parts:
            raise InputError(f"episode {episode.name} has no data file; get a whole copy.")
        table = import_extra("pyarrow", "arrow").concat_tables(
            arrow.read_table(part, budget, lambda _: names) for part in parts
        )
        store = {name: arrow.to_numpy(table[name], name) for name in names if name in table.column_names}
        yield Columns(store, prefix=f"{episode.name}/")


def _read(groups: Iterator[Columns], metadata: dict[str, Any], options: ReadOptions, padding: int) -> Log:
    """`padding` is the rows after the last step in all but the observations."""
    try:
        facts, space = _facts(metadata, options), _json(metadata, "observation_space")
        action_paths = [f"actions/{path}" for path, _ in minari_spaces.leaves(_json(metadata, "action_space")) if path]
        declared = int(metadata.get("total_episodes", 0))
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(f"its metadata is damaged; get a whole copy. Reading it gave: {error!r}") from None

    episodes: list[Episode] = []
    entries = None
    for group in groups:
        reward = group.vector("rewards", padding)
        steps, stored = len(reward) - padding, group.node("observations")
        try:
            seen = group.holding("observations", restored(stored, space))
        except (TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise InputError(f"its metadata is damaged; get a whole copy. Reading it gave: {error!r}") from None
        if not episodes:
            entries = seen.entries("observations", options.obs_keys)
            facts["obs_spec"] = seen.spec("observations", entries)
            if options.VERSION > 2:
                facts["obs_spec"] = minari_spaces.with_categories(facts["obs_spec"], space)
        obs = seen.with_final_obs("observations", entries)
        action = np.hstack([group.matrix(_stored_path(group, path), padding) for path in action_paths or ["actions"]])
        terminated = bool(group.flags("terminations", padding)[steps - 1])
        if "discrete" not in facts:
            facts["discrete"] = group.holds_integers("actions")
        if facts.get("action_options"):
            minari_spaces.check_options(action[:steps], facts["action_options"])
        episodes.append(Episode.of(obs, action[:steps], reward[:steps], terminated))
    if len(episodes) < declared:
        raise InputError(f"it has {len(episodes):,} episodes, but its metadata says {declared:,}; get a whole copy.")
    flattened = facts.pop("flattened", None)
    if flattened and options.obs_keys not in (None, flattened):
        raise InputError(f"its observations are stored flattened, as {', '.join(flattened)}. Unset data.obs_keys.")
    entries = entries or flattened
    if (spec := facts.pop("flattened_spec")) and episodes and spec.size == episodes[0].obs.shape[1]:
        facts["obs_spec"] = spec
    return from_episodes(episodes, About("minari", "the file's own episodes", obs_keys=entries, **facts))


def _stored_path(group: Columns, path: str) -> str:
    """HDF5 calls a tuple's entries `_index_0` and so on, and Arrow `0`."""
    stored = group.node("actions")
    for name in path.split("/")[1:]:
        if not isinstance(stored, Mapping) or name not in stored:
            return path.replace("_index_", "")
        stored = stored[name]
    return path


def _json(metadata: Mapping[str, Any], key: str) -> dict[str, Any]:
    value = metadata.get(key)
    return dict((json.loads(value) if isinstance(value, str | bytes) else value) or {})


def _facts(metadata: Mapping[str, Any], options: ReadOptions) -> dict[str, Any]:
    facts: dict[str, Any] = {"flattened_spec": ObsSpec.from_json(_json(metadata, FLATTENED_SPEC) or None)}
    actions = _json(metadata, "action_space")
    if actions:
        facts |= minari_spaces.action_facts(actions)
    if options.VERSION < 3:  # the options were those in the data, which a run's networks are shaped by
        facts.pop("action_options", None)
    # The spec's `entry_point` names code to import, so it is only compared with the registered one.
    if spec := _json(metadata, "eval_env_spec") or _json(metadata, "env_spec"):
        facts["env_id"], facts["env_kwargs"] = str(spec["id"]), dict(spec.get("kwargs") or {})
        facts["env_max_steps"] = int(spec.get("max_episode_steps") or 0) or None
        facts["env_class"] = str(spec.get("entry_point") or "").rpartition(":")[2] or None
        facts["env_wrappers"] = tuple(str(wrapper["name"]) for wrapper in spec.get("additional_wrappers") or ())
    if keys := metadata.get(FLATTENED_KEYS):
        facts["flattened"] = tuple(map(str, keys))
    worst, best = (metadata.get(f"ref_{end}_score") for end in ("min", "max"))
    if worst is not None and best is not None and float(worst) < float(best):
        facts["reference_scores"] = (float(worst), float(best))
    return facts
