"""A table's named, typed columns, and how they are built from its cells."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from evorl_ext.datasets import arrow
from evorl_ext.datasets.dataset import About
from evorl_ext.datasets.roles import Roles, columns_in
from evorl_ext.datasets.rules import Options
from evorl_ext.datasets.tables.cells import FAILED, WORDS, NumberReader, is_word
from evorl_ext.datasets.tables.sources import Where
from evorl_ext.errors import InputError
from evorl_ext.labels import Label, Labels, category_of

_MOST_CATEGORIES = 100
_MOST_CHOICES, _FEW_CHOICES = 32, 5


class Column(NamedTuple):
    values: np.ndarray  # (row, entry): numbers, or indices of `words`; NaN where a cell is blank or failed
    words: tuple[str, ...] = ()


class Matrix(NamedTuple):
    values: np.ndarray  # (row, entry), as float32
    labels: tuple[Label, ...]  # of each column; there are none if any column holds lists


@dataclass
class Columns:
    """In the file's order. Whoever turns them into a log may change them, and empty them to save memory."""

    format: str
    names: list[str]  # those that are listed as unused unless they have a role
    roles: Roles
    by_name: dict[str, Column]
    units: dict[str, str]
    suspects: Mapping[str, Any]  # the first cells of the columns that `markers` checks
    where: Where
    warnings: list[str]
    episode: np.ndarray | None = None  # a number for each row; -1 where it is blank
    times: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.by_name[self.roles["obs"][0]].values)

    def blank(self, name: str) -> np.ndarray:
        return np.isnan(self.by_name[name].values).any(axis=1)

    def stacked(self, role: str) -> np.ndarray:
        return np.hstack([self.by_name[name].values for name in self.roles[role]])

    def scalar(self, role: str) -> np.ndarray:
        name = self.roles[role][0]
        values, words = self.by_name[name]
        if words or values.shape[1] != 1:
            raise InputError(f"column '{name}' must have one number in each row. If it is no {role}, set data.columns.")
        return values[:, 0]

    def info(self, rows: np.ndarray) -> np.ndarray | None:
        """Those rows of the other columns that a run's formulas name."""
        for name in self.roles.get("info", ()):
            if self.by_name[name].words or self.by_name[name].values.shape[1] != 1:
                raise InputError(
                    f"column '{name}' is named in a term or a limit, and must have one number in each row."
                )
        return self.stacked("info")[rows].astype(np.float32) if "info" in self.roles else None

    def matrix(self, role: str, rows: np.ndarray) -> Matrix:
        """Those rows of a role's columns. Text is one-hot in an observation, and a choice in an action."""
        parts, labels = [], []
        for name in self.roles[role]:
            values, words = self.by_name[name]
            values = values[rows].astype(np.float32, copy=False)
            if words:
                seen = sorted(np.flatnonzero(np.bincount(values[:, 0].astype(np.int32))), key=words.__getitem__)
                if len(seen) > _MOST_CATEGORIES or role == "next_obs":
                    raise InputError(
                        f"column '{name}' holds {len(seen):,} different texts, such as '{words[seen[0]][:40]}'. "
                        f"Categories can be up to {_MOST_CATEGORIES}, and not in next_obs. Leave it out."
                    )
                labels.append(Label(name, categories=tuple(words[code] for code in seen)))
                one_hot = values == np.array(seen, np.float32)
                values = one_hot.argmax(axis=1)[:, None] if role == "action" else one_hot
            elif values.shape[1] == 1:
                labels.append(Label.of(name, values, self.units.get(name)))
            parts.append(values)
        return Matrix(np.hstack(parts, dtype=np.float32), tuple(labels) if len(labels) == len(parts) else ())

    def stored_next_obs(self, rows: np.ndarray, obs: Matrix) -> np.ndarray:
        next_obs = self.matrix("next_obs", rows).values
        if next_obs.shape != obs.values.shape:
            raise InputError(
                "the observation and next observation columns differ in number. Set data.columns.next_obs."
            )
        return next_obs

    def drop_guess(self, role: str) -> None:
        """For a column that is called the step or the episode, and whose values are not those of one."""
        (name,) = self.roles.pop(role)
        self.warnings.append(
            f"Column '{name}' is left out: its values are not those of {'a' if role == 'step' else 'an'} {role} "
            f"number. If it is one, set data.columns.{role}={name}."
        )

    def about(self, obs: Matrix, action: Matrix, cut_by: list[str], options: Options) -> About:
        are_text = [bool(label.categories) for label in action.labels]
        if any(are_text) and not all(are_text):
            raise InputError("its actions are partly text and partly amounts. Choose one kind in data.columns.action.")
        discrete = any(are_text) or self._are_choices(action.values, options)
        used = set(columns_in(self.roles))
        return About(
            self.format,
            " and ".join(cut_by),
            discrete,
            columns=self.roles | {"unused": [name for name in self.names if name.strip() and name not in used]},
            warnings=tuple(self.warnings),
            labels=Labels(obs.labels, action.labels) if obs.labels and action.labels else None,
        )

    def _are_choices(self, action: np.ndarray, options: Options) -> bool:
        """Whether it is one column of small whole numbers that count from 0 or 1, or are few. A valve's are amounts."""
        if action.shape[1] != 1 or action.min() < 0 or (action != np.round(action)).any():
            return False
        if action.min() > 1 and np.ptp(action) >= _FEW_CHOICES:
            return False
        if action.max() > _MOST_CHOICES and options.discrete is None:
            self.warnings.append(
                f"The actions are whole numbers up to {action.max():g}, and are read as amounts. "
                "If they are choices, set data.discrete=true."
            )
        return bool(action.max() <= _MOST_CHOICES)


