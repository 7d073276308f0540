"""The imitation library's npz. Its `infos` is a pickle, and is never read."""

import numpy as np

from evorl_ext.datasets.columns import Columns
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.log import Episode, Log, from_episodes
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError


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

    # The format marks time limits as terminal, so the only sign of one is a shared greatest length.
    warnings, longest = [], terminal & (lengths == lengths.max())
    if options.time_limit is None and longest.sum() > 1:
        terminal = terminal & ~longest
        warnings.append(
            f"{longest.sum():,} episodes are marked terminal at the same {lengths.max()} steps, and are read as time "
            f"limits, as with data.time_limit={lengths.max()}. If they did terminate, set a larger one."
        )
    parts = zip(
        np.split(obs, cuts + np.arange(1, len(lengths))),
        np.split(action, cuts),
        np.split(reward, cuts),
        terminal,
        strict=True,
    )
    about = About("imitation", "'indices'", columns.holds_integers("acts"), warnings=tuple(warnings))
    return from_episodes((Episode(o[:-1], a, r, end, o[1:]) for o, a, r, end in parts), about)
