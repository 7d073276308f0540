"""A CSV log, as programs and spreadsheets save it."""

import csv
import io
from collections.abc import Iterator
from typing import IO

from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.formats import sheet
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError

_DELIMITERS = ",;\t|"
_SAMPLE = 100  # lines
_BLOCK = 1 << 22  # bytes


def read(file: IO[bytes], options: ReadOptions) -> Log:
    import bs4  # these two are slow to import
    from clevercsv.consistency import ConsistencyDetector
    from clevercsv.dialect import SimpleDialect

    text = bs4.UnicodeDammit(_content(file), user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
    if "\0" in text[:4096]:
        raise InputError(
            "this is cut off, or is not a format that can be read: HDF5, npz, Parquet, CSV, xlsx or a folder. "
            "Only a CSV may be compressed."
        )
    lines = io.StringIO(text.replace("\ufeff", "").rstrip("\x1a"), newline=None)
    sample = "".join(line for _, line in zip(range(_SAMPLE), lines, strict=False))[: 1 << 16].replace("\0", "")
    dialects = [SimpleDialect(delimiter, '"', "") for delimiter in options.delimiter or _DELIMITERS]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    delimiter = str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)
    lines.seek(0)
    rows = _rows(lines, delimiter)
    return sheet.read(rows, sheet.header(rows, options), options, "csv", delimiter, text.endswith(("\n", "\r")))


def _content(file: IO[bytes]) -> bytes:
    """A compressed file's size is known only as it is read."""
    budget, blocks = Budget(), []
    while block := file.read(_BLOCK):
        budget.claim("its text", 4 * len(block))  # Python's strings are that much larger
        blocks.append(block)
    if not blocks:
        raise InputError("the file is empty.")
    return b"".join(blocks)


def _rows(lines: io.StringIO, delimiter: str) -> Iterator[sheet.Row]:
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
