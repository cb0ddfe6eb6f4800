"""Excel workbooks. No formula is run: a cell is read as the value that was saved with it."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from typing import Any

import openpyxl

from mansu_core.data.reading.delimited import TITLE_ROWS, Line, headers, table_of, trimmed
from mansu_core.data.reading.layout import Columns
from mansu_core.data.reading.limits import check_counts, check_size
from mansu_core.data.reading.mapping import no_header
from mansu_core.data.reading.tables import Table, Unspelled, as_text
from mansu_core.errors import InputError


def read_workbook(data: bytes, source: str, columns: Columns, limit: int) -> tuple[Table, int]:
    """The one sheet that has a header, and the unpacked size."""
    try:
        size = sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(data)).infolist())
        check_size(source, size, limit)
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            sheets = list(_sheets(book.worksheets, source, limit))
    except InputError:
        raise
    except Exception:
        # openpyxl raises many kinds of error, and they can quote a cell.
        raise InputError(f"Cannot read the workbook {source}: it is damaged, or has a password.") from None
    openings = {n: [cells for _, cells in lines[:TITLE_ROWS]] for n, lines in enumerate(sheets)}
    found = {n: header for n, rows in openings.items() if (header := next(headers({"": rows}, columns), None))}
    if not found:
        raise no_header(source, [row for rows in openings.values() for row in rows])
    if len(found) > 1:
        raise InputError(f"{source} has {len(found)} sheets of rows. Put each in a file of its own.")
    ((n, (_, skipped, names)),) = found.items()
    return table_of(sheets[n][skipped:], names, columns, Table(source, "Excel", {}), "add a name for each column"), size


def _sheets(worksheets: list[Any], source: str, limit: int) -> Iterator[list[Line]]:
    values = size = 0
    for sheet in worksheets:
        # A sheet's stated range may be wrong, and rows beyond it would be left out.
        sheet.reset_dimensions()
        lines = []
        for number, row in enumerate(sheet.iter_rows(), start=1):
            cells = list(map(_text, row))
            # Many cells can share one stored text.
            values, size = values + len(cells), size + sum(map(len, cells))
            check_counts(source, number if any(cells) else 0, values + number)
            check_size(source, size, limit)
            if trimmed(cells):
                lines.append((number, cells))
        yield lines


def _text(cell: Any) -> str:
    """A workbook stores 007 as 7 and a format, and a date as a number, so what was typed cannot always be told."""
    value, shown = cell.value, (cell.number_format or "").lower()
    if value is None or (isinstance(value, str) and cell.data_type != "e"):
        return value or ""
    if isinstance(value, datetime) and value.time() == time() and re.match(r"yyyy\\?-mm\\?-dd", shown):
        return value.date().isoformat()
    plain = shown in ("general", "@") or (shown == "0" and isinstance(value, int))
    return as_text(value) if isinstance(value, int | float) and plain else Unspelled(value)
