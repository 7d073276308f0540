"""CSV files and workbooks: rows of text as people lay them out, with a title, a header, units, steps and totals."""

import csv
import io
import itertools
import re
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd

from evorl_ext.datasets import markers
from evorl_ext.datasets.budget import Budget, refusing_damage
from evorl_ext.datasets.roles import Roles, find_roles
from evorl_ext.datasets.rules import Options
from evorl_ext.datasets.tables import sources
from evorl_ext.datasets.tables.cells import TEXT, is_text, quantity
from evorl_ext.errors import InputError, suggest

Row = tuple[int, list[str]]  # its number in the file, and its cells

UNITS_WITHIN = 3  # rows under the header
_HEADER_WITHIN = 50  # rows
_ROWS_AN_ARRAY = 2048  # millions of live lists would make each garbage collection slow
_MOST_EXCEL_ROWS = 2**20
_BLOCK_BYTES = 1 << 23
_DELIMITERS = ",;\t|"
_TOTAL = re.compile(r"(\S+ )?(sub-?)?totals?\W*", re.IGNORECASE)
SUMMARY = re.compile(
    rf"{_TOTAL.pattern}|(sum|summe|gesamt|mean|average|avg|median|min|max|count|std)\W*", re.IGNORECASE
)


class Header(NamedTuple):
    names: list[str]
    roles: Roles
    number: int  # of its row


def _find_header(rows: Iterable[Row], options: Options) -> Header:
    """The first row that names the needed columns. If none does, the error is about the row with the most words."""
    most_words, problem = 1, InputError("this is not a format that can be read, or it is a table with no header line.")
    for number, names in rows:
        try:
            return Header(names, find_roles(names, options), number)
        except InputError as error:
            if (words := sum(bool(re.match(r"[^\W\d]", name)) for name in names)) > most_words:
                most_words, problem = words, error
    raise problem


class Sheet(sources.Table):
    """A table whose cells are all text. `rows` are those under its header."""

    _is_closed = True  # whether its last line has an end

    def __init__(self, format: str, header: Header, rows: Iterator[Row], options: Options) -> None:
        first = list(itertools.islice(rows, sources.SAMPLE_ROWS))
        self._header, self._options = header, options
        self._rows: Iterator[Row] = itertools.chain(first, rows)
        self._widest_row = max([len(header.names), *(len(cells) for _, cells in first)])
        super().__init__(format, header.names, header.roles, self._frame(first))

    def place(self, number: int) -> str:
        return f"line {number}" if self.delimiter else f"row {number}"

    def chunks(self, names: list[str], decimal_mark: str) -> Iterator[pd.DataFrame]:
        while rows := list(itertools.islice(self._rows, sources.CHUNK_ROWS)):
            yield self._frame(rows)

    def whole(self, names: list[str], suspects: list[str]) -> sources.Contents:
        numeric = [self.names.index(name) for role in self.roles if role != "episode" for name in self.roles[role]]
        columns, numbers, warnings = self._steps(numeric)
        reward = self.names.index(self.roles["reward"][0])
        if self._options.rules.drops_totals and (totals := _totals(columns, numeric, reward)):
            shown = [str(numbers[row]) for row in totals]
            if len(shown) > 5:
                shown[5:] = ["..."]
            place = ", ".join([self.place(numbers[totals[0]]).capitalize(), *shown[1:]])
            warnings.append(f"{place} is labelled as totals or the like, and is left out.")
            columns, numbers = [np.delete(column, totals) for column in columns], np.delete(numbers, totals).tolist()
        cells = dict(zip(self.names, columns, strict=True))
        first = markers.first_rows({name: cells[name] for name in suspects})
        first = {name: column.tolist() for name, column in first.items()}
        return sources.Contents(cells, first, self.places(numbers), warnings)

    def _frame(self, rows: list[Row]) -> pd.DataFrame:
        filled = {number: [cell or None for cell in self._fitted(cells)] for number, cells in rows if any(cells)}
        return pd.DataFrame(list(filled.values()), list(filled), range(len(self._header.names)), dtype=object)

    def _fitted(self, cells: list[str]) -> list[str]:
        """As many as the header has."""
        width = len(self._header.names)
        return (cells + [""] * width)[:width]

    def _steps(self, numeric: list[int]) -> tuple[list[np.ndarray], list[int], list[str]]:
        """Every column, each row's number, and warnings. Blank rows, comments, headers and units are left out."""
        names, width = self._header.names, len(self.names)
        parts, pending, numbers = list[np.ndarray](), list[list[str]](), list[int]()
        unit_rows, warnings, is_short = list[list[str]](), list[str](), False
        for number, cells in self._rows:
            is_short = False
            if not any(cells) or cells[:width] == names or (cells[0].startswith("#") and not any(cells[1:])):
                continue
            if len(cells) != width:
                if any(cells[width:]):
                    raise self._too_wide(number, len(cells))
                is_short, cells = len(cells) < width, self._fitted(cells)
            if not numbers and len(unit_rows) < UNITS_WITHIN and _are_units([cells[at] for at in numeric]):
                unit_rows.append(cells)
                warnings.append(f"{self.place(number).capitalize()} is taken for the columns' units, and left out.")
            if cells in unit_rows:
                continue
            pending.append(cells)
            numbers.append(number)
            if len(pending) == _ROWS_AN_ARRAY:
                parts.append(np.array(pending, TEXT))
                pending = []
        if is_short and not self._is_closed:
            raise InputError(f"the file is cut off in line {number}. Remove that line, or get a whole copy.")
        if not numbers:
            raise InputError("it has a header and no rows.")
        parts.append(np.array(pending, TEXT).reshape(-1, width))
        return [np.concatenate([part[:, at] for part in parts]) for at in range(width)], numbers, warnings

    def _too_wide(self, number: int, cells: int) -> InputError:
        mend = f"Quote any cell that holds '{self.delimiter}'." if self.delimiter else "Name every column."
        return InputError(f"{self.place(number)} has {cells} cells, but the header has {len(self.names)}. {mend}")


