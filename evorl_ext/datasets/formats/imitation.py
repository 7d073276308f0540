"""The imitation library's npz, and its Hugging Face datasets. Their `infos` is pickled, and is never read."""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evorl_ext.datasets import arrow
from evorl_ext.datasets.arrays import Arrays
from evorl_ext.datasets.budget import Budget, refusing_damage
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.log import Episode, Log, from_episodes
from evorl_ext.datasets.rules import Options
from evorl_ext.errors import InputError

STATE = "state.json"
COLUMNS = ("obs", "acts", "rews", "terminal")


def matches(arrays: Arrays) -> bool:
    return "indices" in arrays and "acts" in arrays


def read(arrays: Arrays, options: Options) -> Log:
    cuts = arrays.counts("indices")
    action, reward = arrays.matrix("acts"), arrays.vector("rews")
    lengths = np.diff(cuts, prepend=0, append=len(reward))
    if lengths.min() < 1:
        raise InputError(f"'indices' must rise, and stay within the {len(reward):,} steps.")
    obs = arrays.matrix("obs", extra_rows=len(lengths))
    terminal = arrays.alone().flags("terminal")
    if len(terminal) != len(lengths):
        raise InputError(f"'terminal' has {len(terminal):,} rows, but 'indices' cuts {len(lengths):,} episodes.")
    obs_parts = np.split(obs, cuts + np.arange(1, len(lengths)))
    episodes = list(map(Episode.of, obs_parts, np.split(action, cuts), np.split(reward, cuts), terminal))
    about = About("imitation", "'indices'", arrays.holds_integers("acts"), obs_spec=arrays.spec("obs", None))
    return _log(episodes, about, options)


def matches_table(path: Path) -> bool:
    """Whether a Parquet or Arrow file has a row per episode, and not one per step."""
    schema = arrow.schema(path)
    return all(schema.names.count(name) == 1 and arrow.is_list(schema.field(name).type) for name in ("rews", "acts"))


def read_folder(folder: Path, options: Options) -> Log:
    with refusing_damage(STATE, ValueError, TypeError, KeyError):
        files = [Path(entry["filename"]).name for entry in json.loads((folder / STATE).read_bytes())["_data_files"]]
    return read_files([folder / name for name in files], options)


def read_files(paths: Collection[Path], options: Options) -> Log:
    """Arrow or Parquet, with a row per episode."""
    budget, episodes, discrete = Budget(), list[Episode](), False
    for path in paths:
        for row in _rows(arrow.read_table(path, budget, COLUMNS)):
            arrays = Arrays(row, budget, f"episode {len(episodes)}/")
            action, reward, discrete = arrays.matrix("acts"), arrays.vector("rews"), arrays.holds_integers("acts")
            episodes.append(Episode.of(arrays.with_final_obs("obs", None), action, reward, arrays.switch("terminal")))
    return _log(episodes, About("imitation", "the file's own episodes", discrete), options)


def _rows(table: Any) -> Iterator[dict[str, Any]]:
    if missing := [name for name in COLUMNS if name not in table.column_names]:
        raise InputError(f"this is a Hugging Face dataset, but not imitation's with rewards: it has no '{missing[0]}'.")
    for row in range(len(table)):
        cells = {name: getattr(table[name][row], "values", None) for name in COLUMNS[:3]}
        if blank := [name for name, values in cells.items() if values is None]:
            raise InputError(f"'{blank[0]}' holds no list in row {row} (from 0), and each row must be an episode.")
        store = {name: arrow.to_numpy(values, name) for name, values in cells.items()}
        yield store | {"terminal": np.array(table["terminal"][row].as_py() is True)}


def _log(episodes: list[Episode], about: About, options: Options) -> Log:
    """The format marks time limits as terminal, so the only sign of one is a shared greatest length."""
    most = max((len(episode.reward) for episode in episodes), default=0)
    longest = sum(episode.terminated and len(episode.reward) == most for episode in episodes)
    if options.time_limit is None and longest > 1:
        episodes = [each._replace(terminated=False) if len(each.reward) == most else each for each in episodes]
        warning = (
            f"{longest:,} episodes are marked terminal at the same {most} steps, and are read as time "
            f"limits, as with data.time_limit={most}. If they did terminate, set a larger one."
        )
        about = replace(about, warnings=(warning,))
    return from_episodes(episodes, about)
