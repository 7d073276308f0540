"""An Excel workbook, one of whose sheets is the log."""

import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evorl_ext.datasets.budget import Budget
from evorl_ext.datasets.formats import chunks, sheet, timed
from evorl_ext.datasets.log import Log
from evorl_ext.datasets.options import ReadOptions
from evorl_ext.errors import InputError, suggest

MARK = "xl/workbook.xml"
_ROWS = 2**20  # Excel's most


def read(path: Path, archive: zipfile.ZipFile, options: ReadOptions) -> Log:
    import openpyxl

    Budget().claim("its sheets", sum(member.file_size for member in archive.infolist()))
    # It warns of styles that it leaves out.
    with open(path, "rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        except Exception as error:  # its parsers raise many kinds
            raise _damaged(error) from None
        sheets = {own.title: own for own in book.worksheets}
        if options.sheet is not None and options.sheet not in sheets:
            raise InputError(f"data.sheet: there is no sheet '{options.sheet}'. {suggest(options.sheet, sheets)}")
        logs, problems = {}, []
        for name in [options.sheet] if options.sheet else sheets:
            rows = _rows(sheets[name])
            try:
                logs[name] = rows, sheet.header(rows, options)
            except InputError as error:
                problems.append(f"In sheet '{name}', {error}")
        if len(logs) > 1:
            raise InputError(f"each of the sheets {', '.join(logs)} holds a log. Choose one with data.sheet.")
        if not logs:
            raise InputError(" ".join(["no sheet holds a log.", *problems[:3]]))
        rows, head = logs.popitem()[1]
        first = list(itertools.islice(rows, timed.SAMPLE))
        rows = itertools.chain(first, rows)
        if layout := timed.layout_of(head.names, head.roles, sheet.frame(first, head), options):
            parts = iter(lambda: list(itertools.islice(rows, chunks.ROWS)), [])
            return timed.read(layout, (sheet.frame(own, head) for own in parts), "xlsx")
        return sheet.read(rows, head, options, "xlsx")


def _rows(worksheet: Any) -> Iterator[sheet.Row]:
    worksheet.reset_dimensions()  # some programs state them wrongly
    try:
        for number, cells in zip(range(1, _ROWS + 1), worksheet.iter_rows(values_only=True), strict=False):
            yield number, ["" if cell is None else str(cell).strip() for cell in cells]
    except Exception as error:
        raise _damaged(error) from None


def _damaged(error: Exception) -> InputError:
    return InputError(f"the workbook is cut off or damaged; get a whole copy. Reading it gave: {error!r}")