def _are_units(cells: list[str]) -> bool:
    """`1` is the unit of a pure number."""
    words = sum(is_text(cell) and not quantity(cell) for cell in cells)
    return words > cells.count("1") and words + cells.count("1") + cells.count("") == len(cells)


def _totals(columns: list[np.ndarray], numeric: list[int], reward: int) -> list[int]:
    """The rows that a label marks as a summary: the last ones, and subtotals that the rewards bear out."""
    found: set[int] = set()
    for at, cells in enumerate(columns):
        last = len(cells)
        while last and SUMMARY.fullmatch(cells[last - 1]):
            last -= 1
        if at in numeric and last == len(cells):
            continue
        others = set(cells[:last].tolist())
        if subtotals := set(filter(_TOTAL.fullmatch, others)):
            rows = [row for row, cell in enumerate(cells[:last].tolist()) if cell in subtotals]
            if all(_is_sum(columns[reward][before + 1 : row + 1]) for before, row in itertools.pairwise([-1, *rows])):
                found.update(rows)
                others -= subtotals
        tail = cells[last:].tolist()
        if last and len(set(tail)) == len(tail) and others.isdisjoint(tail):
            found.update(range(last, len(cells)))
    return sorted(found)


def _is_sum(cells: np.ndarray) -> bool:
    """Whether the last is the sum of two or more before it."""
    try:
        values = np.strings.replace(cells, ",", ".").astype(np.float64)
    except ValueError:
        return False
    return len(values) > 2 and values[-1] != 0 and bool(np.isclose(values[:-1].sum(), values[-1], rtol=1e-3))


