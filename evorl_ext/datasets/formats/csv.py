"""A CSV log, as programs and spreadsheets save it."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import IO, Any

from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.formats import chunks, sheet, timed
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

_DELIMITERS = ",;\t|"
_SAMPLE = 100  # lines
_BLOCK = 1 << 23  # bytes


def read(file: IO[bytes], options: ReadOptions) -> Log:
    """Its start says how it is laid out. A timed log is then streamed, and any other table read whole."""
    start = file.read(_BLOCK) + file.readline(_BLOCK)
    if not start:
        raise InputError("the file is empty.")
    is_all = not file.read(1)
    text, encoding = _decoded(start + b"\0" * (len(start) % 2 and not is_all))  # UTF-16 has two bytes to a line's end
    text = text if is_all else text.removesuffix("\0")
    if "\0" in text[:4096]:
        raise InputError(
            "this is cut off, or is not a format that can be read: HDF5, npz, Parquet, CSV, xlsx or a folder. "
            "Only a CSV may be compressed."
        )
    delimiter = _delimiter(text, options)
    rows = _rows(text, delimiter)
    head = sheet.header(rows, options)
    first = list(itertools.islice(rows, timed.SAMPLE))
    file.seek(0)
    if layout := timed.layout_of(head.names, head.roles, sheet.frame(first, head), options, "line", delimiter):
        del start, text, rows
        width = max(len(head.names), *(len(cells) for _, cells in first))
        return timed.read(layout, _chunks(file, encoding, delimiter, layout.reader.mark, head, width), "csv")
    text = text if is_all else _decoded(_content(file))[0]
    rows = _rows(text, delimiter)
    return sheet.read(rows, sheet.header(rows, options), options, "csv", delimiter, text.endswith(("\n", "\r")))


def _decoded(content: bytes) -> tuple[str, str | None]:
    import bs4  # it is slow to import

    found = bs4.UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    return (found.unicode_markup or "").replace("\ufeff", "").rstrip("\x1a"), found.original_encoding


def _delimiter(text: str, options: ReadOptions) -> str:
    from clevercsv.consistency import ConsistencyDetector  # it is slow to import
    from clevercsv.dialect import SimpleDialect

    sample = "".join(itertools.islice(io.StringIO(text[: 1 << 16], newline=None), _SAMPLE)).replace("\0", "")
    dialects = [SimpleDialect(delimiter, '"', "") for delimiter in options.delimiter or _DELIMITERS]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)


def _chunks(
    file: IO[bytes], encoding: str | None, delimiter: str, mark: str, head: sheet.Header, width: int
) -> Iterator[Any]:
    import pandas as pd

    lines = io.TextIOWrapper(file, encoding)
    form: dict[str, Any] = {"sep": delimiter, "decimal": mark if mark != delimiter else ".", "skipinitialspace": True}
    form |= {"keep_default_na": False, "na_values": [""], "skip_blank_lines": False, "low_memory": False}
    form["dtype"] = {head.names.index(name): str for name in head.roles.get("episode", ())}
    try:
        for _ in range(head.number):
            lines.readline()
        for chunk in pd.read_csv(lines, names=range(width + 1), chunksize=max(chunks.ROWS * 8 // width, 1), **form):
            chunk.index += head.number + 1
            if (wide := chunk.iloc[:, len(head.names) :].notna().to_numpy()).any():
                row, extra = divmod(int(wide.argmax()), wide.shape[1])
                raise sheet.too_wide(f"line {chunk.index[row]}", len(head.names) + extra + 1, head, delimiter)
            yield chunk
    except pd.errors.ParserError as error:
        problem = re.sub(r"(?<=line )\d+", lambda found: str(int(found[0]) + head.number), str(error).strip())
        raise InputError(f"it is not valid CSV: {problem}.") from None
    except UnicodeDecodeError:
        raise InputError(f"it starts as {encoding}, and goes on in another encoding. Save it as UTF-8.") from None


def _content(file: IO[bytes]) -> bytes:
    """A compressed file's size is known only as it is read."""
    budget, blocks = Budget(), []
    while block := file.read(_BLOCK):
        budget.claim("its text", 4 * len(block))  # Python's strings are that much larger
        blocks.append(block)
    return b"".join(blocks)


def _rows(text: str, delimiter: str) -> Iterator[sheet.Row]:
    lines = io.StringIO(text, newline=None)
    reader, previous, width = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), 0, 0
    try:
        for cells in reader:
            spans_lines = reader.line_num > previous + 1
            if spans_lines and width > 1 and any("\n" in cell and cell.count(delimiter) >= width - 1 for cell in cells):
                raise InputError(f"a quote that opens in line {previous + 1} takes in whole rows. Remove or close it.")
            previous, width = reader.line_num, max(width, len(cells))
            yield previous, list(map(str.strip, cells))
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not valid CSV: {error}.") from None
