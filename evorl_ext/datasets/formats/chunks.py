"""Gathers a long table's columns, a chunk of rows at a time. A cell that cannot be read becomes NaN."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from evorl_ext.datasets.formats import frame_cells
from evorl_ext.datasets.formats.numbers import WORDS, NumberReader, is_list, is_text
from evorl_ext.datasets.formats.units import quantity
from evorl_ext.labels import category_of

ROWS = 1 << 17
# What historians and spreadsheets write for a reading that failed.
FAILED = {"bad", "bad input", "bad data", "no data", "no sample", "i/o timeout", "comm fail", "calc failed", "error"}
FAILED |= {"#n/a", "#value!", "#div/0!", "#ref!", "#num!", "nan", "null", "n/a", "-", "--", "---", "?", "???"}


class Column(NamedTuple):
    values: np.ndarray  # numbers, or indices of `words`; NaN where a cell is blank or failed
    words: tuple[str, ...] = ()


class Gatherer:
    """Whether a column is text is settled once all of it is seen."""

    def __init__(self, name: str, reader: NumberReader, dtype: type) -> None:
        self._name, self._reader, self._dtype = name, reader, dtype
        self._numbers: list[np.ndarray] = []
        self._codes: list[np.ndarray | None] = []  # of each cell's word, or -1
        self._words: dict[str, int] = {}

    def add(self, cells: Any, where: Callable[[int], str]) -> None:
        """`cells` is a Series."""
        import pandas as pd

        codes = None
        if cells.dtype.kind in "fiub" or _holds_arrays(cells):
            numbers = frame_cells.numbers(cells, self._name)
        else:
            index, distinct = pd.factorize(cells)
            numbers, codes = self._read(distinct, lambda own: where(int((index == own).argmax())))
            numbers, codes = numbers[index], codes[index] if codes.max() >= 0 else None
        with np.errstate(over="ignore"):
            numbers = numbers.astype(self._dtype)
        numbers[np.isinf(numbers)] = np.nan
        self._numbers.append(numbers)
        self._codes.append(codes)

    def _read(self, distinct: Any, where: Callable[[int], str]) -> tuple[np.ndarray, np.ndarray]:
        """The numbers and the word of each distinct cell, and then of a blank."""
        import pandas as pd

        texts = pd.Series(np.asarray(distinct, object)).astype(str).str.strip()
        usual = texts.str.replace(".", "?").str.replace(",", ".") if self._reader.mark == "," else texts
        quick = pd.to_numeric(usual, errors="coerce").to_numpy(np.float64, na_value=np.nan)
        codes, odd = np.full(len(texts) + 1, -1, np.int32), {}
        for at, cell in texts[np.isnan(quick) & (texts != "")].items():
            is_word = is_text(cell) and not (self._reader.version > 2 and is_list(cell))
            if is_word or cell.lower() in (*WORDS, "nan"):
                codes[at] = self._words.setdefault(cell, len(self._words))
            else:
                odd[at] = self._reader.cell(self._name, cell, lambda at=at: where(at))  # type: ignore[misc]
        numbers = np.full((len(codes), max(map(len, odd.values()), default=1)), np.nan)
        numbers[:-1, 0] = quick
        for at, entries in odd.items():
            numbers[at, : len(entries)] = entries
        return numbers, codes

    @property
    def words(self) -> list[str]:
        return list(self._words)

    def column(self, named: Collection[str] = ()) -> Column:
        """A word that an expression has `named` is no failure."""
        width = max(own.shape[1] for own in self._numbers)
        parts = [np.pad(own, ((0, 0), (0, width - own.shape[1])), constant_values=np.nan) for own in self._numbers]
        sizes, self._numbers = list(map(len, parts)), []
        values = np.concatenate(parts)
        del parts
        if not self._words:
            return Column(values)
        codes = np.concatenate(
            [np.full(size, -1, np.int32) if own is None else own for size, own in zip(sizes, self._codes, strict=True)]
        )
        self._codes, words, known = [], list(self._words), ~np.isnan(values[:, 0])
        lower = [word.lower() for word in words]
        failures = FAILED - {word.lower() for word in named}
        meant = [code for code, word in enumerate(lower) if word not in failures and words[code] != self._name]
        texts = [words[code] for code in meant]
        if set(named).isdisjoint(texts) and self._reader.find_unit(self._name, texts, values[known, 0]):
            amounts = [self._reader.amount(self._name, word) if quantity(word) else np.nan for word in words]
            np.copyto(values[:, 0], np.array([*amounts, np.nan], values.dtype)[codes], where=~known)
            return Column(values)
        labelled = np.bincount(codes + 1, minlength=len(words) + 1)[1:][meant].sum()
        distinct = np.unique(values[known, 0])
        if all(lower[code] in WORDS for code in meant) or labelled < known.sum() or len(distinct) > max(len(meant), 10):
            flags = WORDS if np.isin(distinct, (0, 1)).all() else {}  # "No" among readings is no 0
            numbers = np.array([*(flags.get(word, np.nan) for word in lower), np.nan], values.dtype)
            np.copyto(values[:, 0], numbers[codes], where=~known)
            return Column(values)
        codes[known] = len(words) + np.searchsorted(distinct, values[known, 0])
        words += map(category_of, distinct)
        # Beside one other word, as in a column of Good and Bad, it is a category too.
        failed = np.array([word.lower() in failures and len(meant) + len(distinct) != 1 for word in words] + [True])
        if np.mean(codes < 0) > 0.5:  # as in a column of alarms, where a blank is none
            codes[codes < 0], failed[-1] = len(words), False
            words.append("")
        values[:, 0] = codes
        values[failed[codes]] = np.nan
        return Column(values[:, :1], tuple(words))


class Names:
    """Numbers a column's different cells, in order. They are compared as text, so 1.1 is not 1.10."""

    def __init__(self) -> None:
        self._codes, self._parts = {"": -1}, list[np.ndarray]()

    def add(self, cells: Any) -> None:
        index, distinct = cells.factorize()
        codes = [self._codes.setdefault(str(own).strip(), len(self._codes)) for own in distinct]
        self._parts.append(np.array([*codes, -1], np.int32)[index])

    def column(self) -> np.ndarray:
        ranks = np.full(len(self._codes) + 1, -1, np.int32)
        ordered = sorted(filter(None, self._codes), key=lambda name: (len(name), name))
        ranks[[self._codes[name] for name in ordered]] = np.arange(len(ordered))
        return np.asarray(ranks[np.concatenate(self._parts)])


def _holds_arrays(cells: Any) -> bool:
    return cells.dtype == object and any(isinstance(own, list | tuple | np.ndarray) for own in cells.dropna()[:1])
