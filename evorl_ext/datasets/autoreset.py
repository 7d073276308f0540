"""Rows that a vector environment spent on a reset.

By default, Gymnasium's resets in the step after an episode's end. A log of it then has a row whose observation is the
final one, whose action is ignored and whose reward is 0.
"""

from dataclasses import replace

import numpy as np

from evorl_ext.datasets.continuity import Continuity, Verdict
from evorl_ext.datasets.log import Log

_LOOKED_AT = 2**17  # rows


def without_reset_rows(log: Log) -> Log:
    """Each such row gives the step before it its next observation, and is no step itself."""
    flagged = log.ends if log.terminated is None else log.ends | log.terminated
    after_an_end = np.append(False, flagged[:-1])
    resets = after_an_end & (log.reward == 0) & ~np.append(False, (flagged & after_an_end)[:-1])
    if resets.sum() < 3 or resets.sum() < 0.6 * after_an_end.sum():
        return log
    last_steps, first = np.roll(resets, -1), slice(_LOOKED_AT)
    continuity = Continuity(log.obs[first], ~(flagged | resets)[first])
    if continuity.after(resets[first]) != Verdict.JUMPS or continuity.after(last_steps[first]) == Verdict.JUMPS:
        return log

    ends, next_obs, known = log.ends | last_steps, log.next_obs, log.next_known
    if next_obs is None:
        next_obs, known = np.roll(log.obs, -1, axis=0), ~ends | last_steps
        known[-1] = False
    note = f"{resets.sum():,} rows were spent on resets, as in Gymnasium's vector environments, and are no steps."
    warnings = (*(text for text in log.about.warnings if "data.terminals_reset" not in text), note)
    steps = ~resets
    return replace(
        log,
        obs=log.obs[steps],
        action=log.action[steps],
        reward=log.reward[steps],
        ends=ends[steps],
        terminated=None if log.terminated is None else log.terminated[steps],
        about=replace(log.about, warnings=warnings),
        next_obs=next_obs[steps],
        next_known=None if known is None else known[steps],
    )
