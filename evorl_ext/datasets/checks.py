"""Refuses a log, of any format, whose values show that it cannot be learned from as it stands."""

import numpy as np

from evorl_ext.datasets import failures
from evorl_ext.datasets.continuity import has_hidden_order, interleaving
from evorl_ext.datasets.log import Log, links
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

_ROWS_AT_ONCE = 256


def check_order(log: Log, options: ReadOptions) -> None:
    """Next observations or timestamps vouch for the order. Otherwise the observations must not belie it."""
    if options.in_order or log.next_obs is not None or "period" in log.about.timing:
        return
    ends = ~links(log, options)
    if count := interleaving(log.obs, ends):
        sign = f"each row is far more like the one {count} before it than like the last, as when {count}"
    elif has_hidden_order(log.obs, ends):
        sign = "each row is far more like some row near it than like the next, as when several"
    else:
        return
    raise InputError(
        f"{sign} environments take turns. If they do, name their column in data.columns.episode, or store their rows "
        "one after another. If the rows do follow each other, set data.in_order=true."
    )


def check_readings(log: Log, options: ReadOptions) -> None:
    """A plant's log has dropped its failed readings already. In whole episodes, one is refused as a NaN would be."""
    if log.about.timing:
        return
    for role, values in (("obs", log.obs), ("next_obs", log.next_obs), ("action", log.action)):
        if values is None:
            continue
        columns = log.about.columns.get(role, [])
        for entry, (least, most) in enumerate(zip(*_ranges(values), strict=True)):
            if not failures.may_hold_a_code(float(least), float(most), options):
                continue
            name = f"column '{columns[entry]}'" if len(columns) == values.shape[1] else f"{role} entry {entry}"
            if codes := failures.failure_codes(name, values[:, entry], options):
                count = np.count_nonzero(failures.holds(values[:, entry], codes))
                mend = f"To drop them, set data.missing=[{failures.listed(codes)}]."
                raise InputError(
                    f"{name} holds {failures.listed(codes)} in {count:,} row(s), which looks like a failed reading. "
                    f"{mend if columns else 'Mend or remove them.'} If it is true, set data.missing=[]."
                )


def _ranges(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's least and greatest value. numpy is much quicker down a matrix whose rows are long."""
    width, whole = values.shape[1], len(values) // _ROWS_AT_ONCE * _ROWS_AT_ONCE
    if whole:
        folded = values[:whole].reshape(-1, _ROWS_AT_ONCE * width)
        values = np.concatenate([folded.min(axis=0), folded.max(axis=0), values[whole:].ravel()]).reshape(-1, width)
    return values.min(axis=0), values.max(axis=0)