class CSV(Sheet):
    """Its first block says how it is laid out. The rest is read when it is asked for."""

    def __init__(self, file: IO[bytes], options: Options) -> None:
        start = file.read(_BLOCK_BYTES) + file.readline(_BLOCK_BYTES)
        if not start:
            raise InputError("the file is empty.")
        self._file, self._has_more = file, bool(file.read(1))
        if self._has_more and len(start) % 2:
            start += b"\0"  # a line of UTF-16 ends in two bytes
        text, self._encoding = _decode(start)
        if self._has_more:
            text = text.removesuffix("\0")
        if "\0" in text[:4096]:
            raise InputError(
                "this is cut off, or is not a format that can be read: HDF5, npz, Parquet, CSV, xlsx or a folder. "
                "Only a CSV may be compressed."
            )
        self.delimiter = options.delimiter or _find_delimiter(text, options)
        rows = self._parse(text)
        super().__init__("csv", _find_header(itertools.islice(rows, _HEADER_WITHIN), options), rows, options)

    def whole(self, names: list[str], suspects: list[str]) -> sources.Contents:
        if self._has_more:
            self._file.seek(0)
            budget, content = Budget(), io.BytesIO()
            while block := self._file.read(_BLOCK_BYTES):  # a compressed file's size is known only as it is read
                budget.claim("its text", 4 * content.write(block))  # Python's strings are that much larger
            rows = self._parse(_decode(content.getvalue())[0])
            content.close()
            self._rows = itertools.dropwhile(lambda row: row[0] <= self._header.number, rows)
        return super().whole(names, suspects)

    def chunks(self, names: list[str], decimal_mark: str) -> Iterator[pd.DataFrame]:
        """By pandas' parser, which is much quicker once the decimal mark is known."""
        self._rows = iter(())  # frees the first block
        self._file.seek(0)
        lines, skipped = io.TextIOWrapper(self._file, self._encoding), self._header.number
        try:
            for _ in range(skipped):
                lines.readline()
            for chunk in pd.read_csv(
                lines,
                sep=self.delimiter,
                decimal="." if decimal_mark == self.delimiter else decimal_mark,
                names=range(self._widest_row + 1),
                dtype={self.names.index(name): str for name in self.roles.get("episode", ())},
                chunksize=max(sources.CHUNK_ROWS * 8 // self._widest_row, 1),
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                low_memory=False,
            ):
                chunk.index += skipped + 1
                if (surplus := chunk.iloc[:, len(self.names) :].notna().to_numpy()).any():
                    row, extra = divmod(int(surplus.argmax()), surplus.shape[1])
                    raise self._too_wide(chunk.index[row], len(self.names) + extra + 1)
                yield chunk
        except pd.errors.ParserError as error:
            problem = re.sub(r"(?<=line )\d+", lambda found: str(int(found[0]) + skipped), str(error).strip())
            raise InputError(f"it is not valid CSV: {problem}.") from None
        except UnicodeDecodeError:
            raise InputError(f"it starts as {self._encoding}, and then changes encoding. Save it as UTF-8.") from None

    def _parse(self, text: str) -> Iterator[Row]:
        self._is_closed = text.endswith(("\n", "\r"))
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=self.delimiter, skipinitialspace=True)
        line, width = 0, 0
        try:
            for cells in reader:
                spans_lines = reader.line_num > line + 1 and width > 1
                if spans_lines and any("\n" in cell and cell.count(self.delimiter) >= width - 1 for cell in cells):
                    raise InputError(f"a quote that opens in line {line + 1} takes in whole rows. Remove or close it.")
                line, width = reader.line_num, max(width, len(cells))
                yield line, list(map(str.strip, cells))
        except csv.Error as error:
            raise InputError(f"line {reader.line_num} is not valid CSV: {error}.") from None


def _decode(content: bytes) -> tuple[str, str | None]:
    """The text, without byte order marks or DOS's end of file, and its encoding."""
    # Unlike the statistical detectors, this never takes valid UTF-8 for anything else. It is slow to import.
    from bs4 import UnicodeDammit

    decoded = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return (decoded.unicode_markup or "").replace("\ufeff", "").rstrip("\x1a"), decoded.original_encoding


def _find_delimiter(text: str, options: Options) -> str:
    """The one that gives a header. Counting delimiters would be misled by titles, decimal commas and lists."""
    lines = list(itertools.islice(io.StringIO(text, newline=None), 2 * _HEADER_WITHIN))
    splits = []
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):  # under a wrong delimiter, a long line is one overlong cell
            rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            for number, cells in enumerate(itertools.islice(rows, _HEADER_WITHIN)):
                splits.append((number, delimiter, list(map(str.strip, cells))))
    splits.sort(key=lambda split: (split[0], -len(split[2])))  # row by row, the finest split first
    header = _find_header(enumerate(cells for _, _, cells in splits), options)
    return splits[header.number][1]


def open_workbook(file: IO[bytes], archive: zipfile.ZipFile, options: Options) -> Sheet:
    """The sheet that `data.sheet` names, or else the only one that holds a log."""
    import openpyxl  # it is slow to import

    Budget().claim("its sheets", sum(member.file_size for member in archive.infolist()))
    with refusing_damage("the workbook", Exception):  # its parsers raise many kinds
        book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
    worksheets = {worksheet.title: worksheet for worksheet in book.worksheets}
    if options.sheet is not None and options.sheet not in worksheets:
        raise InputError(f"data.sheet: there is no sheet '{options.sheet}'. {suggest(options.sheet, worksheets)}")
    logs, problems = {}, []
    for name in [options.sheet] if options.sheet else worksheets:
        rows = _worksheet_rows(worksheets[name])
        try:
            logs[name] = _find_header(itertools.islice(rows, _HEADER_WITHIN), options), rows
        except InputError as error:
            problems.append(f"In sheet '{name}', {error}")
    if len(logs) > 1:
        raise InputError(f"each of the sheets {', '.join(logs)} holds a log. Choose one with data.sheet.")
    if not logs:
        raise InputError(" ".join(["no sheet holds a log.", *problems[:3]]))
    ((header, rows),) = logs.values()
    return Sheet("xlsx", header, rows, options)


def _worksheet_rows(worksheet: Any) -> Iterator[Row]:
    worksheet.reset_dimensions()  # some programs state them wrongly
    with refusing_damage("the workbook", Exception):
        for number, cells in enumerate(itertools.islice(worksheet.iter_rows(values_only=True), _MOST_EXCEL_ROWS), 1):
            yield number, ["" if cell is None else str(cell).strip() for cell in cells]
