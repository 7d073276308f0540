"""A CSV log, as programs and spreadsheets save it."""

import codecs
import csv
import io
import itertools
import re
from pathlib import Path

import numpy as np

from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.formats import table
from evorl_ext.datasets.formats.numbers import NumberReader
from evorl_ext.datasets.formats.roles import Roles, find_roles
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

_DELIMITERS = ",;\t|"
_HEADER_WITHIN = 50  # lines


def read(path: Path, options: ReadOptions) -> Log:
    Budget().claim(f"the text of {path.name}", 4 * path.stat().st_size)  # Python's strings are that much larger
    lines = list(io.StringIO(_decode(path.read_bytes()), newline=None))
    start, delimiter, names, roles = _find_header(lines, options)

    rows, numbers, previous = [], [], start + 1
    reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=False)
    try:
        for row in reader:
            row = [cell.strip() for cell in row]
            line = start + 1 + reader.line_num
            if any(cell.count(delimiter) >= len(names) - 1 and "\n" in cell for cell in row):
                raise InputError(f"a quote that opens in line {previous + 1} takes in whole rows. Remove or close it.")
            previous = line
            if not any(row) or row[: len(names)] == names or (row[0].startswith("#") and not any(row[1:])):
                continue
            if any(row[len(names) :]):
                raise InputError(
                    f"line {line} has {len(row)} cells, but the header has {len(names)}. "
                    f"Quote any cell that holds '{delimiter}'."
                )
            if len(row) < len(names) and line == len(lines) and not lines[-1].endswith("\n"):
                raise InputError(f"the file is cut off in line {line}. Remove that line, or get a whole copy.")
            rows.append(row + [""] * (len(names) - len(row)))
            numbers.append(line)
    except csv.Error as error:
        raise InputError(f"line {start + 1 + reader.line_num} is not valid CSV: {error}.") from None

    def column(name: str) -> list[str]:
        index = names.index(name)
        return [row[index] for row in rows]

    def where(row: int) -> str:
        return f"line {numbers[row]}"

    def labels(name: str) -> np.ndarray:
        if "" in (cells := column(name)):
            raise InputError(f"{where(cells.index(''))}, column '{name}' is blank; it must name an episode.")
        return np.array(cells)

    numeric = {name: column(name) for role, columns in roles.items() if role != "episode" for name in columns}
    cells = table.Cells(NumberReader(numeric, delimiter, where).read, labels, where)
    return table.read(names, roles, cells, "csv")


def _decode(raw: bytes) -> str:
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not wide and b"\0" in raw[:4096]:
        raise InputError("this is not a format that can be read: HDF5, npz, Parquet, CSV or a Minari folder.")
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        if wide:
            raise InputError("the file is cut off in the middle of a character; get a whole copy.") from None
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\ufeff", "").rstrip("\x1a")


def _find_header(lines: list[str], options: ReadOptions) -> tuple[int, str, list[str], Roles]:
    """The first line that names the needed columns, under some delimiter. Titles above it are skipped."""
    nearest = (0, InputError("this is not a format that can be read, or it is a CSV with no header line."))
    for (index, line), delimiter in itertools.product(enumerate(lines[:_HEADER_WITHIN]), _DELIMITERS):
        try:
            names = [name.strip() for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
        except csv.Error:
            continue
        try:
            return index, delimiter, names, find_roles(names, options.columns)
        except InputError as error:
            words = sum(bool(re.match(r"[^\W\d]", name)) for name in names)
            if words > max(nearest[0], 1):
                nearest = (words, error)
    raise nearest[1]