def with_blanks_unset(role: str, flag: np.ndarray) -> np.ndarray:
    """A time limit is often logged only at an episode's end. Any flag may be written only where it is set."""
    is_sparse = role == "truncated" or ((flag == 1).any() and not (flag == 0).any())
    return np.where(np.isnan(flag), 0, flag) if is_sparse else flag


def summary_warning(arrays: list[np.ndarray], flags: list[np.ndarray], where: Where) -> str | None:
    """A warning, if the last row of the `arrays` is the sums or the means of the others. `flags` end episodes."""
    entries = [entry for array in arrays for entry in array.T]
    last_row = len(entries[0]) - 1
    # In a short log, such numbers can come about by chance.
    if last_row < 2 or not (last_row >= 10 or any(flag[-2, 0] == 1 for flag in flags)):
        return None
    with np.errstate(all="ignore"):
        last = np.array([entry[-1] for entry in entries])
        sums = np.array([np.nansum(entry[:-1]) for entry in entries])
        counts = np.array([np.isfinite(entry[:-1]).sum() for entry in entries])
        varying = sum(entry[0] != entry[-1] != entry[-2] for entry in entries)
        if np.count_nonzero(last) > 1 and np.allclose(last, sums, rtol=1e-3, atol=1e-4):
            summary = "sums"
        elif varying > 2 and np.allclose(last, sums / counts, rtol=1e-6, atol=1e-9):
            summary = "means"
        else:
            return None
    return f"The last row, {where(last_row)}, holds the {summary} of the others, and is left out."


def as_numbers(cells: pd.Series, name: str) -> np.ndarray:
    """Numbers, or lists of them, as (row, entry). A blank is NaN."""
    if cells.dtype.kind in "fiub":
        return cells.to_numpy(np.float64, na_value=np.nan)[:, None]
    if isinstance(cells.dtype, pd.ArrowDtype) and arrow.is_list(cells.dtype.pyarrow_dtype):
        return arrow.to_numpy(cells.array.__arrow_array__(), name).astype(np.float64)
    known = cells.notna().to_numpy()
    try:
        values = np.array(cells[known].tolist())
    except ValueError:
        raise InputError(f"column '{name}' holds lists of different lengths. Give all the same length.") from None
    if values.dtype.kind not in "fiub":
        raise InputError(f"column '{name}' holds {pd.api.types.infer_dtype(cells)} values, not numbers. Convert it.")
    whole = np.full((len(cells), values[:1].size or 1), np.nan)
    whole[known] = values.reshape(-1, whole.shape[1])
    return whole


