"""Where a flat log's episodes end, from its flags and from jumps in its observations."""

from typing import NamedTuple

import numpy as np

from evorl_ext.datasets.log import jumps
from evorl_ext.datasets.options import ReadOptions

_SAMPLE = 2000  # rows
_RESET, _STEP = 3.0, 2.0  # in usual steps: a move past the first is a reset, and one below the second is none


class Ends(NamedTuple):
    ends: np.ndarray
    terminated: np.ndarray | None  # None where no flag says why episodes end
    warnings: tuple[str, ...] = ()


def find_ends(
    obs: np.ndarray,
    flags: dict[str, np.ndarray],
    marked: np.ndarray,
    marks_all: bool,
    options: ReadOptions,
) -> Ends:
    """`flags` may have `terminated`, `done` and `truncated`.

    `marked` is the ends that the format itself shows, and `marks_all` is whether it should show every one.
    """
    none = np.zeros(len(obs), bool)
    terminal, done, truncated = (flags.get(name, none) for name in ("terminated", "done", "truncated"))
    marked = marked | truncated
    terminated = terminal if "terminated" in flags else done & ~truncated if flags else None
    inner = (terminal | done) & ~marked
    inner[-1] = False
    every = marked | terminal | done
    if options.VERSION == 1 or options.terminals_reset or not inner.any():
        return Ends(every, terminated)
    if options.terminals_reset is not None:
        return Ends(marked, terminated)
    if not (passed := _without_a_reset(obs, inner, every, marked, marks_all)).any():
        return Ends(every, terminated)
    warning = (
        f"{passed.sum():,} terminal rows seem to have no reset after them, as when a flag marks every step at a goal. "
        "They stop the bootstrap, and end no episode. If each does end one, set data.terminals_reset=true."
    )
    return Ends(every & ~passed, terminated, (warning,))


def _without_a_reset(
    obs: np.ndarray, inner: np.ndarray, every: np.ndarray, marked: np.ndarray, marks_all: bool
) -> np.ndarray:
    """Those of the `inner` terminal rows after which the same episode goes on."""
    passed = np.zeros(len(obs), bool)
    if not marked[:-1].any():  # then nothing else would end an episode
        return passed
    scale = obs[:: len(obs) // _SAMPLE + 1].std(axis=0, dtype=np.float64)

    def move(rows: np.ndarray) -> float:
        at = np.flatnonzero(rows[:-1])
        at = at[:: len(at) // _SAMPLE + 1]
        moves = np.abs(obs[at + 1].astype(np.float64) - obs[at]) / np.where(scale > 0, scale, 1)
        return float(moves.mean()) if len(at) else np.nan

    usual, repeats = move(~every), inner & np.roll(every, -1)
    exits = inner & ~repeats
    # A flag that stays on is far likelier after a flag than after none. An episode of one step is not.
    after_flag, after_none = repeats.sum() / inner.sum(), (every[1:] & ~every[:-1]).sum() / max((~every).sum(), 1)
    stays_on = repeats.sum() > 1 and after_flag > max(1 / 3, 2 * after_none) and move(repeats) <= _RESET * usual
    if marks_all:
        return passed if move(inner) > _RESET * usual and not stays_on else inner
    on_a_clock = np.ptp(np.diff(np.flatnonzero(marked), prepend=-1)) <= 1
    smooth = move(marked) > _RESET * usual and move(exits) < _STEP * usual
    if smooth or (stays_on and on_a_clock and not move(exits) > _RESET * usual):
        return inner
    return repeats if stays_on else passed


def cut_at_jumps(ends: np.ndarray, obs: np.ndarray, next_obs: np.ndarray) -> bool:
    """Mark the time limits that a log left unflagged. If most rows jump, it is shuffled instead."""
    unflagged = jumps(obs, next_obs) & ~ends
    if not 0 < unflagged.mean() < 0.4:
        return False
    ends |= unflagged
    return True
