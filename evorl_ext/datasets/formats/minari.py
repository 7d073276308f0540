"""Minari, in HDF5, Arrow or Parquet. Its own reader imports code that a spec names, and splits long episodes."""

import contextlib
import io
import json
import math
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from evorl_ext.datasets import arrow
from evorl_ext.datasets.arrays import Arrays, open_hdf5
from evorl_ext.datasets.budget import Budget, refusing_damage
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.log import Episode, Log, from_episodes
from evorl_ext.datasets.rules import Options
from evorl_ext.errors import InputError, import_extra
from evorl_ext.spaces import Box, ObsSpec, Part

Space = Mapping[str, Any]  # a Gymnasium space, as Minari's JSON has it

METADATA, HDF5 = "metadata.json", "main_data.hdf5"
FLATTENED_KEYS = "evorl_ext_obs_keys"  # where `data collect` records the order of a dict that it flattened
FLATTENED_SPEC = "evorl_ext_obs_spec"  # and the shapes of its parts
_WRONG_SHAPE = (TypeError, AttributeError, OverflowError, RecursionError)  # what JSON of another shape gives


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


def matches(arrays: Arrays) -> bool:
    return bool(arrays.numbered("episode_"))


def read_folder(folder: Path, options: Options) -> Log:
    folder = folder / "data" if (folder / "data").is_dir() else folder
    if (folder / HDF5).is_file():
        with open_hdf5(folder / HDF5) as store:
            return read_hdf5(Arrays(store), options, folder)
    if not (folder / METADATA).is_file():
        inside = next(folder.glob(f"*/**/data/{METADATA}"), None)
        hint = f"Did you mean {inside.parent.parent}?" if inside else "Name a dataset's own folder, or a file."
        raise InputError(f"this folder is not a Minari dataset. {hint}")
    return _read(_arrow_episodes(folder), _metadata(folder), options, padding=1)


def read_hdf5(arrays: Arrays, options: Options, folder: Path) -> Log:
    # Before Minari 0.5, the metadata was in the file's attributes.
    metadata = _metadata(folder) if (folder / METADATA).is_file() else dict(getattr(arrays.store, "attrs", {}))
    return _read(map(arrays.group, arrays.numbered("episode_")), metadata, options, padding=0)


def _metadata(folder: Path) -> dict[str, Any]:
    with refusing_damage(METADATA, ValueError, TypeError):
        return dict(json.loads((folder / METADATA).read_bytes()))


def _arrow_episodes(folder: Path) -> Iterator[Arrays]:
    budget, names = Budget(), ["observations", "actions", "rewards", "terminations"]
    for episode in sorted((p for p in folder.iterdir() if p.name.isdecimal()), key=lambda p: int(p.name)):
        parts = sorted(episode.glob("part-*"), key=lambda part: (len(part.name), part.name))
        if not parts:
            raise InputError(f"episode {episode.name} has no data file; get a whole copy.")
        table = import_extra("pyarrow", "arrow").concat_tables(arrow.read_table(part, budget, names) for part in parts)
        store = {name: arrow.to_numpy(table[name], name) for name in names if name in table.column_names}
        yield Arrays(store, prefix=f"{episode.name}/")


def _read(groups: Iterator[Arrays], metadata: dict[str, Any], options: Options, padding: int) -> Log:
    """`padding` is the rows after the last step in all but the observations."""
    with refusing_damage("its metadata", ValueError, KeyError, *_WRONG_SHAPE):
        facts, space = _facts(metadata, options), _json(metadata, "observation_space")
        action_paths = [f"actions/{path}" for path, _ in _leaves(_json(metadata, "action_space")) if path]
        declared = int(metadata.get("total_episodes", 0))

    episodes: list[Episode] = []
    entries = None
    for group in groups:
        reward = group.vector("rewards", padding)
        steps, stored = len(reward) - padding, group.node("observations")
        with refusing_damage("its metadata", *_WRONG_SHAPE):
            seen = group.holding("observations", _restored(stored, space))
        if not episodes:
            entries = seen.entries("observations", options.obs_keys)
            facts["obs_spec"] = seen.spec("observations", entries)
            if options.rules.reads_declared_spaces:
                facts["obs_spec"] = _with_categories(facts["obs_spec"], space)
        obs = seen.with_final_obs("observations", entries)
        action = np.hstack([group.matrix(_stored_path(group, path), padding) for path in action_paths or ["actions"]])
        terminated = bool(group.flags("terminations", padding)[steps - 1])
        if "discrete" not in facts:
            facts["discrete"] = group.holds_integers("actions")
        if facts.get("action_options"):
            _check_options(action[:steps], facts["action_options"])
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


def _stored_path(group: Arrays, path: str) -> str:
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


def _facts(metadata: Mapping[str, Any], options: Options) -> dict[str, Any]:
    facts: dict[str, Any] = {"flattened_spec": ObsSpec.from_json(_json(metadata, FLATTENED_SPEC) or None)}
    actions = _json(metadata, "action_space")
    if actions:
        facts |= _action_facts(actions)
    if not options.rules.reads_declared_spaces:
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


