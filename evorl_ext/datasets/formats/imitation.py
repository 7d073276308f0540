"""The imitation library's npz, and its Hugging Face datasets. Their `infos` is pickled, and is never read."""

import json
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from evorl_ext.datasets import arrow
from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.columns import Columns
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.log import Episode, Log, from_episodes
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

STATE = "state.json"
COLUMNS = ("obs", "acts", "rews", "terminal")


def matches(columns: Columns) -> bool:
    return "indices" in columns and "acts" in columns


def read(columns: Columns, options: ReadOptions) -> Log:
    cuts = columns.counts("indices")
    action, reward = columns.matrix("acts"), columns.vector("rews")
    lengths = np.diff(cuts, prepend=0, append=len(reward))
    if lengths.min() < 1:
        raise InputError(f"'indices' must rise, and stay within the {len(reward):,} steps.")
    obs = columns.matrix("obs", extra_rows=len(lengths))
    terminal = columns.alone().flags("terminal")
    if len(terminal) != len(lengths):
        raise InputError(f"'terminal' has {len(terminal):,} rows, but 'indices' cuts {len(lengths):,} episodes.")
    parts = zip(
        np.split(obs, cuts + np.arange(1, len(lengths))),
        np.split(action, cuts),
        np.split(reward, cuts),
        terminal,
        strict=True,
    )
    about = About("imitation", "'indices'", columns.holds_integers("acts"), obs_spec=columns.spec("obs", None))
    return _log([Episode(o[:-1], a, r, end, o[1:]) for o, a, r, end in parts], about, options)


def read_folder(folder: Path, options: ReadOptions) -> Log:
    try:
        files = [Path(entry["filename"]).name for entry in json.loads((folder / STATE).read_bytes())["_data_files"]]
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(f"{STATE} is cut off or damaged; get a whole copy. Reading it gave: {error!r}") from None
    return read_files([folder / name for name in files], options)


def read_files(paths: Collection[Path], options: ReadOptions) -> Log:
    """Arrow or Parquet, with a row per episode."""
    budget, episodes, discrete = Budget(), list[Episode](), False
    for path in paths:
        for row in _rows(arrow.read_table(path, budget, lambda names: [name for name in COLUMNS if name in names])):
            own = Columns(row, budget, f"episode {len(episodes)}/")
            action, reward, discrete = own.matrix("acts"), own.vector("rews"), own.holds_integers("acts")
            episodes.append(Episode.of(own.with_final_obs("obs", None), action, reward, own.switch("terminal")))
    return _log(episodes, About("imitation", "the file's own episodes", discrete), options)


def _rows(table: Any) -> Iterator[dict[str, Any]]:
    if missing := [name for name in COLUMNS if name not in table.column_names]:
        raise InputError(f"this is a Hugging Face dataset, but not imitation's with rewards: it has no '{missing[0]}'.")
    for row in range(len(table)):
        cells = {name: getattr(table[name][row], "values", None) for name in COLUMNS[:3]}
        if blank := [name for name, values in cells.items() if values is None]:
            raise InputError(f"'{blank[0]}' holds no list in row {row} (from 0), and each row must be an episode.")
        arrays = {name: arrow.to_numpy(values, name) for name, values in cells.items()}
        yield arrays | {"terminal": np.array(table["terminal"][row].as_py() is True)}


def _log(episodes: list[Episode], about: About, options: ReadOptions) -> Log:
    """The format marks time limits as terminal, so the only sign of one is a shared greatest length."""
    most = max((len(episode.reward) for episode in episodes), default=0)
    longest = sum(episode.terminated and len(episode.reward) == most for episode in episodes)
    if options.time_limit is None and longest > 1:
        episodes = [own._replace(terminated=own.terminated and len(own.reward) < most) for own in episodes]
        warning = (
            f"{longest:,} episodes are marked terminal at the same {most} steps, and are read as time "
            f"limits, as with data.time_limit={most}. If they did terminate, set a larger one."
        )
        about = replace(about, warnings=(warning,))
    return from_episodes(episodes, about)