class ColumnBuilder:
    """Takes a column a chunk at a time. A word among numbers becomes NaN, and a column of words has categories."""

    def __init__(self, name: str, reader: NumberReader, dtype: type) -> None:
        self._name, self._reader, self._dtype = name, reader, dtype
        self._numbers: list[np.ndarray] = []
        self._codes: list[np.ndarray] = []  # of each cell's word, or -1
        self.words: dict[str, int] = {}

    def add(self, cells: pd.Series, where: Where) -> None:
        codes = np.broadcast_to(np.int32(-1), len(cells))  # takes no memory
        if cells.dtype.kind in "fiub" or _holds_lists(cells):
            numbers = as_numbers(cells, self._name)
        else:
            index, distinct = pd.factorize(cells)
            numbers, word_codes = self._read_distinct(distinct, lambda at: where(int((index == at).argmax())))
            numbers = numbers[index]
            if word_codes.max() >= 0:
                codes = word_codes[index]
        with np.errstate(over="ignore"):
            numbers = numbers.astype(self._dtype)
        numbers[np.isinf(numbers)] = np.nan
        self._numbers.append(numbers)
        self._codes.append(codes)

    def _read_distinct(self, distinct: Any, where: Where) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and the word's code of each distinct cell, and then of a blank."""
        texts = pd.Series(np.asarray(distinct, object)).astype(str).str.strip()
        with_points = texts.str.replace(".", "?").str.replace(",", ".") if self._reader.mark == "," else texts
        plain = pd.to_numeric(with_points, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        codes, others = np.full(len(texts) + 1, -1, np.int32), {}
        for at, cell in texts[np.isnan(plain) & (texts != "")].items():
            if is_word(cell, self._reader.rules) or cell.lower() in (*WORDS, "nan"):
                codes[at] = self.words.setdefault(cell, len(self.words))
            else:
                others[at] = self._reader.cell(self._name, cell, partial(where, at))
        numbers = np.full((len(codes), max(map(len, others.values()), default=1)), np.nan)
        numbers[:-1, 0] = plain
        for at, entries in others.items():
            numbers[at, : len(entries)] = entries
        return numbers, codes

    def finish(self, compared_with: Collection[str] = ()) -> Column:
        """Settles whether it is text. A word that an expression compares with is neither a failure nor an amount."""
        width = max(part.shape[1] for part in self._numbers)
        for at, part in enumerate(self._numbers):
            self._numbers[at] = np.pad(part, ((0, 0), (0, width - part.shape[1])), constant_values=np.nan)
        values = np.concatenate(self._numbers)
        self._numbers.clear()
        if not self.words:
            return Column(values)
        codes, words, is_number = np.concatenate(self._codes), list(self.words), ~np.isnan(values[:, 0])
        self._codes.clear()
        failures = FAILED - {word.lower() for word in compared_with}
        labels = [word for word in words if word.lower() not in failures and word != self._name]

        def with_words_as(numbers: list[float]) -> Column:
            np.copyto(values[:, 0], np.array([*numbers, np.nan], values.dtype)[codes], where=~is_number)
            return Column(values)

        if set(compared_with).isdisjoint(labels) and self._reader.find_unit(self._name, labels, values[is_number, 0]):
            return with_words_as([self._reader.amount(self._name, word) for word in words])
        rows_by_word = np.bincount(codes + 1, minlength=len(words) + 1)[1:]
        labelled_rows = sum(rows_by_word[self.words[word]] for word in labels)
        distinct = np.unique(values[is_number, 0])
        are_flags = all(word.lower() in WORDS for word in labels)
        if are_flags or labelled_rows < is_number.sum() or len(distinct) > max(len(labels), 10):
            flags = WORDS if np.isin(distinct, (0, 1)).all() else {}  # "No" among readings is no 0
            return with_words_as([flags.get(word.lower(), np.nan) for word in words])

        codes[is_number] = len(words) + np.searchsorted(distinct, values[is_number, 0])
        words += map(category_of, distinct)
        # Beside one other word, as in a column of Good and Bad, a failure is a category too. The last is for a blank.
        failed = np.array([word.lower() in failures and len(labels) + len(distinct) != 1 for word in words] + [True])
        if np.mean(codes < 0) > 0.5:  # as in a column of alarms, where a blank is none
            codes[codes < 0], failed[-1] = len(words), False
            words.append("")
        values[:, 0] = codes
        values[failed[codes]] = np.nan
        return Column(values[:, :1], tuple(words))


class IdBuilder:
    """Numbers a column's different cells, in order. They are compared as text, so 1.1 is not 1.10."""

    def __init__(self) -> None:
        self._codes, self._parts = {"": -1}, list[np.ndarray]()

    def add(self, cells: pd.Series) -> None:
        index, distinct = cells.factorize()
        codes = [self._codes.setdefault(str(cell).strip(), len(self._codes)) for cell in distinct]
        self._parts.append(np.array([*codes, -1], np.int32)[index])

    def finish(self) -> np.ndarray:
        """-1 where a cell is blank."""
        ranks = np.full(len(self._codes) + 1, -1, np.int32)
        ordered = sorted(filter(None, self._codes), key=lambda name: (len(name), name))
        ranks[[self._codes[name] for name in ordered]] = np.arange(len(ordered))
        return np.asarray(ranks[np.concatenate(self._parts)])


def _holds_lists(cells: pd.Series) -> bool:
    return cells.dtype == object and any(isinstance(cell, list | tuple | np.ndarray) for cell in cells.dropna()[:1])