def _leaves(space: Space, path: str = "") -> Iterator[tuple[str, Space]]:
    """The simple spaces within it, by the paths under which their arrays are stored."""
    inner = space.get("subspaces")
    if inner is None:
        yield path, space
        return
    named = sorted(inner.items()) if isinstance(inner, Mapping) else [(f"_index_{i}", s) for i, s in enumerate(inner)]
    for name, subspace in named:
        yield from _leaves(subspace, f"{path}/{name}" if path else name)


def _with_categories(spec: ObsSpec, space: Space) -> ObsSpec:
    """With each part that is declared discrete marked as a category."""
    declared = {path.replace("_index_", ""): leaf for path, leaf in _leaves(space)}
    parts = []
    for part in spec.parts:
        leaf = declared.get(part.name, {})
        if leaf.get("type") in ("Discrete", "MultiDiscrete"):
            part = Part.of_categories(part.name, part.shape, *_options(leaf))
        parts.append(part)
    return ObsSpec(tuple(parts))


def _action_facts(space: Space) -> dict[str, Any]:
    """The fields of `About` that describe actions. The parts of a tuple or a dict are joined in one vector."""
    parts = [leaf for _, leaf in _leaves(space)]
    kinds = {part["type"] for part in parts}
    if kinds == {"Box"}:
        low, high = (np.concatenate([np.ravel(part[end]) for part in parts]) for end in ("low", "high"))
        if not np.isfinite([low, high]).all():
            return {"discrete": False}
        box = Box.within(low, high, np.result_type(*(part["dtype"] for part in parts)))
        return {"discrete": False, "action_bounds": (box.low, box.high), "action_dtype": box.dtype}
    if not kinds <= {"Discrete", "MultiDiscrete", "MultiBinary"}:
        raise InputError(f"its actions hold {' and '.join(sorted(kinds))}. They must be all amounts, or all choices.")
    if "subspaces" in space:
        counts, start = np.hstack([np.reshape(_options(part), (2, -1)) for part in parts])
    else:
        counts, start = _options(space)
    return {"discrete": True, "action_options": {"counts": counts.tolist(), "start": start.tolist()}}


def _check_options(action: np.ndarray, declared: Mapping[str, Any]) -> None:
    start, counts = np.ravel(declared["start"]), np.ravel(declared["counts"])
    if action.shape[1] != len(counts):
        raise InputError(f"its actions have size {action.shape[1]}, and its metadata declares {len(counts)}.")
    if (outside := (action < start) | (action >= start + counts) | (action % 1 != 0)).any():
        raise InputError(f"it holds the action {action[outside][0]:g}, which is not in the space that it declares.")


def _options(space: Space) -> tuple[np.ndarray, np.ndarray]:
    """How many options each entry has, and its first."""
    if space["type"] == "MultiBinary":
        counts = np.full(space["n"], 2)
    else:
        counts = np.asarray(space["n" if space["type"] == "Discrete" else "nvec"], np.int64)
    return counts, np.broadcast_to(np.asarray(space.get("start", 0), np.int64), counts.shape)


class _Images:
    """An array of images, which Minari may store flattened or as JPEG. They are decoded when it is read."""

    def __init__(self, stored: Any, shape: tuple[int, ...], dtype: str) -> None:
        self._stored, self.shape, self.dtype = stored, (*stored.shape[:1], *shape), np.dtype(dtype)

    def __getitem__(self, _: tuple[()]) -> np.ndarray:
        rows = self._stored[()]
        if rows.dtype.kind != "O" and rows.size == math.prod(self.shape):
            return rows.reshape(self.shape)
        images = np.empty(self.shape, self.dtype)
        for i, row in enumerate(rows):
            try:
                with Image.open(io.BytesIO(bytes(row)), formats=["JPEG"]) as image:
                    if image.size[::-1] != self.shape[1:3]:
                        raise ValueError(f"its size is {image.size[::-1]}")
                    images[i] = np.asarray(image).reshape(self.shape[1:])
            except (OSError, ValueError, TypeError, Image.DecompressionBombError) as error:
                raise InputError(f"image {i} is not a JPEG of shape {self.shape[1:]}: {error}") from None
        return images


def _restored(node: Any, space: Mapping[str, Any]) -> Any:
    """Stored observations, with each image in the shape that its `space` declares."""
    if isinstance(node, Mapping):
        subspaces = space.get("subspaces") or {}
        if not isinstance(subspaces, Mapping):  # a tuple, whose entries HDF5 and Arrow name differently
            subspaces = {f"{prefix}{i}": entry for i, entry in enumerate(subspaces) for prefix in ("", "_index_")}
        return {name: _restored(node[name], subspaces.get(name, {})) for name in node}
    part = Part.of("", space.get("shape", ()), space.get("dtype"))
    return _Images(node, part.shape, part.dtype) if part.is_image else node
